/* The sums of a plan, and the prefixes that enforce them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "shim/cli/plan/placement.h"
#include "shim/cli/plan/prefix.h"

/* Last, since it makes `fail` a macro. */
#include <cmocka.h>

#define TWO_CARDS "gpus: [80GiB, 40GiB]\nstages:\n"

static struct plan *plan;
static struct placement *placement;

static int forget(void **state) {
    (void)state;
    if (placement)
        placement_destroy(placement);
    plan_destroy(plan);
    placement = NULL;
    plan = NULL;
    return 0;
}

/* Returns the loads of the GPUs. */
static const struct load *place(const char *text) {
    forget(NULL);
    struct plan_error error = {0};
    plan = plan_parse(text, strlen(text), &error);
    if (!plan || !plan_complete(plan, &error))
        fail_msg("line %zu: %s", error.line, error.failure.text);
    placement = placement_create(plan);
    return placement->loads;
}

static void replicas_pay_for_their_weights_once(void **state) {
    (void)state;
    const struct load *loads =
        place(TWO_CARDS "- {name: a, gpu: 1, replicas: 3, weights: 20GiB, memory: 10%}");
    assert_int_equal(loads[1].total_bytes, (20 + 3 * 4) * GIB);
    assert_int_equal(loads[1].unshared_bytes, 3 * ((20 + 4) * GIB));
    assert_int_equal(loads[0].total_bytes, 0);
    assert_true(placement->fits);
}

static uint64_t weights_beside_rank_zero(const char *keys) {
    char text[512];
    snprintf(text, sizeof text,
             TWO_CARDS "- {name: a, gpu: [0, 1], tp_size: 2, model: m, weights: 8GiB}\n"
                       "- {name: b, weights: 8GiB, %s}",
             keys);
    return place(text)[0].weights_bytes - 4 * GIB;
}

static void weights_are_shared_for_equal_model_tp_size_and_rank(void **state) {
    (void)state;
    assert_int_equal(weights_beside_rank_zero("gpu: [0, 1], tp_size: 2, model: m"), 0);
    assert_int_equal(weights_beside_rank_zero("gpu: [0, 1], tp_size: 2, model: M"), 4 * GIB);
    assert_int_equal(weights_beside_rank_zero("gpu: [0, 1], tp_size: 2"), 4 * GIB);
    assert_int_equal(weights_beside_rank_zero("gpu: [1, 0], tp_size: 2, model: m"), 4 * GIB);
    assert_int_equal(weights_beside_rank_zero("gpu: 0, model: m"), 8 * GIB);
}

static void an_equal_size_is_no_reason_to_share(void **state) {
    (void)state;
    const struct load *loads = place(TWO_CARDS "- {name: a, gpu: 0, weights: 1GiB}\n"
                                               "- {name: b, gpu: 0, weights: 1GiB}");
    assert_int_equal(loads[0].weights_bytes, 2 * GIB);
}

static void a_models_size_is_given_once_and_paid_on_each_gpu(void **state) {
    (void)state;
    const struct load *loads = place(TWO_CARDS "- {name: a, gpu: 0, model: m}\n"
                                               "- {name: b, gpu: 0, model: m, weights: 6GiB}\n"
                                               "- {name: c, gpu: 1, model: m}\n"
                                               "- {name: d, gpu: [0, 1], tp_size: 2, model: m}");
    assert_int_equal(loads[0].weights_bytes, (6 + 3) * GIB);
    assert_int_equal(loads[1].weights_bytes, (6 + 3) * GIB);
    assert_int_equal(loads[0].unshared_bytes, (6 + 6 + 3) * GIB);
}

static void a_split_rounds_up(void **state) {
    (void)state;
    assert_int_equal(
        place(TWO_CARDS "- {name: a, gpu: [0, 1], tp_size: 2, weights: 7B}")[1].weights_bytes, 4);
}

static void rounding_is_forgiven_and_a_mebibyte_is_not(void **state) {
    (void)state;
#define EXACTLY_FULL                                                                               \
    "max_memory_fraction: 0.3\ngpus: [85520809983]\nstages:\n"                                     \
    "- {name: a, gpu: 0, memory: 0.1}\n- {name: b, gpu: 0, memory: 0.2"
    assert_true(place(EXACTLY_FULL "}")[0].fits);
    const struct load *load = place(EXACTLY_FULL ", weights: 8B}");
    assert_true(load->fits && load->total_bytes > load->limit_bytes);
    assert_false(place(EXACTLY_FULL ", weights: 1MiB}")[0].fits);
    assert_false(placement->fits);
}

static void the_fullest_gpu_decides_how_many_more_replicas_fit(void **state) {
    (void)state;
    place(TWO_CARDS "- {name: a, gpu: [0, 1], tp_size: 2, weights: 20GiB, memory: 10GiB}\n"
                    "- {name: b, gpu: 0, memory: 25%}\n"
                    "- {name: c, gpu: 0}");
    assert_int_equal(placement_more_replicas(placement, &plan->stages[0]), 2);
    assert_int_equal(placement_more_replicas(placement, &plan->stages[1]), 2);
    assert_int_equal(placement_more_replicas(placement, &plan->stages[2]), UNKNOWN);
}

static void as_many_replicas_fit_as_it_says_and_no_more(void **state) {
    (void)state;
    char text[256];
    for (int percent = 1; percent <= 85; percent++) {
        int64_t replicas = 1;
        for (int round = 0; round < 3; round++) {
            snprintf(text, sizeof text,
                     "max_memory_fraction: 0.95\n" TWO_CARDS
                     "- {name: a, gpu: 0, weights: 8GiB, memory: %d%%, replicas: %d}",
                     percent, (int)replicas);
            assert_int_equal(place(text)[0].fits, round < 2);
            replicas += round ? 1 : placement_more_replicas(placement, &plan->stages[0]);
        }
    }
}

static void huge_sums_do_not_wrap_around(void **state) {
    (void)state;
    const struct load *loads =
        place(TWO_CARDS "- {name: a, gpu: 0, replicas: 65536, memory: 256TiB}\n"
                        "- {name: b, gpu: 0, weights: 1GiB}");
    assert_false(loads[0].fits);
    assert_int_equal(loads[0].total_bytes, INT64_MAX);
    assert_int_equal(placement_more_replicas(placement, &plan->stages[0]), 0);
}

static void only_the_senders_first_gpu_counts_for_a_stream(void **state) {
    (void)state;
    place(TWO_CARDS "- {name: wide, gpu: [1, 0], tp_size: 2}\n"
                    "- {name: zero, gpu: 0}\n- {name: one, gpu: 1}\n- {name: none}");
    const struct stage *wide = plan->stages, *zero = wide + 1, *one = wide + 2, *none = wide + 3;
    assert_true(stage_shares_first_gpu(wide, one));
    assert_false(stage_shares_first_gpu(wide, zero));
    assert_true(stage_shares_first_gpu(zero, wide));
    assert_false(stage_shares_first_gpu(zero, none));
    assert_false(stage_shares_first_gpu(none, zero));
}

static void a_prefix_sets_the_limit_that_the_plan_counted(void **state) {
    (void)state;
    static const char *const budgets[] = {"1",     "0.07", "33.333%",  "0.000001",
                                          "1.5GB", "100B", "2048 gib", "1073741825"};
    for (size_t i = 0; i < LENGTH(budgets); i++) {
        char text[256];
        snprintf(text, sizeof text, TWO_CARDS "- {name: a, gpu: 0, memory: %s}", budgets[i]);
        uint64_t counted = place(text)[0].private_bytes;
        json_t *words = prefix_words(plan, &plan->stages[0]);
        struct amount limit = {0};
        assert_true(value_amount(
            json_string_value(json_array_get(words, json_array_size(words) - 2)), &limit));
        assert_in_range(amount_bytes(limit, 80 * GIB), counted - 1, counted + 1);
        json_decref(words);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replicas_pay_for_their_weights_once),
        cmocka_unit_test(weights_are_shared_for_equal_model_tp_size_and_rank),
        cmocka_unit_test(an_equal_size_is_no_reason_to_share),
        cmocka_unit_test(a_models_size_is_given_once_and_paid_on_each_gpu),
        cmocka_unit_test(a_split_rounds_up),
        cmocka_unit_test(rounding_is_forgiven_and_a_mebibyte_is_not),
        cmocka_unit_test(the_fullest_gpu_decides_how_many_more_replicas_fit),
        cmocka_unit_test(as_many_replicas_fit_as_it_says_and_no_more),
        cmocka_unit_test(huge_sums_do_not_wrap_around),
        cmocka_unit_test(only_the_senders_first_gpu_counts_for_a_stream),
        cmocka_unit_test(a_prefix_sets_the_limit_that_the_plan_counted),
    };
    return cmocka_run_group_tests(tests, NULL, forget);
}
