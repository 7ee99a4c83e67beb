/* The keeper forgets a model that has left the card, so its line comes from the ledger. */
#include <string.h>

#include "shim/arbiter/protocol.h"
#include "shim/cli/status/status.h"

uint64_t status_swapped_bytes(const struct snapshot *snapshot, const struct model_listing *model) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_gpu *on = status_row_on(&snapshot->processes[i], model->gpu);
        if (on && digest_equal(snapshot->processes[i].model, model->model))
            bytes = MAX(bytes, MIN(excess(on->shared_bytes, model->bytes), on->swapped_bytes));
    }
    return bytes;
}

static bool is_listed(const struct snapshot *snapshot, const struct model_listing *model) {
    for (size_t i = 0; i < snapshot->model_count; i++)
        if (digest_equal(snapshot->models[i].model, model->model) &&
            gpu_id_equal(snapshot->models[i].gpu, model->gpu))
            return true;
    return false;
}

void status_add_swapped_models(struct snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_row *row = &snapshot->processes[i];
        for (const struct ledger_gpu *on = row->gpus; on < row->gpus + row->gpu_count; on++) {
            struct model_listing model = {
                .gpu = on->id, .model = row->model, .linger_left = FOREVER};
            if (!on->swapped_bytes || !on->shared_bytes || is_listed(snapshot, &model))
                continue;
            memcpy(model.label, row->label, sizeof model.label);
            snapshot->models =
                cli_resize(snapshot->models, snapshot->model_count + 1, sizeof model);
            snapshot->models[snapshot->model_count++] = model;
        }
    }
}
