/* What the keeper and the ledger say at one moment. */
#pragma once

#include "shim/arbiter/ledger.h"

struct snapshot {
    bool keeper_running;
    bool keeper_unreachable; /* one may be running all the same */
    uint64_t keeper;
    int64_t keeper_pid;
    char keeper_release[RELEASE_CAPACITY];
    uint64_t backup_bytes;    /* that the keeper holds */
    struct gpu_listing *gpus; /* those with a pool, and those that a process uses */
    struct model_listing *models;
    struct ledger_row *processes;
    int *seats; /* in the ledger, of each process */
    struct holder_listing *holders;
    struct fault_listing *faults;
    size_t gpu_count, model_count, process_count, holder_count, fault_count;
    struct failure unreadable; /* of processes that are missing here, or empty */
};

/* Of settings.directory. A missing keeper or directory is no failure, but `failure` then says which
 * it is. After a failure it holds what could be read. Finish it in any case. */
bool snapshot_take(struct snapshot *snapshot, struct failure *failure);

/* All host memory that the library and the keeper have pinned, each byte once. */
uint64_t snapshot_pinned_bytes(const struct snapshot *snapshot);

void snapshot_finish(struct snapshot *snapshot);
