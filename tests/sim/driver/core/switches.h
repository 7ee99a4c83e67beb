// The CUSIM_ variables that concern one process. They are read at its first call.
#pragma once

#include "tests/sim/driver/core/api.h"
#include "tests/sim/driver/host/setting.h"

struct injection {
    unsigned counter;
    uint64_t nth;
    bool onwards;
    int signal;     // or
    uint64_t delay; // in milliseconds, or else
    CUresult result;
    struct injection *next;
};

enum host_handles {
    HOST_HANDLES_ABSENT,
    HOST_HANDLES_WORK,
    HOST_HANDLES_FAIL, // though the attributes promise them
};

struct switches {
    bool valid;
    int version;
    size_t granularity;
    bool no_vmm, no_export, no_peers, rdma, clean_write_errors, sparse, persistence, execute;
    uint64_t decompression; // 1 for an engine, and 2 if its memory cannot be exported
    uint64_t host_handles;
    bool vmm_needs_context, hidden_maps;
    const char *future_variant, *launch_log, *spares;
    struct injection *injections;
};

extern struct switches switches;

void switches_load(void);
