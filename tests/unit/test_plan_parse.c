/* What a plan's file may say, and how each mistake is named. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shim/cli/plan/document.h"

/* Last, since it makes `fail` a macro. */
#include <cmocka.h>

/* The stage lies on line 3. */
#define STAGE(keys) "gpus: [8GiB, 8GiB]\nstages:\n- {name: a, " keys "}\n"

static struct plan_error error;

static struct plan *load(const char *text, size_t size) {
    struct plan *plan = plan_parse(text, size, &error);
    if (!plan || plan_complete(plan, &error))
        return plan;
    plan_destroy(plan);
    return NULL;
}

static struct plan *accepted(const char *text) {
    struct plan *plan = load(text, strlen(text));
    if (!plan)
        fail_msg("%.200s: line %zu: %s", text, error.line, error.failure.text);
    return plan;
}

static void assert_refused(const char *text, size_t line, const char *stage, const char *words) {
    if (load(text, strlen(text)))
        fail_msg("accepted: %.200s", text);
    if (error.line != line || strcmp(error.stage, stage) != 0 || !strstr(error.failure.text, words))
        fail_msg("%.200s: line %zu, stage '%s': %s", text, error.line, error.stage,
                 error.failure.text);
}

/* The result lasts until the next call. */
static const char *repeated(const char *head, const char *piece, size_t times, const char *tail) {
    static char text[2 * MAX_DOCUMENT_SIZE];
    char *end = stpcpy(text, head);
    while (times--)
        end = stpcpy(end, piece);
    stpcpy(end, tail);
    return text;
}

static void a_stage_needs_only_a_name(void **state) {
    (void)state;
    struct plan *plan = accepted("stages: [{name: a, gpu: ~, model: null, memory: }]");
    assert_true(plan->max_fraction == 1);
    assert_int_equal(plan->card_count, 0);
    assert_int_equal(plan->stages[0].replicas, 1);
    assert_int_equal(plan->stages[0].rank_count, 0);
    assert_string_equal(plan->stages[0].model, "");
    assert_false(stage_has_budget(&plan->stages[0]));
    plan_destroy(plan);
}

static void weights_are_a_size_or_else_a_path(void **state) {
    (void)state;
    struct plan *plan = accepted(STAGE("gpu: 0, weights: 1.5 gb") "- {name: b, gpu: 0, weights: "
                                                                  "7b/q4.gguf, stream_to: a}");
    assert_int_equal(plan->stages[0].weights_bytes, 1500000000);
    assert_null(plan->stages[0].weights_path);
    assert_string_equal(plan->stages[1].weights_path, "7b/q4.gguf");
    assert_int_equal(plan->stages[1].target_count, 1);
    plan_destroy(plan);
}

static void merged_keys_yield_to_a_stages_own(void **state) {
    (void)state;
    struct plan *plan = accepted("gpus: [&size 8GiB, *size]\n"
                                 "stages:\n"
                                 "- &a {name: a, gpu: 0, memory: 10%, replicas: 2}\n"
                                 "- {<<: [{replicas: 5}, *a], name: b, gpu: 1}\n"
                                 "- {name: c, memory: null, <<: *a}\n");
    assert_int_equal(plan->cards[1].bytes, 8 * GIB);
    assert_int_equal(plan->stages[1].gpus[0], 1);
    assert_int_equal(plan->stages[1].replicas, 5);
    assert_true(plan->stages[1].memory.fraction == 0.1);
    assert_false(stage_has_budget(&plan->stages[2]));
    plan_destroy(plan);
}

static void gpus_must_suit_tp_size(void **state) {
    (void)state;
    assert_refused(STAGE("gpu: 0, tp_size: 2"), 3, "a", "a single GPU");
    assert_refused(STAGE("gpu: [0, 1]"), 3, "a", "a list of 2, but tp_size is 1");
    assert_refused(STAGE("gpu: [0, 1], tp_size: 3"), 3, "a", "a list of 2, but tp_size is 3");
    assert_refused(STAGE("gpu: []"), 3, "a", "a list of 0");
    assert_refused(STAGE("tp_size: 2"), 3, "a", "no 'gpu'");
    assert_refused(STAGE("tp_size: 2, gpu: [1,\n 1]"), 4, "a", "GPU 1 is repeated");
    assert_refused(STAGE("gpu: 2"), 3, "a", "unknown GPU 2: 'gpus' lists 2 GPUs");
    assert_refused(STAGE("gpu: {a: 1}, tp_size: 2"), 3, "a", "not a mapping");
}

static void names_must_be_unique_and_known(void **state) {
    (void)state;
    assert_refused(STAGE("") "- name: ' a '", 4, "a", "the stage on line 3 has it too");
    assert_refused(STAGE("") "- gpu: 0", 4, "", "stage number 2 has no name");
    assert_refused(STAGE("") "- b", 4, "", "stage number 2 must be a mapping");
    assert_refused(STAGE("stream_to: [b]"), 3, "a", "unknown target 'b'");
    assert_refused(STAGE("stream_to: [a]"), 3, "a", "itself");
    assert_refused(STAGE("stream_to: [b, b]") "- name: b", 3, "a", "'b' is repeated");
    assert_refused(STAGE("model: \"two\\nlines\""), 3, "a", "on one line");
    assert_refused(STAGE("model: \"a\\0b\""), 3, "a", "binary data");
    assert_refused(repeated("stages: [{name: ", "n", 256, "}]"), 1, "", "1 to 255 bytes");
}

static void keys_must_be_known_in_place_and_single(void **state) {
    (void)state;
    assert_refused("stages:\n- tp: 2\n  name: late", 2, "late", "unknown key 'tp'");
    assert_refused("stage: []", 1, "", "expected one of max_memory_fraction, gpus, policy, stages");
    assert_refused(STAGE("gpus: [0]"), 3, "a", "misplaced key 'gpus'");
    assert_refused(STAGE("") "replicas: 2", 4, "", "misplaced key 'replicas'");
    assert_refused(STAGE("memory: 1GiB"), 3, "a", "misplaced key 'memory': the stage has no 'gpu'");
    assert_refused(STAGE("gpu: 0,\n gpu: 1"), 4, "a", "'gpu' is repeated");
    assert_refused(STAGE("[gpu]: 0"), 3, "a", "unknown key");
    assert_refused(STAGE("<<: b"), 3, "a", "unknown key 'b'");
}

static void a_number_that_could_mean_two_things_is_refused(void **state) {
    (void)state;
    assert_refused("gpus: [80, 80]\nstages: [{name: a}]", 1, "", "each GPU's size");
    assert_refused("gpus: 1\nstages: [{name: a}]", 1, "", "each GPU's size");
    assert_refused(STAGE("gpu: 0, weights: 60"), 3, "a", "with its unit");
    assert_refused(STAGE("gpu: 0, weights: 30%"), 3, "a", "with its unit");
    assert_refused(STAGE("gpu: 0, memory: 30"), 3, "a", "memory: '30'");
    assert_refused(STAGE("gpu: 0, memory: 0,5"), 3, "a", "unknown key '5'");
    assert_refused(STAGE("") "max_memory_fraction: 95", 4, "", "such as 0.95");
}

static void a_number_out_of_range_is_refused(void **state) {
    (void)state;
    assert_refused(STAGE("replicas: 0"), 3, "a", "from 1 to 100000");
    assert_refused(STAGE("replicas: 1.5"), 3, "a", "whole number");
    assert_refused(STAGE("replicas: 18446744073709551617"), 3, "a", "whole number");
    assert_refused(STAGE("gpu: 0, memory: 1e99"), 3, "a", "memory: '1e99'");
    assert_refused(STAGE("gpu: 0, memory: -1e-1"), 3, "a", "memory: '-1e-1'");
    assert_refused(STAGE("gpu: -1"), 3, "a", "gpu: '-1'");
    assert_refused(STAGE("gpu: 0, memory: 0"), 3, "a", "memory: '0'");
    assert_refused(STAGE("gpu: 0, memory: 101%"), 3, "a", "memory: '101%'");
    assert_refused(STAGE("") "max_memory_fraction: 0", 4, "", "share of the card");
    assert_refused(STAGE("") "max_memory_fraction: 8GiB", 4, "", "share of the card");
    assert_refused(repeated("stages: [", "{},", MAX_STAGES + 1, "]"), 1, "", "not 1025");
    assert_refused(STAGE("") "policy: [a]", 4, "", "not a list");
}

static void one_model_cannot_have_two_sizes(void **state) {
    (void)state;
    assert_refused(STAGE("gpu: 0, model: m, weights: 1GiB") "- {name: b, gpu: 1, model: m, "
                                                            "weights: 2GiB}",
                   4, "b", "the same model on line 3");
}

static void what_is_no_plan_is_refused(void **state) {
    (void)state;
    assert_refused("", 0, "", "empty");
    assert_refused("# nothing\n---\n", 0, "", "empty");
    assert_refused("- name: a", 1, "", "must be a mapping");
    assert_refused("gpus: [8GiB]", 1, "", "no 'stages'");
    assert_refused("stages: []", 1, "", "not 0");
    assert_refused("stages: {name: a}", 1, "", "a list of stages");
    assert_refused("stages:\n\t- name: a", 2, "", "line 2 has a tab");
    assert_refused("gpus:\xc2\xa0[8GiB]\nstages: []", 2, "", "line 1 has a no-break space");
    assert_refused("```yaml\n" STAGE("") "```", 1, "", "line 1 has a Markdown fence");
    assert_refused("stages:\n- name: *b", 2, "", "not valid YAML");
    assert_refused("stages:\n- name: caf\xe9\n  gpu: 0", 2, "", "not UTF-8");
    assert_refused(STAGE("") "---\nstages: []", 5, "", "second document");
}

static void a_comment_in_json_is_named(void **state) {
    (void)state;
    assert_refused("// mine\n{\"stages\": [{\"name\": \"a\"}]}", 1, "", "no // comment");
    assert_refused("\xef\xbb\xbf{\n//mine\n\"stages\": []}", 2, "", "no // comment");
    assert_refused("{\"stages\": [\n{\"name\": 7 // mine\n}]}", 2, "", "no // comment");
    assert_refused("{\"stages\": /* none */ []}", 1, "", "no /* comment");
    assert_refused("{\"stages\": [{\"name\": \"a\"}]}\n//", 2, "", "no // comment");
    assert_refused("{ # a\n// b\n\"stages\": []}", 3, "", "line 2 has a // comment");
    plan_destroy(accepted("{ # mine\n\"stages\": [{\"name\": \"a // b\"}]}"));
    plan_destroy(accepted("{\"policy\": //host/file, \"stages\": [{\"name\": \"a\"}]}"));
}

static void the_size_is_limited(void **state) {
    (void)state;
    size_t padding = MAX_DOCUMENT_SIZE - strlen(STAGE(""));
    plan_destroy(accepted(repeated(STAGE(""), "#", padding, "")));
    assert_refused(repeated(STAGE(""), "#", padding + 1, ""), 0, "", "larger than 1 MiB");
}

static void the_depth_is_limited(void **state) {
    (void)state;
    char closing[MAX_LEVELS + 1] = "";
    memset(closing, ']', MAX_LEVELS);
    assert_refused(repeated("", "[", MAX_LEVELS, closing), 1, "", "must be a mapping");
    assert_refused(repeated("a: ", "[", MAX_LEVELS, closing), 1, "", "more than 32 levels");
    assert_refused(repeated("", "[a: ", MAX_LEVELS, closing), 1, "", "more than 32 levels");
    assert_refused(repeated("", "[", MAX_DOCUMENT_SIZE, ""), 1, "", "more than 32 levels");
    assert_refused(repeated("", "- ", MAX_DOCUMENT_SIZE / 2, ""), 1, "", "more than 32 levels");
    assert_refused("stages: &loop [*loop]", 1, "", "more than 32 levels");
    assert_refused("&loop {<<: *loop}", 1, "", "more than 32 levels");
}

static void aliases_are_limited(void **state) {
    (void)state;
    char bomb[1024] = "[&0 x";
    for (int level = 1; level < 20; level++)
        snprintf(bomb + strlen(bomb), sizeof bomb - strlen(bomb), ", &%d [*%d, *%d, *%d, *%d]%s",
                 level, level - 1, level - 1, level - 1, level - 1, level == 19 ? "]" : "");
    assert_refused(bomb, 1, "", "expand to more than 10000 values");
    assert_refused(repeated("[&a x", ",*a", MAX_EXPANSIONS, "]"), 1, "", "must be a mapping");
    assert_refused(repeated("[&a x", ",*a", MAX_EXPANSIONS + 1, "]"), 1, "", "10000 aliases");
    assert_refused(repeated("[", "&a x,", MAX_ANCHORS + 1, "]"), 1, "", "1000 anchors");
    assert_refused("%TAG ! x\n---\n" STAGE(""), 1, "", "%TAG");
}

static void a_file_cut_anywhere_gives_a_plan_or_an_error(void **state) {
    (void)state;
    static const char text[] = STAGE(
        "gpu: &g [0, 1], tp_size: 2, weights: 'w', stream_to: [b]") "- name: b\n  <<: {gpu: *g, "
                                                                    "tp_size: 2}\n  memory: 5%\n";
    for (size_t size = 0; size < sizeof text; size++) {
        error = (struct plan_error){0};
        struct plan *plan = load(text, size);
        assert_true(plan ? plan->stage_count == 2 : error.failure.text[0]);
        plan_destroy(plan);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stage_needs_only_a_name),
        cmocka_unit_test(weights_are_a_size_or_else_a_path),
        cmocka_unit_test(merged_keys_yield_to_a_stages_own),
        cmocka_unit_test(gpus_must_suit_tp_size),
        cmocka_unit_test(names_must_be_unique_and_known),
        cmocka_unit_test(keys_must_be_known_in_place_and_single),
        cmocka_unit_test(a_number_that_could_mean_two_things_is_refused),
        cmocka_unit_test(a_number_out_of_range_is_refused),
        cmocka_unit_test(one_model_cannot_have_two_sizes),
        cmocka_unit_test(what_is_no_plan_is_refused),
        cmocka_unit_test(a_comment_in_json_is_named),
        cmocka_unit_test(the_size_is_limited),
        cmocka_unit_test(the_depth_is_limited),
        cmocka_unit_test(aliases_are_limited),
        cmocka_unit_test(a_file_cut_anywhere_gives_a_plan_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
