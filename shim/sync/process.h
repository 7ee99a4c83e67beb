/* The state of this process as a whole. The atomic fields can be read without the lock. */
#ifndef WEIGHTPOOL_SYNC_PROCESS_H
#define WEIGHTPOOL_SYNC_PROCESS_H

#include "shim/rules/schedule.h"

struct core {
    _Atomic bool sharing;    /* new large allocations become ours */
    _Atomic bool loading;    /* the first load has not finished */
    _Atomic bool launched;   /* since the last first write to a page */
    _Atomic bool unfinished; /* some page has to be completed or made real before a launch */
    _Atomic bool has_shared; /* at any time so far */
    _Atomic bool exiting;
    /* Changes whenever a launch that was safe may no longer be. */
    _Atomic uint64_t epoch;
    _Atomic uint64_t absent_pages;
    _Atomic uint64_t progress;
    _Atomic int uploads_in_flight;
    /* Each settle drains and then begins a round, so all work of earlier rounds has run. */
    _Atomic uint32_t round;

    struct activity activity;
    uint64_t changes;    /* to anything that a tally counts */
    uint64_t launch_era; /* counts the uploads that came after a launch */
    uint64_t settles, detaches, trials;
};

extern struct core core;

/* Whether hooks do anything. It is false in mode off, and in a forked child of a CUDA process. */
extern _Atomic bool memory_active;

#endif
