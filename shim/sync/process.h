/* The state of this process as a whole. The atomic fields can be read without the lock. */
#pragma once

#include "shim/rules/schedule.h"

struct process {
    _Atomic bool sharing;  /* new large allocations become ours */
    _Atomic bool loading;  /* the first load has not finished */
    _Atomic bool launched; /* since the last first write to a page */
    _Atomic bool
        has_pages_to_flush;    /* some page has to be completed or made real before a launch */
    _Atomic bool has_shared;   /* it has had pages in the pool */
    _Atomic bool has_sealed;   /* and some of them were read-only */
    _Atomic bool has_model;    /* a load of them has ended */
    _Atomic bool needs_keeper; /* since its first large allocation */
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
    int64_t finished_at;    /* when a load last ended */
    bool offers_due;        /* some allocation's are */
    uint64_t usage_version; /* grows when anything changes that space/usage.h adds up */
    _Atomic uint64_t
        launch_era; /* grows when an upload follows a launch, and so clears `launched` */
    uint64_t settles, detaches, trials;
};

extern struct process process;

/* Whether hooks do anything. It is false in mode off, and in a forked child of a CUDA process. */
extern _Atomic bool memory_active;
