// Floating-point formats, without branches, so that loops over lanes become vector code.
#pragma once

#include <stdint.h>
#include <string.h>

#define DEFINE_REINTERPRET(name, To, From)                                                         \
    static inline To name(From from) {                                                             \
        To to;                                                                                     \
        memcpy(&to, &from, sizeof to);                                                             \
        return to;                                                                                 \
    }
DEFINE_REINTERPRET(float_of, float, uint32_t)
DEFINE_REINTERPRET(bits_of, uint32_t, float)
DEFINE_REINTERPRET(double_of, double, uint64_t)
DEFINE_REINTERPRET(bits_of_double, uint64_t, double)

#define FLOAT_SIGN 0x80000000U
#define FLOAT_EXPONENT 0x7f800000U
#define HALF_NAN 0x7fffU

// Multiplying would be shorter, but processors are slow with subnormal factors.
static inline float f16_value(uint32_t half) {
    uint32_t magnitude = half & 0x7fff;
    uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224U : 112U) << 23);
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-24F);
    return float_of((half & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
}

static inline float bf16_value(uint32_t half) {
    return float_of(half << 16);
}

// Drops the low bits, rounding to nearest and ties to even.
static inline uint32_t shift_rounding(uint32_t bits, unsigned dropped) {
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static inline uint32_t f16_nearest(float value) {
    uint32_t magnitude = bits_of(value) & ~FLOAT_SIGN;
    // The floats next to 0.5 are as far apart as subnormal halves, so the addition rounds.
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
    uint32_t normal = shift_rounding(magnitude - (112U << 23), 13);
    uint32_t half = magnitude < (113U << 23) ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return magnitude > FLOAT_EXPONENT ? HALF_NAN : (bits_of(value) & FLOAT_SIGN) >> 16 | half;
}

static inline uint32_t bf16_nearest(float value) {
    uint32_t bits = bits_of(value);
    return (bits & ~FLOAT_SIGN) > FLOAT_EXPONENT ? HALF_NAN : shift_rounding(bits, 16);
}

// PTX's min and max pass over a NaN, and put -0 below +0.
#define DEFINE_EXTREMES(T, to_bits, from_bits)                                                     \
    static inline T T##_min(T a, T b) {                                                            \
        T tie = from_bits(to_bits(a) | to_bits(b)), least = a < b || b != b ? a : b;               \
        return a == b ? tie : least;                                                               \
    }                                                                                              \
    static inline T T##_max(T a, T b) {                                                            \
        T tie = from_bits(to_bits(a) & to_bits(b)), most = a > b || b != b ? a : b;                \
        return a == b ? tie : most;                                                                \
    }
DEFINE_EXTREMES(float, bits_of, float_of)
DEFINE_EXTREMES(double, bits_of_double, double_of)
