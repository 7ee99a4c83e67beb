// The kernels of kernels.ptx, and the test data that they know: a pattern of 32-bit words that a
// seed determines. Sizes are in bytes. A function that returns no CUresult ends the process if the
// driver refuses.
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

struct kernels {
    CUfunction fill, compare, watch, add_arguments, do_nothing;
};
extern struct kernels kernels;

// Fills `kernels` for the current context.
void kernels_load(void);
// Makes the first GPU's primary context current, and loads the kernels.
CUcontext kernels_open(void);
const char *kernels_text(void);
CUresult kernel_launch_single(CUfunction kernel, CUstream stream, void **arguments);

// The seed of the pattern that starts `offset` bytes into the pattern of `seed`.
uint32_t pattern_from(uint32_t seed, size_t offset);
void pattern_make(void *memory, size_t size, uint32_t seed);
bool pattern_matches(const void *memory, size_t size, uint32_t seed);
// Copies the pattern to the device and waits for it.
void pattern_upload(CUdeviceptr address, size_t size, uint32_t seed);
bool copy_sees_pattern(CUdeviceptr address, size_t size, uint32_t seed);
bool kernel_sees_pattern(CUdeviceptr address, size_t size, uint32_t seed);

CUresult fill_launch(CUdeviceptr address, size_t size, uint32_t seed, CUstream stream);
// Launches and synchronises; returns the first error.
CUresult fill_run(CUdeviceptr address, size_t size, uint32_t seed);

// In pinned memory, so that the host and a running kernel can signal each other.
struct watch {
    _Atomic uint32_t started;
    _Atomic uint32_t release; // the host sets this to end the kernel
    _Atomic uint32_t changed; // two reads of the word differed
    _Atomic uint32_t expired; // the kernel ended because its time was up
};

// Launches a kernel that keeps reading the word at `address` for at most `seconds`.
struct watch *watch_launch(CUdeviceptr address, double seconds, CUstream stream);
// Says whether the kernel has started, after waiting at most `seconds` for that.
bool watch_await_start(struct watch *watch, CUstream stream, double seconds);

// What the simulator runs in place of the kernels.
void cusim_kernel_pattern_fill(void **params);
void cusim_kernel_pattern_compare(void **params);
void cusim_kernel_watch(void **params);
void cusim_kernel_add_arguments(void **params);
