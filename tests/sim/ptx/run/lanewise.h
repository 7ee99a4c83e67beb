// Operations in which each lane computes one result from its own operands.
#pragma once

#include "tests/sim/ptx/run/numbers.h"
#include "tests/sim/ptx/run/warp.h"

// For each type: its C type, and how a value is taken from a lane and put into one.
// `kept` is the bits that a subnormal f32 keeps.
#define LANE_TYPE(T, C, bits, taken, put)                                                          \
    typedef C T;                                                                                   \
    typedef uint##bits##_t lane_##T;                                                               \
    static inline T take_##T(struct warp *warp, const struct op *op, unsigned operand, unsigned i, \
                             uint32_t kept) {                                                      \
        lane_##T lane = lanes##bits(warp, op, operand)[i];                                         \
        return taken;                                                                              \
    }                                                                                              \
    static inline lane_##T put_##T(T value, uint32_t kept) {                                       \
        return put;                                                                                \
    }                                                                                              \
    static inline void store_##T(struct warp *warp, const struct op *op, const lane_##T *values) { \
        store##bits(warp, op, 0, values);                                                          \
    }

static inline uint32_t flushed(uint32_t bits, uint32_t kept) {
    return bits & FLOAT_EXPONENT ? bits : bits & kept;
}

#define INTEGER_TYPE(T, C, bits) LANE_TYPE(T, C, bits, (T)lane, (lane_##T)value)
INTEGER_TYPE(u8, uint8_t, 32)
INTEGER_TYPE(s8, int8_t, 32)
INTEGER_TYPE(u16, uint16_t, 32)
INTEGER_TYPE(s16, int16_t, 32)
INTEGER_TYPE(u32, uint32_t, 32)
INTEGER_TYPE(s32, int32_t, 32)
INTEGER_TYPE(u64, uint64_t, 64)
INTEGER_TYPE(s64, int64_t, 64)
LANE_TYPE(pred, uint32_t, 32, lane, value ? UINT32_MAX : 0)
LANE_TYPE(f32, float, 32, float_of(flushed(lane, kept)), flushed(bits_of(value), kept))
LANE_TYPE(f64, double, 64, double_of(lane), bits_of_double(value))

// The expression gives a result of type R from the operands a, b, c and d, as far as there are any.
#define LANEWISE_MIXED(function, name, operands, R, A, B, C, expression)                           \
    INSTRUCTION(function, name, operands, true) {                                                  \
        uint32_t kept = op->flush_to_zero ? FLOAT_SIGN : UINT32_MAX;                               \
        lane_##R results[LANES];                                                                   \
        EACH_LANE (i) {                                                                            \
            __attribute__((unused)) A a = take_##A(warp, op, 1, i, kept);                          \
            __attribute__((unused)) B b = take_##B(warp, op, 2, i, kept);                          \
            __attribute__((unused)) C c = take_##C(warp, op, 3, i, kept);                          \
            __attribute__((unused)) u32 d = take_u32(warp, op, 4, i, kept);                        \
            results[i] = put_##R((R)(expression), kept);                                           \
        }                                                                                          \
        store_##R(warp, op, results);                                                              \
        return op + 1;                                                                             \
    }

// The same for one type, whose name ends the operation's.
#define LANEWISE(T, function, name, operands, expression)                                          \
    LANEWISE_MIXED(function##_##T, name "." #T, operands, T, T, T, T, expression)

#define COMPARISON(T, name, expression)                                                            \
    LANEWISE_MIXED(name##_##T, "is." #name "." #T, NULL, pred, T, T, T, expression)

#define ORDERED_COMPARISONS(T)                                                                     \
    COMPARISON(T, eq, a == b)                                                                      \
    COMPARISON(T, ne, (a < b) | (a > b))                                                           \
    COMPARISON(T, lt, a < b)                                                                       \
    COMPARISON(T, le, a <= b)                                                                      \
    COMPARISON(T, gt, a > b)                                                                       \
    COMPARISON(T, ge, a >= b)
