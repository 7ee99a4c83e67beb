#ifndef CUSIM_MODULE_H
#define CUSIM_MODULE_H

#include "tests/sim/driver/core/context.h"
#include "tests/sim/driver/work/signature.h"

// A CUfunction, or a CUkernel, which belongs to no context.
struct function {
    struct object object;
    struct signature *signature;
    struct module *module;
    int attributes[CU_FUNC_ATTRIBUTE_MAX];

    // What cuParamSet and its kin have stored for cuLaunchGrid.
    char *stored_arguments;
    unsigned stored_size, stored_shared, stored_block[3];
};

// A CUmodule, or a CUlibrary, whose functions are kernels.
struct module {
    struct object object;
    struct signature *signatures;
    struct function *functions;
    size_t count;
    struct module *library;   // that it was loaded from
    struct module *instances; // a library's modules, one a context
    struct module *next_instance;
};

// Either kind.
struct function *function_or_kernel(const void *handle);

#endif
