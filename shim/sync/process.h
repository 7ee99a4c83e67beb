/* The state of this process as a whole. The atomic fields can be read without the lock. */
#pragma once

#include "shim/gpu/driver.h"
#include "shim/rules/schedule.h"

struct process {
    _Atomic bool sharing;            /* new large allocations become ours */
    _Atomic bool loading;            /* the first load has not finished */
    _Atomic bool launched;           /* since the last first write to a page */
    _Atomic bool has_pages_to_flush; /* to complete or make real before a launch */
    _Atomic bool has_shared;         /* it has had pages in the pool */
    _Atomic bool has_sealed;         /* and some of them were read-only */
    _Atomic bool has_model;          /* a load of them has ended */
    _Atomic bool needs_keeper;       /* since its first large allocation */
    _Atomic bool exiting;
    /* Changes just after a launch that was safe may have stopped being so, so that graphs and pages
     * are checked again. */
    _Atomic uint64_t epoch;
    _Atomic uint64_t absent_pages;
    _Atomic uint64_t progress; /* grows while it loads or settles, for its waiters to see */
    _Atomic int uploads_in_flight;
    /* Each settle drains and then begins a round, so all work of earlier rounds has run. */
    _Atomic uint32_t round;

    struct activity activity;
    int64_t finished_at;         /* when a load last ended */
    bool offers_due;             /* some allocation's are */
    uint64_t usage_version;      /* grows when anything changes that space/usage.h adds up */
    _Atomic uint64_t launch_era; /* grows when an upload after a launch clears `launched` */
    uint64_t settles, detaches, trials;
};

extern struct process process;

/* Whether hooks do anything. It is false in mode off, and in a forked child of a CUDA process. */
extern _Atomic bool memory_active;

/* What has gone wrong in this process, for stderr and for `status`. None of this needs the lock. */

/* Notes trouble of ours for `status`, and says so once. */
void trouble_report(const struct failure *failure);
/* The same for a CUresult: "cannot `action`: CUDA_ERROR_...". */
void trouble_report_result(const char *action, CUresult result);
/* The same without a line. NULL clears it. */
void trouble_note(const struct failure *failure);

/* Trouble with the keeper is kept apart, since it ends when a keeper answers. NULL clears it. */
void trouble_report_keeper(const struct failure *failure);
void trouble_note_keeper(const struct failure *failure);
struct failure trouble_with_keeper(void);

/* Any other trouble, or else that. Empty if there is none. */
struct failure trouble_current(void);

/* Explains an illegal address and marks the model, the first time. Returns `result`. */
CUresult trouble_explain_fault(CUresult result);
