/* `status --json`. docs/commands.md describes the fields. */
#include "shim/cli/status/status.h"

static json_t *models_on(const struct snapshot *snapshot, struct gpu_id gpu) {
    json_t *list = json_array();
    for (size_t i = 0; i < snapshot->model_count; i++) {
        const struct model_listing *model = &snapshot->models[i];
        if (!gpu_id_equal(model->gpu, gpu))
            continue;
        json_t *object = json_pack("{so sb sI}", "model", cli_json_text(model->label), "ready",
                                   model->ready != 0, "bytes", (json_int_t)model->bytes);
        const uint64_t swapped = status_swapped_bytes(snapshot, model);
        if (swapped)
            cli_json_set_count(object, "swapped_bytes", swapped);
        if (model->linger_left < FOREVER)
            cli_json_set_count(object, "linger_seconds_left",
                               (uint64_t)howmany(model->linger_left, SECOND));
        json_array_append_new(list, object);
    }
    return list;
}

static json_t *count_or_null(const uint64_t *count) {
    return count ? json_integer((json_int_t)*count) : json_null();
}

static json_t *pool_json(const struct snapshot *snapshot, const struct gpu_listing *gpu,
                         const struct card *card) {
    json_t *object = json_pack("{ss so so so}", "uuid", text_uuid(gpu->gpu.bytes).text, "index",
                               count_or_null(card ? &card->index : NULL), "total_bytes",
                               count_or_null(card ? &card->total_bytes : NULL), "free_bytes",
                               count_or_null(card ? &card->free_bytes : NULL));
    cli_json_set_count(object, "pool_bytes", gpu->pool_bytes);
    cli_json_set_count(object, "idle_bytes", gpu->idle_bytes);
    cli_json_set_count(object, "saved_bytes", gpu->saved_bytes);
    cli_json_set_count(object, "extents", gpu->extents);
    json_object_set_new(object, "models", models_on(snapshot, gpu->gpu));
    return object;
}

static json_t *process_gpu_json(const struct ledger_gpu *gpu, struct sharing sharing) {
    json_t *object =
        json_pack("{ss sb ss}", "uuid", text_uuid(gpu->id.bytes).text, "writer",
                  ledger_is_writer(gpu), "bounds", gpu->knows_bounds ? "tensors" : "unknown");
    cli_json_set_count(object, "shared_bytes", gpu->shared_bytes);
    if (sharing.known) {
        cli_json_set_count(object, "common_bytes", sharing.common);
        cli_json_set_count(object, "second_copy_bytes", sharing.apart);
    }
    cli_json_set_count(object, "private_bytes", gpu->private_bytes);
    cli_json_set_count(object, "deferred_bytes", gpu->deferred_bytes);
    cli_json_set_count(object, "host_bytes", gpu->host_bytes);
    cli_json_set_count(object, "swapped_bytes", gpu->swapped_bytes);
    cli_json_set_count(object, "mappings", gpu->mappings);
    cli_json_set_count(object, "uploaded_bytes", gpu->uploaded_bytes);
    cli_json_set_count(object, "skipped_bytes", gpu->skipped_bytes);
    json_t *unshared = json_object();
    for (int reason = 0; reason < REASON_COUNT; reason++)
        if (gpu->unshared[reason])
            cli_json_set_count(unshared, reason_texts[reason].name, gpu->unshared[reason]);
    json_object_set_new(object, "unshared", unshared);
    return object;
}

static json_t *process_json(const struct snapshot *snapshot, const struct ledger_row *row) {
    json_t *object =
        json_pack("{si so so ss so}", "pid", row->pid, "command", cli_json_text(row->command),
                  "model", cli_json_text(row->label), "state", process_state_names[row->state],
                  "trouble", row->trouble[0] ? cli_json_text(row->trouble) : json_null());
    json_object_set_new(object, "host", cli_json_text(row->host));
    json_object_set_new(object, "weightpool_version", cli_json_text(row->release));
    cli_json_set_count(object, "settles", row->settles);
    cli_json_set_count(object, "detaches", row->detaches);
    cli_json_set_count(object, "trials", row->trials);
    cli_json_set_count(object, "spare_bytes", row->pinned.spare_bytes);
    cli_json_set_count(object, "swap_outs", row->swaps.outs);
    cli_json_set_count(object, "swap_ins", row->swaps.ins);
    json_object_set_new(object, "swap_out_seconds", json_real(status_seconds(row->swaps.out_time)));
    json_object_set_new(object, "swap_in_seconds", json_real(status_seconds(row->swaps.in_time)));
    json_object_set_new(object, "host_run_seconds",
                        json_real(status_seconds(row->swaps.host_time)));
    json_t *gpus = json_array();
    for (uint32_t i = 0; i < row->gpu_count; i++)
        json_array_append_new(
            gpus, process_gpu_json(&row->gpus[i], status_sharing(snapshot, row, &row->gpus[i])));
    json_object_set_new(object, "gpus", gpus);
    return object;
}

static json_t *faults_json(const struct snapshot *snapshot) {
    json_t *list = json_array();
    for (size_t i = 0; i < snapshot->fault_count; i++) {
        const struct fault_listing *next = &snapshot->faults[i];
        json_array_append_new(
            list, json_pack("{so ss sI}", "model", cli_json_text(next->label), "next_start",
                            next->level == FAULT_ONCE ? "tries" : "private", "seconds_left",
                            (json_int_t)howmany(next->time_left, SECOND)));
    }
    return list;
}

json_t *status_json(const struct snapshot *snapshot, const struct cards *cards) {
    json_t *gpus = json_array(), *processes = json_array();
    for (size_t i = 0; i < snapshot->gpu_count; i++)
        json_array_append_new(gpus, pool_json(snapshot, &snapshot->gpus[i],
                                              cards_find(cards, snapshot->gpus[i].gpu)));
    for (size_t i = 0; i < snapshot->process_count; i++)
        json_array_append_new(processes, process_json(snapshot, &snapshot->processes[i]));
    const bool runs = snapshot->keeper_running;
    json_t *object =
        json_pack("{si ss so s{sb so} so}", "version", STATUS_JSON_VERSION, "weightpool_version",
                  WEIGHTPOOL_VERSION, "directory", cli_json_text(settings.directory), "keeper",
                  "running", runs, "pid", runs ? json_integer(snapshot->keeper_pid) : json_null(),
                  "keeper_version", runs ? cli_json_text(snapshot->keeper_release) : json_null());
    cli_json_set_count(object, "pinned_host_bytes", snapshot_pinned_bytes(snapshot));
    json_object_set_new(object, "gpus", gpus);
    json_object_set_new(object, "processes", processes);
    json_object_set_new(object, "faults", faults_json(snapshot));
    return object;
}
