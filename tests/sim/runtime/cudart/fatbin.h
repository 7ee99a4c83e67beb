#ifndef STANDIN_FATBIN_H
#define STANDIN_FATBIN_H

#include <stdbool.h>

#include "tests/sim/runtime/common/layout.h"

/* Finds a kernel's layout in what nvcc passes to __cudaRegisterFatBinary. Any architecture's
 * cubin will do, since the host code that fills the arguments is the same for all. */
bool fatbin_find_layout(const void *wrapper, const char *kernel, struct layout *layout);

#endif
