#include "shim/cli/report/summary.h"

#include <inttypes.h>
#include <string.h>

#include "shim/rules/advice.h"

#define MOST_SHOWN 8

static uint64_t private_bytes(const struct portrait *portrait) {
    return portrait->allocated_bytes - portrait->shareable_bytes;
}

static uint64_t bytes_when_shared(const struct portrait *portrait, uint64_t replicas) {
    return portrait->shareable_bytes + replicas * private_bytes(portrait);
}

/* What `status` would be told by a process with the default settings. */
static struct holdings holdings_of(const struct portrait *portrait) {
    struct holdings holdings = {.pooled = portrait->shareable_bytes,
                                .sent = portrait->sent_bytes,
                                .has_tensors = portrait->is_pytorch,
                                .finds_weights = true};
    memcpy(holdings.unshared, portrait->unshared, sizeof holdings.unshared);
    holdings.unshared[REASON_SMALL_ALLOCATION] = portrait->little_bytes;
    return holdings;
}

static void print_reasons(const struct portrait *portrait) {
    const struct holdings holdings = holdings_of(portrait);
    cli_print("  %s of %s is shareable (%.1f%%)%s", cli_size_text(portrait->shareable_bytes).text,
              cli_size_text(portrait->allocated_bytes).text,
              100 * (double)portrait->shareable_bytes / (double)portrait->allocated_bytes,
              private_bytes(portrait) ? ". Of the rest:" : ".");
    for (int reason = 0; reason < REASON_COUNT; reason++)
        if (portrait->unshared[reason])
            cli_print_reason("    ", reason, portrait->unshared[reason],
                             advice_on_reason(&holdings, reason));
    if (portrait->little_bytes)
        cli_print("    %s is in allocations under 4 MiB",
                  cli_size_text(portrait->little_bytes).text);
}

static void print_history(const struct portrait *portrait) {
    if (portrait->passed)
        cli_print("  It freed most of that and went on. If kernels converted it, the saving is "
                  "not predicted.");
    if (portrait->settled)
        cli_print("  While it was traced it shared up to %s, and waited %.1f s for others.",
                  cli_size_text(portrait->shared_bytes).text, (double)portrait->waited / 1e6);
    if (portrait->found_bytes)
        cli_print("  It found %s of weights that kernels made, which count as shareable.",
                  cli_size_text(portrait->found_bytes).text);
    if (portrait->detaches)
        cli_print("  Extents that it made private again: %" PRIu64 "%s%s", portrait->detaches,
                  portrait->last_kernel[0] ? ", the last for the kernel " : "",
                  portrait->last_kernel);
}

static void print_bars(const struct portrait *portrait) {
    for (size_t i = 0; i < MIN(portrait->large_allocations, MOST_BARS); i++) {
        const struct bar *bar = &portrait->bars[i];
        cli_print("  %10s [%s] %3" PRIu64 "%%", cli_size_text(bar->bytes).text, bar->marks,
                  100 * bar->shareable_bytes / bar->bytes);
    }
    if (portrait->large_allocations > MOST_BARS)
        cli_print("  %10s and %" PRIu64 " more allocations, none larger", "",
                  portrait->large_allocations - MOST_BARS);
}

static void print_replicas(const struct portrait *portrait, uint64_t replicas) {
    static const uint64_t usual[] = {2, 4, 8};
    cli_print("  %10s %12s %12s %12s", "replicas", "today", "shared", "saved");
    for (size_t i = 0; i < (replicas ? 1 : LENGTH(usual)); i++) {
        uint64_t count = replicas ? replicas : usual[i], today = count * portrait->allocated_bytes;
        uint64_t shared = bytes_when_shared(portrait, count);
        bool fits = !portrait->card_bytes || shared <= portrait->card_bytes;
        cli_print("  %10" PRIu64 " %12s %12s %12s%s%s", count, cli_size_text(today).text,
                  cli_size_text(shared).text, cli_size_text(today - shared).text,
                  fits ? "" : "  over the GPU's ",
                  fits ? "" : cli_size_text(portrait->card_bytes).text);
    }
}

static int compare_groups(const struct portrait *a, const struct portrait *b) {
    int order = strcmp(a->model, b->model);
    return order ? order : (a->gpu > b->gpu) - (a->gpu < b->gpu);
}

static int compare_portraits(const void *left, const void *right) {
    const struct portrait *a = left, *b = right;
    int order = compare_groups(a, b);
    if (!order)
        order =
            (a->shareable_bytes < b->shareable_bytes) - (a->shareable_bytes > b->shareable_bytes);
    return order ? order : (a->pid > b->pid) - (a->pid < b->pid);
}

void summary_print(struct portrait *portraits, size_t count, uint64_t replicas) {
    if (!count) {
        cli_print("No traced process allocated GPU memory.");
        return;
    }
    qsort(portraits, count, sizeof *portraits, compare_portraits);
    size_t first = 0;
    for (size_t shown = 0; first < count && shown < MOST_SHOWN; shown++) {
        const struct portrait *portrait = &portraits[first];
        size_t alike = 0;
        while (++first < count && compare_groups(portrait, &portraits[first]) == 0)
            alike++;
        char others[48] = "";
        if (alike)
            snprintf(others, sizeof others, " and %zu more", alike);
        cli_print("%s on GPU %" PRId64 ", process %" PRId64 "%s", portrait->model, portrait->gpu,
                  portrait->pid, others);
        print_reasons(portrait);
        print_history(portrait);
        print_bars(portrait);
        print_replicas(portrait, replicas);
        putchar('\n');
    }
    if (first < count)
        cli_print("%zu more are left out here; --json lists all.", count - first);
    fputs("# shareable   . never uploaded   - partly uploaded   w rewritten   s small burst\n"
          "Each replica also needs a CUDA context, which is not counted. Not predicted:\n"
          "what different models have in common, since a trace holds no data; checkpoints\n"
          "that are loaded over others; PyTorch's tensors of up to 1 MiB; and\n"
          "weights that kernels make, unless the trace was taken while sharing and serving.\n",
          stdout);
}

static json_t *portrait_json(const struct portrait *portrait, uint64_t replicas) {
    json_t *unshared = json_object(), *bars = json_array();
    for (int reason = 0; reason < REASON_COUNT; reason++)
        if (portrait->unshared[reason])
            cli_json_set_count(unshared, reason_texts[reason].name, portrait->unshared[reason]);
    if (portrait->little_bytes)
        cli_json_set_count(unshared, "small_allocations", portrait->little_bytes);
    for (size_t i = 0; i < MIN(portrait->large_allocations, MOST_BARS); i++) {
        json_t *bar = json_object();
        cli_json_set_count(bar, "bytes", portrait->bars[i].bytes);
        cli_json_set_count(bar, "shareable_bytes", portrait->bars[i].shareable_bytes);
        json_array_append_new(bars, bar);
    }
    json_t *object = json_pack("{sI sI so so}", "pid", (json_int_t)portrait->pid, "gpu",
                               (json_int_t)portrait->gpu, "model", cli_json_text(portrait->model),
                               "command", cli_json_text(portrait->command));
    cli_json_set_count(object, "allocated_bytes", portrait->allocated_bytes);
    cli_json_set_count(object, "shareable_bytes", portrait->shareable_bytes);
    cli_json_set_count(object, "replicas_bytes", bytes_when_shared(portrait, replicas));
    cli_json_set_count(object, "saved_bytes", (replicas - 1) * portrait->shareable_bytes);
    json_object_set_new(object, "shared_bytes",
                        portrait->settled ? json_integer((json_int_t)portrait->shared_bytes)
                                          : json_null());
    cli_json_set_count(object, "found_bytes", portrait->found_bytes);
    json_object_set_new(object, "unshared", unshared);
    json_object_set_new(object, "largest_allocations", bars);
    return object;
}

json_t *summary_json(const struct portrait *portraits, size_t count, uint64_t replicas) {
    replicas = replicas ? replicas : 2;
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, portrait_json(&portraits[i], replicas));
    return json_pack("{si sI so}", "version", REPORT_JSON_VERSION, "replicas", (json_int_t)replicas,
                     "processes", list);
}
