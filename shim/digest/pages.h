#pragma once

#include "shim/gpu/driver.h"
#include "shim/rules/page.h"

/* Pages on the GPU of the current context. They stay mapped until their digests are there. */
struct gpu_pages {
    const CUdeviceptr *addresses;
    size_t count;
    size_t page_size; /* a power of two, from 64 KiB */
    uint64_t seed;
    CUstream stream;
};
