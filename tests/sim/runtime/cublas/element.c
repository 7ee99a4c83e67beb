#include "tests/sim/runtime/cublas/element.h"

#include <math.h>
#include <string.h>

typedef uint16_t halves __attribute__((vector_size(LANES * 2), aligned(2), may_alias));
typedef int32_t words __attribute__((vector_size(LANES * 4)));
typedef uint32_t unsigned_words __attribute__((vector_size(LANES * 4)));

enum {
    HALF_SIGN = 0x8000,
    HALF_INFINITY = 0x7c00,
    HALF_LEAST_NORMAL = 0x400,
    HALF_SHIFT = 13,             /* how many more bits of fraction a float has */
    HALF_BIAS = (127 - 15) << 23 /* and how much larger its exponent is */
};
#define QUIET_NAN 0x7fff /* in both 16-bit types */

union single {
    float value;
    uint32_t bits;
};

size_t element_size(cudaDataType type) {
    switch (type) {
    case CUDA_R_16F:
    case CUDA_R_16BF:
        return 2;
    case CUDA_R_32F:
        return 4;
    case CUDA_R_64F:
        return 8;
    default:
        return 0;
    }
}

static float half_widen(uint16_t half) {
    uint32_t magnitude = half & ~HALF_SIGN;
    union single out = {.bits = (magnitude << HALF_SHIFT) + HALF_BIAS};
    if (magnitude >= HALF_INFINITY)
        out.bits += HALF_BIAS;
    if (magnitude < HALF_LEAST_NORMAL)
        out.value = (float)magnitude * 0x1p-24F;
    return half & HALF_SIGN ? -out.value : out.value;
}

static uint16_t shift_rounding(uint32_t bits, int shift) {
    return (uint16_t)((bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift);
}

static uint16_t half_narrow(float value) {
    union single magnitude = {fabsf(value)};
    uint16_t sign = signbit(value) ? HALF_SIGN : 0;
    if (magnitude.value >= 0x1p16F)
        return sign | HALF_INFINITY;
    if (magnitude.value < 0x1p-14F)
        return sign | (uint16_t)rintf(magnitude.value * 0x1p24F);
    return sign | shift_rounding(magnitude.bits - HALF_BIAS, HALF_SHIFT);
}

double element_load(const void *address, cudaDataType type) {
    switch (type) {
    case CUDA_R_16F:
        return half_widen(*(const uint16_t *)address);
    case CUDA_R_16BF:
        return (union single){.bits = (uint32_t)(*(const uint16_t *)address) << 16}.value;
    case CUDA_R_32F:
        return *(const float *)address;
    default:
        return *(const double *)address;
    }
}

void element_store(void *address, cudaDataType type, double value) {
    union single single = {(float)value};
    if (type == CUDA_R_64F)
        *(double *)address = value;
    else if (type == CUDA_R_32F)
        *(float *)address = single.value;
    else if (isnan(value))
        *(uint16_t *)address = QUIET_NAN;
    else if (type == CUDA_R_16F)
        *(uint16_t *)address = half_narrow(single.value);
    else
        *(uint16_t *)address = shift_rounding(single.bits, 16);
}

/* half_widen, with masks for its branches. The count is a multiple of LANES. */
VECTORISED static void halves_widen(float *out, const uint16_t *in, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        words half = __builtin_convertvector(*(const halves *)(in + i), words);
        words magnitude = half & ~HALF_SIGN, is_small = magnitude < HALF_LEAST_NORMAL;
        words normal = (magnitude << HALF_SHIFT) + HALF_BIAS;
        normal += (magnitude >= HALF_INFINITY) & HALF_BIAS;
        words small = (words)(__builtin_convertvector(magnitude, floats) * 0x1p-24F);
        words sign = (words)((unsigned_words)(half & HALF_SIGN) << 16);
        *(floats *)(out + i) = (floats)((is_small & small) | (~is_small & normal) | sign);
    }
}

VECTORISED static void bfloats_widen(float *out, const uint16_t *in, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        *(floats *)(out + i) =
            (floats)(__builtin_convertvector(*(const halves *)(in + i), unsigned_words) << 16);
}

void elements_load(float *out, const void *address, cudaDataType type, int64_t step,
                   int64_t count) {
    int64_t whole = step == 1 && type != CUDA_R_64F ? count - count % LANES : 0;
    if (type == CUDA_R_16F)
        halves_widen(out, address, whole);
    else if (type == CUDA_R_16BF)
        bfloats_widen(out, address, whole);
    else
        memcpy(out, address, whole * sizeof *out);
    int64_t pitch = step * (int64_t)element_size(type);
    for (int64_t i = whole; i < count; i++)
        out[i] = (float)element_load((const char *)address + i * pitch, type);
}
