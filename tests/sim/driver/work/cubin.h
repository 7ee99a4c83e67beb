#pragma once

#include <stdbool.h>

bool cubin_is_one(const char *image);

// The PTX that `ptxas -lineinfo` keeps in a cubin, as Triton's have it. The caller frees it. NULL
// if there is none: machine code is never read.
char *cubin_copy_ptx(const char *image);
