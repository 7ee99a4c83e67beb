// What a module declares at its top level.
#pragma once

#include "tests/sim/ptx/ptx.h"
#include "tests/sim/ptx/text/variable.h"

#include <uthash.h>

struct declaration {
    struct token name;
    enum {
        DECLARES_ENTRY,
        DECLARES_FUNCTION,
        DECLARES_VARIABLE,
    } kind;

    // A function's lists, at their opening signs. An absent one is an empty token.
    struct token results, parameters, body;
    struct ptx_entry entry;

    struct variable variable;
    bool is_external;
    struct token initialiser;
    void *storage;

    UT_hash_handle hh;
};

struct declaration *module_find(const struct ptx_module *module, struct token name);

// The memory of a global or constant variable, made at its first use. NULL if the variable is
// defined elsewhere, or its initialiser cannot be read.
void *module_storage(const struct ptx_module *module, struct declaration *declaration);
