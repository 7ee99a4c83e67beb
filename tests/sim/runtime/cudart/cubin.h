#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "tests/sim/runtime/cudart/layout.h"

/* Reads a kernel's layout from a cubin: the rows that `cuobjdump -elf` prints as KPARAM_INFO.
 * False if the kernel is absent or its rows do not add up. */
bool cubin_find_layout(const unsigned char *image, size_t size, const char *kernel,
                       struct layout *layout);
