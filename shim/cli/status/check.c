/* `status --check`. */
#include "shim/cli/status/status.h"

/* Memory that nothing was uploaded to is a cache or a workspace, and no missed chance. */
static uint64_t unshared_weights(const struct ledger_gpu *gpu) {
    uint64_t bytes = 0;
    for (int reason = 0; reason < REASON_COUNT; reason++)
        if (reason != REASON_NOT_UPLOADED && reason != REASON_CONSTANT)
            bytes += gpu->unshared[reason];
    return bytes;
}

struct weights {
    uint64_t shared, total;
};

static struct weights weights_of(const struct ledger_row *row) {
    uint64_t shared = 0, unshared = 0, sent = 0;
    for (uint32_t i = 0; i < row->gpu_count; i++) {
        shared += row->gpus[i].shared_bytes;
        unshared += unshared_weights(&row->gpus[i]);
        sent += row->gpus[i].uploaded_bytes + row->gpus[i].skipped_bytes;
    }
    /* A cache that was cleared counts as rewritten, but weights cannot exceed what was sent. */
    return (struct weights){shared,
                            shared + (sent ? MIN(unshared, excess(sent, shared)) : unshared)};
}

static bool shares_enough(const struct ledger_row *row, struct weights weights, double expected,
                          struct failure *failure) {
    double fraction = (double)weights.shared / (double)weights.total;
    return fraction >= expected ||
           fail(failure, "process %d (%s) shares %s of %s of weights, which is %.1f%% and not %g%%",
                row->pid, row->label, text_gib(weights.shared).text, text_gib(weights.total).text,
                100 * fraction, 100 * expected);
}

bool status_check(const struct snapshot *snapshot, const struct model_selector *selector,
                  double expected, struct failure *failure) {
    if (!snapshot->keeper_running)
        return fail(failure, "no keeper is running in %s", settings.directory);
    if (snapshot->unreadable_rows)
        return fail(failure, "%zu processes have no readable row in the ledger",
                    snapshot->unreadable_rows);
    size_t users = 0;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_row *row = &snapshot->processes[i];
        if (!model_selector_matches(selector, row->model, row->label))
            continue;
        if (row->trouble[0])
            return fail(failure, "process %d (%s) is in trouble: %s", row->pid, row->label,
                        row->trouble);
        /* A launcher or an API front end uses CUDA and holds no weights. */
        struct weights weights = weights_of(row);
        users += weights.total > 0;
        if (weights.total && !shares_enough(row, weights, expected, failure))
            return false;
    }
    return users || (expected < 0 && !selector->text[0]) ||
           fail(failure, "no process has loaded %s in %s",
                selector->text[0] ? selector->text : "a model", settings.directory);
}
