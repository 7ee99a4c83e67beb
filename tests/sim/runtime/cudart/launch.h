#pragma once

#include <stdbool.h>

#include "tests/sim/runtime/cudart/api.h"

CUresult launch_stub(const struct driver *table, const void *stub, dim3 grid, dim3 block,
                     void **arguments, size_t shared, cudaStream_t stream, bool cooperative);
