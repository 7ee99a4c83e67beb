/* Kernels, loaded into the driver at their first use. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>

/* What the driver has loaded, for each context. Starts NULL, and is never freed. */
typedef _Atomic(struct instance *) instances;

/* PTX that several kernels share. It is used only under CUSIM_EXECUTE. */
struct program {
    /* Gives text that the caller frees, or NULL if there is none. Reports its own failures. */
    CUresult (*unpack)(const struct program *program, char **text);
    instances loaded;
};

struct function {
    const char *name;
    /* Prints the parameters as PTX declares them. Reports its own failures. */
    CUresult (*describe)(const struct function *function, FILE *out);
    struct program *program; /* may be NULL */
    /* Whether its handle is a library's CUkernel or a module's CUfunction. A launch takes either.
     * The functions of one program must agree. */
    bool is_kernel;
    instances loaded;
};

/* Whether CUSIM_EXECUTE is set. */
bool kernels_execute(void);

/* The driver's handle for the function in the current context. */
CUresult function_resolve(struct function *function, CUfunction *handle);

CUresult function_get_attribute(struct function *function, CUfunction_attribute which, int *value);
CUresult function_set_attribute(struct function *function, CUfunction_attribute which, int value);
