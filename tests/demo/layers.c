#include "tests/demo/layers.h"

#include <stddef.h>

void layer_linear(int32_t *sums, const int8_t *weights, const int32_t *biases,
                  const uint8_t *inputs, uint32_t width) {
    for (size_t row = 0; row < width; row++) {
        uint32_t sum = (uint32_t)biases[row]; // unsigned, to wrap as the GPU does
        for (size_t column = 0; column < width; column++)
            sum += (uint32_t)(weights[row * width + column] * inputs[column]);
        sums[row] = (int32_t)sum;
    }
}

void layer_activate(uint8_t *outputs, const int32_t *sums, uint32_t width, int32_t divisor) {
    for (size_t i = 0; i < width; i++) {
        int32_t value = sums[i] / divisor;
        outputs[i] = value < 1 ? 1 : value > UINT8_MAX ? UINT8_MAX : value;
    }
}

void cusim_kernel_demo_linear(void **params) {
    layer_linear(*(int32_t **)params[0], *(int8_t **)params[1], *(int32_t **)params[2],
                 *(uint8_t **)params[3], *(uint32_t *)params[4]);
}

void cusim_kernel_demo_activate(void **params) {
    layer_activate(*(uint8_t **)params[0], *(int32_t **)params[1], *(uint32_t *)params[2],
                   *(int32_t *)params[3]);
}
