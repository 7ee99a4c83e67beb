#pragma once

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

// The function that a library's kernel has in that context.
struct function *kernel_function(const struct function *kernel, struct context *context);

// The library's kernel that a function stands for, or NULL.
struct function *function_kernel(const struct function *function);
