/* `status --check`. */
#include "shim/cli/status/status.h"

/* A process's weights, over all GPUs. */
struct weights {
    uint64_t once, total;   /* `once` is in the pool, and no second copy of its model */
    struct failure why_not; /* of the GPU that has the most of the rest */
};

static struct weights weights_of(const struct snapshot *snapshot, const struct ledger_row *row) {
    struct weights weights = {0};
    uint64_t worst = 0;
    for (uint32_t i = 0; i < row->gpu_count; i++) {
        const struct sharing sharing = status_sharing(snapshot, row, &row->gpus[i]);
        const uint64_t private_weights = holdings_private_weights(&sharing.holdings);
        weights.once += sharing.holdings.pooled - sharing.apart;
        weights.total += sharing.holdings.pooled + private_weights;
        if (sharing.apart + private_weights <= worst)
            continue;
        worst = sharing.apart + private_weights;
        if (sharing.apart >= private_weights)
            status_explain_layout(&sharing, &weights.why_not);
        else
            advice_list_reasons(weights.why_not.text, sizeof weights.why_not.text,
                                &sharing.holdings, true);
    }
    return weights;
}

static bool shares_enough(const struct ledger_row *row, const struct weights *weights,
                          double expected, struct failure *failure) {
    double fraction = (double)weights->once / (double)weights->total;
    return fraction >= expected ||
           fail(failure,
                "process %d (%s) shares %s of %s of weights, which is %.1f%% and not %g%%: %s",
                row->pid, row->label, text_gib(weights->once).text, text_gib(weights->total).text,
                100 * fraction, 100 * expected, weights->why_not.text);
}

/* Until then a new replica needs room for a copy of its own. */
static bool keeper_has_its_weights(const struct snapshot *snapshot, const struct ledger_row *row,
                                   struct failure *failure) {
    uint64_t bytes = 0;
    for (const struct ledger_gpu *gpu = row->gpus; gpu < row->gpus + row->gpu_count; gpu++)
        bytes += row->keeper == snapshot->keeper ? gpu->orphan_bytes
                                                 : excess(gpu->shared_bytes, gpu->swapped_bytes);
    return !bytes ||
           fail(failure, "process %d (%s) has %s of weights that the keeper has yet to get back",
                row->pid, row->label, text_gib(bytes).text);
}

/* A process starts a keeper only when it has something to share, so the missing keeper may be just
 * a symptom. */
static bool blame_for_no_keeper(const struct snapshot *snapshot,
                                const struct model_selector *selector, struct failure *failure) {
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_row *row = &snapshot->processes[i];
        const struct weights weights = weights_of(snapshot, row);
        if (model_selector_matches(selector, row->model, row->label) && weights.total &&
            !weights.once)
            return fail(failure, "process %d (%s) shares nothing: %s; no keeper is running in %s",
                        row->pid, row->label, weights.why_not.text, settings.directory);
    }
    return fail(failure, "no keeper is running in %s%s", settings.directory,
                snapshot->process_count ? "" : ", and no process with weightpool uses it");
}

bool status_check(const struct snapshot *snapshot, const struct model_selector *selector,
                  double expected, struct failure *failure) {
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_row *row = &snapshot->processes[i];
        if (row->trouble[0] && model_selector_matches(selector, row->model, row->label))
            return fail(failure, "process %d (%s) is in trouble: %s", row->pid, row->label,
                        row->trouble);
    }
    if (!snapshot->keeper_running)
        return blame_for_no_keeper(snapshot, selector, failure);
    if (snapshot->unreadable.text[0])
        return fail(failure, "%s", snapshot->unreadable.text);
    size_t users = 0;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_row *row = &snapshot->processes[i];
        /* A launcher or an API front end uses CUDA and holds no weights. */
        const struct weights weights = weights_of(snapshot, row);
        if (!weights.total || !model_selector_matches(selector, row->model, row->label))
            continue;
        users++;
        if (!keeper_has_its_weights(snapshot, row, failure) ||
            !shares_enough(row, &weights, expected, failure))
            return false;
    }
    return users || (expected < 0 && !selector->text[0]) ||
           fail(failure, "no process has loaded %s in %s",
                selector->text[0] ? selector->text : "a model", settings.directory);
}
