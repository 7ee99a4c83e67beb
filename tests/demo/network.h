// One pass through the model, on the GPU or on the CPU.
#pragma once

#include "tests/demo/model.h"

#include <cuda.h>

struct pass {
    uint8_t activations[MODEL_WIDTH]; // the input, replaced by the output
    int32_t sums[MODEL_LAYERS][MODEL_WIDTH];
};

struct gpu_network {
    CUfunction linear, activate;
    CUstream stream;
    CUdeviceptr layers; // an array of struct layer
    CUdeviceptr pass;   // a struct pass
};

// The network lasts as long as the process, which ends if the driver refuses anything.
struct gpu_network network_upload(const struct model *model);
void network_run_on_gpu(const struct gpu_network *network, struct pass *pass);
void network_run_on_cpu(const struct model *model, struct pass *pass);
