// The entries of PTX text. Their bodies are not read.
#ifndef CUSIM_PTX_H
#define CUSIM_PTX_H

#include "tests/sim/driver/core/api.h"

struct parameter {
    size_t offset, size;
};

// Never freed, since queued work and graphs may outlive its module.
struct signature {
    char *name;
    struct parameter *parameters;
    size_t count, size;
    bool twin_sought;
    void (*twin)(void **params);
    struct signature *next;
};

CUresult ptx_parse(const char *text, struct signature **signatures);

#endif
