/* What the keeper and the ledger say at one moment. */
#ifndef WEIGHTPOOL_CLI_SNAPSHOT_H
#define WEIGHTPOOL_CLI_SNAPSHOT_H

#include "shim/arbiter/ledger.h"

struct snapshot {
    bool keeper_running;
    bool keeper_unreachable; /* one may be running all the same */
    int64_t keeper_pid;
    struct gpu_listing *gpus; /* those with a pool, and those that a process uses */
    struct model_listing *models;
    struct ledger_row *processes;
    struct holder_listing *holders;
    size_t gpu_count, model_count, process_count, holder_count;
    bool lists_holders; /* it was asked to, and is newer than the first release */
    size_t unreadable_rows;
};

/* Of settings.directory. A missing keeper or directory is no failure, but `failure` then says which
 * it is. After a failure it holds what could be read. Finish it in any case. */
bool snapshot_take(struct snapshot *snapshot, struct failure *failure);

/* The same, with what each process holds in common with others. */
bool snapshot_take_with_holders(struct snapshot *snapshot, struct failure *failure);

/* The same, from the ledger alone. */
void snapshot_take_processes(struct snapshot *snapshot, const struct directory *directory);

void snapshot_finish(struct snapshot *snapshot);

#endif
