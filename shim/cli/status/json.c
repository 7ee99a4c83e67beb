/* `status --json`. docs/commands.md describes the fields. */
#include "shim/cli/status/status.h"

static json_t *models_on(const struct snapshot *snapshot, struct gpu_id gpu) {
    json_t *list = json_array();
    for (size_t i = 0; i < snapshot->model_count; i++) {
        const struct model_listing *model = &snapshot->models[i];
        if (gpu_id_equal(model->gpu, gpu))
            json_array_append_new(
                list, json_pack("{so sb sI}", "model", cli_json_text(model->label), "ready",
                                model->ready != 0, "bytes", (json_int_t)model->bytes));
    }
    return list;
}

static json_t *pool_json(const struct snapshot *snapshot, const struct gpu_listing *gpu) {
    json_t *object = json_pack("{ss}", "uuid", text_uuid(gpu->gpu.bytes).text);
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
    cli_json_set_count(object, "settles", row->settles);
    cli_json_set_count(object, "detaches", row->detaches);
    cli_json_set_count(object, "trials", row->trials);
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

json_t *status_json(const struct snapshot *snapshot) {
    json_t *gpus = json_array(), *processes = json_array();
    for (size_t i = 0; i < snapshot->gpu_count; i++)
        json_array_append_new(gpus, pool_json(snapshot, &snapshot->gpus[i]));
    for (size_t i = 0; i < snapshot->process_count; i++)
        json_array_append_new(processes, process_json(snapshot, &snapshot->processes[i]));
    json_t *pid = snapshot->keeper_running ? json_integer(snapshot->keeper_pid) : json_null();
    return json_pack("{si so s{sb so} so so so}", "version", STATUS_JSON_VERSION, "directory",
                     cli_json_text(settings.directory), "keeper", "running",
                     snapshot->keeper_running, "pid", pid, "gpus", gpus, "processes", processes,
                     "faults", faults_json(snapshot));
}
