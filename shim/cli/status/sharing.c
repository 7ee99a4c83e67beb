/* What a process has in the pool, and how much of that others hold too. */
#include <stdio.h>
#include <string.h>

#include "shim/cli/status/status.h"

const struct ledger_gpu *status_row_on(const struct ledger_row *row, struct gpu_id gpu) {
    for (const struct ledger_gpu *on = row->gpus; on < row->gpus + row->gpu_count; on++)
        if (gpu_id_equal(on->id, gpu))
            return on;
    return NULL;
}

struct sharing status_sharing(const struct snapshot *snapshot, const struct ledger_row *row,
                              const struct ledger_gpu *gpu) {
    struct sharing sharing = {.holdings = {.pooled = gpu->shared_bytes,
                                           .sent = gpu->loaded_bytes,
                                           .copied = gpu->copied_bytes,
                                           .has_tensors = row->has_tensors,
                                           .finds_weights = row->finds_weights},
                              .known = !gpu->shared_bytes || snapshot->keeper_running};
    memcpy(sharing.holdings.unshared, gpu->unshared, sizeof sharing.holdings.unshared);
    for (size_t i = 0; i < snapshot->holder_count; i++) {
        const struct holder_listing *holder = &snapshot->holders[i];
        if (!digest_equal(holder->client, row->client) || !gpu_id_equal(holder->gpu, gpu->id))
            continue;
        /* The keeper also counts the extents that a load holds and has not mapped yet. */
        sharing.common = MIN(holder->common_bytes, gpu->shared_bytes);
        sharing.apart = MIN(holder->apart_bytes, gpu->shared_bytes);
        for (size_t j = 0; j < snapshot->process_count; j++)
            if (digest_equal(snapshot->processes[j].client, holder->main_copy))
                sharing.main_copy = &snapshot->processes[j];
    }
    const struct ledger_gpu *main_copy =
        sharing.main_copy ? status_row_on(sharing.main_copy, gpu->id) : NULL;
    sharing.main_pooled = main_copy ? main_copy->shared_bytes : 0;
    return sharing;
}

void status_explain_layout(const struct sharing *sharing, struct failure *line) {
    char other[32] = "another process";
    if (sharing->main_copy)
        snprintf(other, sizeof other, "process %d", sharing->main_copy->pid);
    fail(line, "%s is a second copy beside that of %s, because %s",
         cli_size_text(sharing->apart).text, other,
         advice_on_layout(&sharing->holdings, sharing->main_pooled));
}
