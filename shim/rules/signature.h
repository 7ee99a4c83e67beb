/* A kernel's C++ signature, read from its mangled name. */
#pragma once

#include "shim/base/common.h"

#define MOST_NAMED_PARAMETERS 128

struct signature {
    char *function; /* all before the parameters, such as "void add<float>" */
    size_t count;
    const char *types[MOST_NAMED_PARAMETERS]; /* such as "float const*" */
};

/* Fails for a name that is not mangled, or not understood. On success, free `function`. */
bool signature_read(struct signature *signature, const char *mangled);
