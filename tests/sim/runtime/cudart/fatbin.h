/* Reads what nvcc passes to __cudaRegisterFatBinary. Both calls report their own failures. */
#pragma once

#include <cuda.h>
#include <stdio.h>

/* The PTX of the highest target that the device meets, or else of the lowest. The caller frees it.
 * NULL if there is none. */
CUresult fatbin_unpack_ptx(const void *wrapper, char **text);

/* Prints a kernel's parameters as PTX declares them. Any architecture's image will do, since the
 * host code that fills the arguments is the same for all. */
CUresult fatbin_describe(const void *wrapper, const char *kernel, FILE *out);
