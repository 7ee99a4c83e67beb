// A kernel as its module's text declares it, and the code that runs for it.
#pragma once

#include "tests/sim/driver/core/api.h"
#include "tests/sim/ptx/ptx.h"

// Never freed, since queued work and graphs may outlive its module.
struct signature {
    const char *name;
    const struct ptx_parameter *parameters;
    size_t count, size;
    struct ptx_module *module;

    // Sought at its first launch. With neither, it does nothing.
    bool code_sought;
    void (*twin)(void **params);
    struct ptx_kernel *translation;

    struct signature *next;
};

// The last entry of the text comes first.
CUresult signatures_read(const char *text, struct signature **signatures);

// Finds its twin, or under CUSIM_EXECUTE translates its PTX. It may let go of the lock.
CUresult signature_seek_code(struct signature *signature);
