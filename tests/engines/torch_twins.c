/* Host twins of the few PyTorch kernels with which the tests write to weights. A kernel that does
 * nothing leaves the weights unchanged, which is just how the guard tells a reader. The names and
 * parameters are those of the PyTorch build that scripts/setup-engines.sh pins. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#define TWIN(name, symbol)                                                                         \
    void name(void **params) __asm__("cusim_kernel_" symbol);                                      \
    void name(void **params)

/* An element-wise kernel takes a count, a functor and an array of addresses, the output's first.
 * PyTorch picks the vector width by the GPU and by the addresses' alignment. */
#define VECTORIZED_BY(width, twin, functor, addresses)                                             \
    TWIN(twin##_by_##width, "_ZN2at6native29vectorized_elementwise_kernelILi" #width "E" functor   \
                            "St5arrayIPcLm" #addresses "EEEEviT0_T1_") {                           \
        twin(*(const int *)params[0], params[1], params[2]);                                       \
    }
#define VECTORIZED(twin, functor, addresses)                                                       \
    VECTORIZED_BY(2, twin, functor, addresses)                                                     \
    VECTORIZED_BY(4, twin, functor, addresses)                                                     \
    VECTORIZED_BY(8, twin, functor, addresses)

enum {
    SCALAR_TYPE_BFLOAT16 = 15
};

static float from_bfloat16(uint16_t value) {
    uint32_t bits = (uint32_t)value << 16;
    float result;
    memcpy(&result, &bits, sizeof result);
    return result;
}

/* Rounds to nearest, ties to even, as does to_half. */
static uint16_t to_bfloat16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Half precision has more mantissa bits than bfloat16, so only its subnormals need rounding. */
static uint16_t to_half(uint16_t value) {
    unsigned sign = value & 0x8000, mantissa = value & 0x7f;
    int exponent = (value >> 7 & 0xff) - 127;
    if (exponent > 15)
        return (uint16_t)(sign | 0x7c00);
    if (exponent < -14)
        return (uint16_t)(sign | (unsigned)lrintf(fabsf(from_bfloat16(value)) * 0x1p24F));
    return (uint16_t)(sign | (unsigned)(exponent + 15) << 10 | mantissa << 3);
}

static void fill_bfloat16(int count, const uint16_t *value, uint16_t *const *tensors) {
    for (int i = 0; i < count; i++)
        tensors[0][i] = *value;
}
VECTORIZED(fill_bfloat16, "NS0_11FillFunctorIN3c108BFloat16EEE", 1)

static void fill_float(int count, const float *value, float *const *tensors) {
    for (int i = 0; i < count; i++)
        tensors[0][i] = *value;
}
VECTORIZED(fill_float, "NS0_11FillFunctorIfEE", 1)

static void add_bfloat16(int count, const float *alpha, uint16_t *const *tensors) {
    for (int i = 0; i < count; i++) {
        float sum = from_bfloat16(tensors[1][i]) + *alpha * from_bfloat16(tensors[2][i]);
        tensors[0][i] = to_bfloat16(sum);
    }
}
VECTORIZED(add_bfloat16, "NS0_15CUDAFunctor_addIN3c108BFloat16EEE", 3)

/* Its sixth parameter starts with the type of the source. Other types are left inert. */
TWIN(cast_to_half,
     "_ZN2at6native27unrolled_elementwise_kernelIZZZNS0_23direct_copy_kernel_cudaERNS_18TensorIter"
     "atorBaseEENKUlvE1_clEvENKUlvE8_clEvEUlN3c104HalfEE_St5arrayIPcLm2EELi4E23TrivialOffsetCalcul"
     "atorILi1EjESD_NS0_6memory12LoadWithCastILi1EEENSE_13StoreWithCastILi1EEEEEviT_T0_T2_T3_T4_T5"
     "_") {
    if (*(const int8_t *)params[5] != SCALAR_TYPE_BFLOAT16)
        return;
    uint16_t *const *tensors = params[2];
    for (int i = 0; i < *(const int *)params[0]; i++)
        tensors[0][i] = to_half(tensors[1][i]);
}

/* bitsandbytes ships these without PTX. The twins keep four bits of each weight and widen them
 * again, on a linear scale in place of NF4's. */
TWIN(quantise_nf4, "_Z23kQuantizeBlockwiseSmallIfLi64ELi2EEvPfPT_S0_PhS0_il") {
    const float *weights = *(const float **)params[1];
    float *scales = *(float **)params[2];
    uint8_t *packed = *(uint8_t **)params[3];
    for (int64_t first = 0; first < *(int64_t *)params[6]; first += 64) {
        float scale = 0;
        for (int i = 0; i < 64; i++)
            scale = fmaxf(scale, fabsf(weights[first + i]));
        scales[first / 64] = scale;
        for (int64_t i = first; i < first + 64; i += 2)
            packed[i / 2] = (uint8_t)((int)(7 * weights[i] / scale + 8) << 4 |
                                      (int)(7 * weights[i + 1] / scale + 8));
    }
}

TWIN(dequantise_nf4, "_Z20kDequantizeBlockwiseIfLi512ELi64ELi8ELi2EEvPfPhS0_PT_il") {
    const uint8_t *packed = *(const uint8_t **)params[1];
    const float *scales = *(const float **)params[2];
    float *weights = *(float **)params[3];
    for (int64_t i = 0; i < *(int64_t *)params[5]; i++)
        weights[i] = (float)((packed[i / 2] >> (i % 2 ? 0 : 4) & 15) - 8) * scales[i / 64] / 7;
}
