// The steps that a cvt instruction is made of. Each is named for its result, and then its source.
#include "tests/sim/ptx/run/lanewise.h"

#include <math.h>

#define CONVERSION(To, From, expression)                                                           \
    LANEWISE_MIXED(To##_from_##From, "to." #To "." #From, NULL, To, From, From, From, expression)

CONVERSION(u32, u8, a)
CONVERSION(u32, s8, a)
CONVERSION(u32, u16, a)
CONVERSION(u32, s16, a)
CONVERSION(u32, u64, a)
CONVERSION(u64, u32, a)
CONVERSION(u64, s32, a)
CONVERSION(f32, f64, a)
CONVERSION(f64, f32, a)

// A value beyond the integer's range gives its nearest end, and a NaN gives zero, or the top bit
// where 64 bits are involved.
#define WITH_INTEGER(F, T, least, most, of_nan)                                                    \
    CONVERSION(F, T, a)                                                                            \
    CONVERSION(T, F,                                                                               \
               a >= (F)(most)   ? (most)                                                           \
               : a > (F)(least) ? (T)a                                                             \
               : isnan(a)       ? (T)(of_nan)                                                      \
                                : (least))

#define WITH_INTEGERS(F, f, of_nan)                                                                \
    WITH_INTEGER(F, u32, 0, UINT32_MAX, of_nan)                                                    \
    WITH_INTEGER(F, s32, INT32_MIN, INT32_MAX, of_nan)                                             \
    WITH_INTEGER(F, u64, 0, UINT64_MAX, 1ULL << 63)                                                \
    WITH_INTEGER(F, s64, INT64_MIN, INT64_MAX, 1ULL << 63)                                         \
    LANEWISE(F, nearest, "whole.rni", NULL, nearbyint##f(a))                                       \
    LANEWISE(F, truncated, "whole.rzi", NULL, trunc##f(a))                                         \
    LANEWISE(F, floor, "whole.rmi", NULL, floor##f(a))                                             \
    LANEWISE(F, ceiling, "whole.rpi", NULL, ceil##f(a))
WITH_INTEGERS(f32, f, 0)
WITH_INTEGERS(f64, , 1U << 31)

// Rounds, in the current direction, to a format with that many digits and that largest exponent.
// The result is a float that converts to the format exactly.
static float rounded_to_format(double value, int digits, int top_exponent) {
    if (!isfinite(value) || value == 0)
        return (float)value;
    int exponent = ilogb(value) > 1 - top_exponent ? ilogb(value) : 1 - top_exponent;
    int step = exponent + 1 - digits;
    double rounded = ldexp(rint(ldexp(value, -step)), step);
    double largest = ldexp(2 - ldexp(1, 1 - digits), top_exponent);
    if (fabs(rounded) <= largest)
        return (float)rounded;
    bool rounds_away = rint(copysign(0.75, value)) != 0;
    return (float)copysign(rounds_away ? INFINITY : largest, value);
}

#define WITH_HALF(H, digits, top_exponent)                                                         \
    LANEWISE_MIXED(f32_from_##H, "to.f32." #H, NULL, f32, u32, u32, u32, H##_value(a))             \
    LANEWISE_MIXED(H##_from_f32, "to." #H ".f32", NULL, u32, f32, f32, f32, H##_nearest(a))        \
    LANEWISE_MIXED(H##_from_f64, "to." #H ".f64", NULL, u32, f64, f64, f64,                        \
                   H##_nearest(rounded_to_format(a, digits, top_exponent)))
WITH_HALF(f16, 11, 15)
WITH_HALF(bf16, 8, 127)

#define TO_TF32(rounding, rounded)                                                                 \
    LANEWISE_MIXED(tf32_##rounding, "to.tf32." #rounding, NULL, u32, u32, u32, u32,                \
                   (a & ~FLOAT_SIGN) > FLOAT_EXPONENT ? 0x7fffe000 : (rounded) << 13)
TO_TF32(rn, shift_rounding(a, 13))
TO_TF32(rna, (a + 0x1000) >> 13)
TO_TF32(rz, a >> 13)
