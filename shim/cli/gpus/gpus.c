/* `weightpool gpus` */
#include <inttypes.h>
#include <stdio.h>

#include "shim/cli/cli.h"
#include "shim/cli/gpus/inventory.h"
#include "shim/cli/session.h"

#define MILLIWATTS 1000.0

/* Negative for a keeper that cannot be asked. */
struct pool_share {
    int64_t shared_bytes, saved_bytes;
};

static void ask_keeper(const struct inventory *inventory, struct pool_share *shares) {
    struct session session;
    struct failure failure;
    struct gpu_listing *pools = NULL;
    size_t count = 0;
    enum session_outcome outcome = session_open(&session, &failure);
    bool known = outcome == SESSION_NO_KEEPER ||
                 (outcome == SESSION_OPEN && session_list_gpus(&session, &pools, &count, &failure));
    session_close(&session);
    if (!known)
        cli_warn("cannot tell what is shared: %s", failure.text);
    for (size_t i = 0; i < inventory->count; i++) {
        shares[i] = known ? (struct pool_share){0, 0} : (struct pool_share){UNKNOWN, UNKNOWN};
        for (size_t j = 0; known && j < count; j++)
            if (gpu_uuid_equals(text_uuid(pools[j].gpu.bytes).text, inventory->gpus[i].uuid))
                shares[i] = (struct pool_share){(int64_t)pools[j].pool_bytes,
                                                (int64_t)pools[j].saved_bytes};
    }
    free(pools);
}

static int64_t power_percent(const struct gpu *gpu) {
    if (gpu->milliwatts == UNKNOWN || gpu->limit_milliwatts <= 0)
        return UNKNOWN;
    return (100 * gpu->milliwatts + gpu->limit_milliwatts / 2) / gpu->limit_milliwatts;
}

static json_t *number_or_null(int64_t number) {
    return number == UNKNOWN ? json_null() : json_integer(number);
}

static json_t *watts_or_null(int64_t milliwatts) {
    return milliwatts == UNKNOWN ? json_null() : json_real((double)milliwatts / MILLIWATTS);
}

static json_t *text_or_null(const char *text) {
    return text && *text ? cli_json_text(text) : json_null();
}

static json_t *gpu_json(const struct gpu *gpu, size_t ordinal, struct pool_share share) {
    json_t *row = json_object();
    json_object_set_new(row, "index", number_or_null(gpu->index));
    json_object_set_new(row, "ordinal", json_integer((json_int_t)ordinal));
    json_object_set_new(row, "uuid", text_or_null(gpu->uuid));
    json_object_set_new(row, "name", text_or_null(gpu->name));
    json_object_set_new(row, "memory_used_bytes", number_or_null(gpu->used_bytes));
    json_object_set_new(row, "memory_total_bytes", number_or_null(gpu->total_bytes));
    json_object_set_new(row, "memory_utilization_percent", number_or_null(gpu->memory_percent));
    json_object_set_new(row, "compute_utilization_percent", number_or_null(gpu->compute_percent));
    json_object_set_new(row, "temperature_celsius", number_or_null(gpu->celsius));
    json_object_set_new(row, "power_draw_watts", watts_or_null(gpu->milliwatts));
    json_object_set_new(row, "power_limit_watts", watts_or_null(gpu->limit_milliwatts));
    json_object_set_new(row, "power_percent", number_or_null(power_percent(gpu)));
    json_object_set_new(row, "shared_bytes", number_or_null(share.shared_bytes));
    json_object_set_new(row, "saved_bytes", number_or_null(share.saved_bytes));
    return row;
}

static void print_json(const struct inventory *inventory, const struct pool_share *shares) {
    json_t *gpus = json_array(), *problems = json_array();
    for (size_t i = 0; i < inventory->count; i++)
        json_array_append_new(gpus, gpu_json(&inventory->gpus[i], i, shares[i]));
    for (size_t i = 0; i < inventory->problem_count; i++)
        json_array_append_new(problems, cli_json_text(inventory->problems[i].text));
    cli_print_json(json_pack("{si sb ss? so so}", "version", 1, "available",
                             inventory->source != NULL, "source", inventory->source, "problems",
                             problems, "gpus", gpus));
}

static struct short_text number_text(int64_t number, const char *unit) {
    struct short_text out = {"n/a"};
    if (number != UNKNOWN)
        snprintf(out.text, sizeof out.text, "%" PRId64 "%s", number, unit);
    return out;
}

static struct short_text bytes_text(int64_t bytes) {
    return bytes == UNKNOWN ? number_text(UNKNOWN, "") : text_gib((uint64_t)bytes);
}

static struct short_text watts_text(int64_t milliwatts) {
    return number_text(milliwatts == UNKNOWN ? UNKNOWN : (milliwatts + 500) / 1000, " W");
}

static void print_gpu(const struct gpu *gpu, size_t ordinal, struct pool_share share) {
    cli_print("GPU %zu: %s, physical index %s", ordinal, gpu->name[0] ? gpu->name : "n/a",
              number_text(gpu->index, "").text);
    cli_print("  UUID         %s", gpu->uuid[0] ? gpu->uuid : "n/a");
    cli_print("  memory used  %s of %s", bytes_text(gpu->used_bytes).text,
              bytes_text(gpu->total_bytes).text);
    cli_print("  pool         %s shared, %s saved", bytes_text(share.shared_bytes).text,
              bytes_text(share.saved_bytes).text);
    cli_print("  utilization  compute %s, memory %s", number_text(gpu->compute_percent, "%").text,
              number_text(gpu->memory_percent, "%").text);
    cli_print("  temperature  %s", number_text(gpu->celsius, " C").text);
    cli_print("  power        %s of %s (%s)", watts_text(gpu->milliwatts).text,
              watts_text(gpu->limit_milliwatts).text, number_text(power_percent(gpu), "%").text);
}

static void print_text(const struct inventory *inventory, const struct pool_share *shares) {
    if (!inventory->source)
        cli_print("available: false");
    else if (!inventory->count)
        cli_print("No GPU is visible.");
    for (size_t i = 0; i < inventory->count; i++) {
        if (i)
            putchar('\n');
        print_gpu(&inventory->gpus[i], i, shares[i]);
    }
    for (size_t i = 0; i < inventory->problem_count; i++)
        cli_warn("%s", inventory->problems[i].text);
}

static int run_gpus(struct cli_arguments *arguments) {
    bool json = false;
    while (cli_next_option(arguments) >= 0)
        json = true;
    struct inventory *inventory = inventory_take();
    struct pool_share shares[MAX_GPUS] = {0};
    ask_keeper(inventory, shares);
    (json ? print_json : print_text)(inventory, shares);
    int status = inventory->timed_out ? EXIT_FAILURE : EXIT_SUCCESS;
    free(inventory);
    return status;
}

const struct cli_command gpus_command = {
    .name = "gpus",
    .summary = "list the visible GPUs, their load and what is shared on them",
    .description =
        "Lists the GPUs that CUDA_VISIBLE_DEVICES leaves visible, in CUDA's order. A value\n"
        "that a device lacks is n/a, or null in JSON. A query that hangs ends after 5 s,\n"
        "with what is known by then and exit status 1.\n",
    .examples = "  weightpool gpus\n"
                "  CUDA_VISIBLE_DEVICES=2,0 weightpool gpus --json\n",
    .options = (const struct cli_option[]){{"json", NULL, "print JSON"}, {0}},
    .run = run_gpus,
};
