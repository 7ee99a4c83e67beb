#pragma once

#include "tests/sim/driver/work/work.h"

enum manner {
    SYNCHRONOUS,
    ASYNCHRONOUS,
    SOURCE_READ_NOW,  // of a batch
    SOURCE_READ_LATE, // of a batch
};

// One side as a call gives it.
struct operand {
    CUmemorytype type;
    CUdeviceptr address; // or the array
    size_t x, y, z, pitch, height;
    CUcontext context;
};

struct request {
    struct operand to, from;
    struct box box;
};

CUresult copy(struct request request, CUstream handle, enum manner manner);
