// The arithmetic of one layer on the CPU. It is all integer, so kernels.ptx gives the same bits.
#pragma once

#include <stdint.h>

void layer_linear(int32_t *sums, const int8_t *weights, const int32_t *biases,
                  const uint8_t *inputs, uint32_t width);
// A rectifier whose floor is 1. No input of a layer is ever 0, so every weight shows in a sum.
void layer_activate(uint8_t *outputs, const int32_t *sums, uint32_t width, int32_t divisor);

// What the simulator runs in place of the kernels.
void cusim_kernel_demo_linear(void **params);
void cusim_kernel_demo_activate(void **params);
