// Floating-point arithmetic. An approximate instruction gives the host's more exact result.
#include "tests/sim/ptx/run/lanewise.h"

#include <fenv.h>
#include <math.h>

// It stands before and after an operation with another rounding than to nearest.
OPERATION(set_rounding, "rounding") {
    fesetround((int)op->immediate);
    return op + 1;
}

// `f` is the suffix of libm's functions for the type.
#define ARITHMETIC(T, C, f)                                                                        \
    LANEWISE(T, add, "add", "ttt", a + b)                                                          \
    LANEWISE(T, sub, "sub", "ttt", a - b)                                                          \
    LANEWISE(T, mul, "mul", "ttt", (a * b))                                                        \
    LANEWISE(T, div, "div", "ttt", a / b)                                                          \
    LANEWISE(T, fma, "fma", "tttt", fma##f(a, b, c))                                               \
    LANEWISE(T, mad, "mad", "tttt", fma##f(a, b, c))                                               \
    LANEWISE(T, neg, "neg", "tt", -a)                                                              \
    LANEWISE(T, abs, "abs", "tt", fabs##f(a))                                                      \
    LANEWISE(T, copysign, "copysign", "ttt", copysign##f(b, a))                                    \
    LANEWISE(T, min, "min", "ttt", C##_min(a, b))                                                  \
    LANEWISE(T, max, "max", "ttt", C##_max(a, b))                                                  \
    LANEWISE(T, rcp, "rcp", "tt", 1 / a)                                                           \
    LANEWISE(T, sqrt, "sqrt", "tt", sqrt##f(a))                                                    \
    LANEWISE(T, rsqrt, "rsqrt", "tt", 1 / sqrt((double)a))                                         \
    LANEWISE(T, saturate, "saturate", NULL, a > 1 ? 1 : a > 0 ? a : 0)                             \
    ORDERED_COMPARISONS(T)                                                                         \
    COMPARISON(T, equ, !((a < b) | (a > b)))                                                       \
    COMPARISON(T, neu, a != b)                                                                     \
    COMPARISON(T, ltu, !(a >= b))                                                                  \
    COMPARISON(T, leu, !(a > b))                                                                   \
    COMPARISON(T, gtu, !(a <= b))                                                                  \
    COMPARISON(T, geu, !(a < b))                                                                   \
    COMPARISON(T, num, !isunordered(a, b))                                                         \
    COMPARISON(T, nan, isunordered(a, b))                                                          \
    LANEWISE_MIXED(finite_##T, "testp.finite." #T, "pt", pred, T, T, T, isfinite(a))               \
    LANEWISE_MIXED(infinite_##T, "testp.infinite." #T, "pt", pred, T, T, T, isinf(a))              \
    LANEWISE_MIXED(number_##T, "testp.number." #T, "pt", pred, T, T, T, !isnan(a))                 \
    LANEWISE_MIXED(no_number_##T, "testp.notanumber." #T, "pt", pred, T, T, T, isnan(a))
ARITHMETIC(f32, float, f)
ARITHMETIC(f64, double, )

LANEWISE(f32, min_nan, "min.NaN", "ttt", isunordered(a, b) ? NAN : float_min(a, b))
LANEWISE(f32, max_nan, "max.NaN", "ttt", isunordered(a, b) ? NAN : float_max(a, b))
LANEWISE(f32, same, "same", NULL, a)
LANEWISE(f32, relu, "relu", NULL, a <= 0 ? 0 : a)
LANEWISE(f32, ex2, "ex2", "tt", exp2f(a))
LANEWISE(f32, lg2, "lg2", "tt", log2f(a))
LANEWISE(f32, sin, "sin", "tt", sinf(a))
LANEWISE(f32, cos, "cos", "tt", cosf(a))
LANEWISE(f32, tanh, "tanh", "tt", tanhf(a))

// The product of two halves is exact in a float. An inexact sum is made odd, so that rounding it
// to a half gives what a single rounding would.
static inline float fused_for_half(float a, float b, float c) {
    float product = a * b, sum = product + c, part = sum - product;
    float error = (product - (sum - part)) + (c - part);
    uint32_t bits = bits_of(sum), towards_zero = (bits ^ bits_of(error)) >> 31;
    return ((error < 0) | (error > 0)) ? float_of((bits - towards_zero) | 1) : sum;
}

// The same operation serves one half and a pair, since a lone half's upper bits mean nothing.
// A float has so many more digits that the other operations can round twice.
#define ON_HALVES(H, function, name, operands, expression)                                         \
    static inline u32 function##_one_##H(u32 first, u32 second, u32 third) {                       \
        __attribute__((unused)) float a = H##_value(first), b = H##_value(second),                 \
                                      c = H##_value(third);                                        \
        return H##_nearest(expression);                                                            \
    }                                                                                              \
    LANEWISE_MIXED(function##_##H, name "." #H, operands, u32, u32, u32, u32,                      \
                   function##_one_##H(a, b, c) | function##_one_##H(a >> 16, b >> 16, c >> 16)     \
                                                     << 16)

#define HALF_ARITHMETIC(H)                                                                         \
    ON_HALVES(H, add, "add", "ttt", a + b)                                                         \
    ON_HALVES(H, sub, "sub", "ttt", a - b)                                                         \
    ON_HALVES(H, mul, "mul", "ttt", (a * b))                                                       \
    ON_HALVES(H, fma, "fma", "tttt", fused_for_half(a, b, c))                                      \
    ON_HALVES(H, neg, "neg", "tt", -a)                                                             \
    ON_HALVES(H, abs, "abs", "tt", fabsf(a))                                                       \
    ON_HALVES(H, min, "min", "ttt", float_min(a, b))                                               \
    ON_HALVES(H, max, "max", "ttt", float_max(a, b))                                               \
    ON_HALVES(H, ex2, "ex2", "tt", exp2f(a))                                                       \
    ON_HALVES(H, tanh, "tanh", "tt", tanhf(a))
HALF_ARITHMETIC(f16)
HALF_ARITHMETIC(bf16)
