#pragma once

#include "tests/sim/driver/memory/region.h"

// A CUDA array of one or two dimensions: rows without padding in an ordinary allocation.
struct array {
    struct object object;
    CUdeviceptr address;
    size_t element_size, pitch, height;
    CUDA_ARRAY_DESCRIPTOR layout;
};
