#include "shim/cli/snapshot.h"

#include "shim/arbiter/protocol.h"
#include "shim/cli/cli.h"
#include "shim/cli/session.h"

static void include_gpu(struct snapshot *snapshot, struct gpu_id gpu) {
    for (size_t i = 0; i < snapshot->gpu_count; i++)
        if (gpu_id_equal(snapshot->gpus[i].gpu, gpu))
            return;
    snapshot->gpus = cli_resize(snapshot->gpus, snapshot->gpu_count + 1, sizeof *snapshot->gpus);
    snapshot->gpus[snapshot->gpu_count++] = (struct gpu_listing){.gpu = gpu};
}

static void take_processes(struct snapshot *snapshot) {
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    EACH_ROW (seat, &ledger, &row) {
        snapshot->processes =
            cli_resize(snapshot->processes, snapshot->process_count + 1, sizeof row);
        snapshot->seats = cli_resize(snapshot->seats, snapshot->process_count + 1, sizeof seat);
        snapshot->seats[snapshot->process_count] = seat;
        snapshot->processes[snapshot->process_count++] = row;
    }
    ledger_explain_unreadable(&ledger, &snapshot->unreadable);
}

bool snapshot_take(struct snapshot *snapshot, struct failure *failure) {
    struct session session;
    enum session_outcome outcome = session_open(&session, failure);
    *snapshot = (struct snapshot){0};
    take_processes(snapshot);
    bool whole = outcome != SESSION_FAILED;
    if (outcome == SESSION_OPEN) {
        snapshot->keeper_running = true;
        snapshot->keeper = session.keeper;
        snapshot->keeper_pid = session.keeper_pid;
        memcpy(snapshot->keeper_release, session.keeper_release, RELEASE_CAPACITY);
        struct usage_reply usage = {0};
        whole =
            session_list_gpus(&session, &snapshot->gpus, &snapshot->gpu_count, failure) &&
            session_list_models(&session, &snapshot->models, &snapshot->model_count, failure) &&
            session_list_holders(&session, &snapshot->holders, &snapshot->holder_count, failure) &&
            session_list_faults(&session, &snapshot->faults, &snapshot->fault_count, failure) &&
            session_usage(&session, &usage, failure);
        snapshot->backup_bytes = usage.backup_bytes;
        /* Half an answer counts as none. An empty keeper may leave between two requests. */
        if (!whole) {
            whole = session_has_ended(&session);
            snapshot->keeper_running = false;
            snapshot->gpu_count = snapshot->model_count = snapshot->holder_count = 0;
        }
    }
    session_close(&session);
    snapshot->keeper_unreachable = !whole;

    for (size_t i = 0; i < snapshot->model_count; i++)
        include_gpu(snapshot, snapshot->models[i].gpu);
    for (size_t i = 0; i < snapshot->process_count; i++)
        for (uint32_t gpu = 0; gpu < snapshot->processes[i].gpu_count; gpu++)
            include_gpu(snapshot, snapshot->processes[i].gpus[gpu].id);
    return whole;
}

static uint64_t orphan_bytes(const struct snapshot *snapshot, const struct ledger_row *row) {
    const bool is_counted = snapshot->keeper_running && row->keeper == snapshot->keeper;
    return row->pinned.orphan_bytes + (is_counted ? 0 : row->pinned.pooled_bytes);
}

uint64_t snapshot_pinned_bytes(const struct snapshot *snapshot) {
    const struct ledger_row *const rows = snapshot->processes;
    uint64_t bytes = snapshot->backup_bytes;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        /* Nobody knows any more who has which orphans, but replicas have the same. */
        uint64_t counted = 0;
        for (size_t j = 0; j < i; j++)
            if (digest_equal(rows[j].model, rows[i].model) &&
                gpu_id_equal(rows[j].gpus[0].id, rows[i].gpus[0].id))
                counted = MAX(counted, orphan_bytes(snapshot, &rows[j]));
        bytes += rows[i].pinned.own_bytes + excess(orphan_bytes(snapshot, &rows[i]), counted);
    }
    return bytes;
}

void snapshot_finish(struct snapshot *snapshot) {
    free(snapshot->gpus);
    free(snapshot->models);
    free(snapshot->holders);
    free(snapshot->faults);
    free(snapshot->processes);
    free(snapshot->seats);
    *snapshot = (struct snapshot){0};
}
