// The host twins of kernels.ptx, which the simulator runs in their place.
#include "tests/support/clock.h"
#include "tests/support/pattern.h"

#include <stdatomic.h>

#define TWIN(name)                                                                                 \
    void cusim_kernel_##name(void **params);                                                       \
    void cusim_kernel_##name(void **params)

static uint64_t word(void **params, int index) {
    return *(const uint64_t *)params[index];
}

static uint64_t *pointer(void **params, int index) {
    return (uint64_t *)word(params, index);
}

static void store(uint64_t *target, uint64_t words, uint64_t value) {
    for (uint64_t i = 0; i < words; i++)
        target[i] = value;
}

TWIN(checksum) {
    *pointer(params, 2) += pattern_sum(pointer(params, 0), word(params, 1));
}

TWIN(store) {
    store(pointer(params, 0), word(params, 1), word(params, 2));
}

TWIN(store_indirect) {
    store((uint64_t *)*pointer(params, 0), word(params, 1), word(params, 2));
}

TWIN(store_packed) {
    const uint64_t *tail = (const uint64_t *)params[1] + 497;
    store((uint64_t *)tail[0], tail[1], tail[2]);
}

TWIN(add_value) {
    // Volatile, because adding zero is still a write.
    volatile uint64_t *target = pointer(params, 0);
    uint64_t words = word(params, 1), value = word(params, 2);
    for (uint64_t i = 0; i < words; i++)
        target[i] += value;
}

TWIN(add_arrays) {
    uint64_t *target = pointer(params, 0);
    const uint64_t *source = pointer(params, 1);
    uint64_t words = word(params, 2);
    for (uint64_t i = 0; i < words; i++)
        target[i] += source[i];
}

TWIN(spin) {
    while (!atomic_load((_Atomic uint64_t *)pointer(params, 0)))
        clock_pause();
}

TWIN(store_at) {
    pointer(params, 0)[word(params, 1)] = word(params, 2);
}

TWIN(copy_strided) {
    uint64_t *const *operands = (uint64_t *const *)params[1] + 76;
    *(volatile uint64_t *)operands[0] = *operands[1];
}

TWIN(clear_when) {
    cusim_kernel_spin(params);
    if (*pointer(params, 0) != 1)
        *pointer(params, 1) = 0;
}

// Has no PTX. Stores the parameter's last word through the tensor map that it begins with, whose
// address the simulator may have hidden by flipping its bits.
TWIN(store_mapped) {
    const int64_t *words = params[0];
    *(int64_t *)(words[0] < 0 ? ~words[0] : words[0]) = words[23];
}

// Has no PTX either. llama.cpp's struct of fused operands, once it had gained an output.
TWIN(_Z7fused8031ggml_cuda_mm_fusion_args_device) {
    *((uint64_t **)params[0])[8] = 0;
}

// The same kernels under the C++ names of tests/scenarios/writes/engine.py.
#define ALSO_NAMED(twin, name)                                                                     \
    void twin##_in_cpp(void **params) __asm__("cusim_kernel_" name)                                \
        __attribute__((alias("cusim_kernel_" #twin)))

ALSO_NAMED(checksum, "_Z8checksumPKmmPm");
ALSO_NAMED(store, "_Z5storePKmmm");
ALSO_NAMED(add_arrays, "_Z10add_arraysPKmS0_m");
ALSO_NAMED(add_value, "_Z25multi_tensor_apply_kernelIiEvPKmmm");
ALSO_NAMED(copy_strided, "_ZN2at6native18elementwise_kernelIZNS0_15gpu_kernel_implEvEUliE_EEviT_");
