/* The rule for free memory, as a plain function. */
#pragma once

#include "shim/base/common.h"

/* Bytes, on one GPU. */
struct free_memory_facts {
    uint64_t free, total; /* as the driver says */
    uint64_t idle;        /* evictable in the pool, or freed here and about to come back */
    uint64_t swappable;   /* that neighbours would yield */
    uint64_t own_model; /* in the pool, used by this model's other processes and not by this one */
    bool starting;
    uint64_t unbacked; /* allocated here, with nothing behind it yet */
    uint64_t uploaded;
    uint64_t weights;     /* allocated here, and taken for weights */
    uint64_t headroom;    /* under the memory limit, or UINT64_MAX */
    uint64_t model_files; /* that the command line names */
};

/* What counts as free only because the process is expected to attach it. */
uint64_t free_memory_credit(struct free_memory_facts facts);

uint64_t free_memory_report(struct free_memory_facts facts);
