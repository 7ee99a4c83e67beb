// The demo's model: square fully connected layers with 8-bit weights, 256 MiB in all.
// Every function ends the process on failure, naming the cause.
#pragma once

#include <stdint.h>

enum {
    MODEL_LAYERS = 16,
    MODEL_WIDTH = 4096,
    // Scales a layer's sums back to 8 bits, so that activations neither die out nor saturate.
    MODEL_DIVISOR = 3300,
};

struct layer {
    int8_t weights[MODEL_WIDTH * MODEL_WIDTH];
    int32_t biases[MODEL_WIDTH];
};

// Also the layout of the file.
struct model {
    char magic[16];
    struct layer layers[MODEL_LAYERS];
};

// Writes a model whose weights are pseudo-random and depend on the seed alone.
void model_generate(const char *path, uint64_t seed);
// Maps the file for the rest of the process's life.
const struct model *model_open(const char *path);
