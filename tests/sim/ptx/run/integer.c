// Integer arithmetic, logic and bit fields.
#include "tests/sim/ptx/run/lanewise.h"

__extension__ typedef unsigned __int128 u128;
__extension__ typedef __int128 s128;

// The low bits of these do not depend on the sign, or on an operand's higher bits.
#define ANY_SIGN(T, bits, function, name, operands, expression)                                    \
    LANEWISE_MIXED(function##_i##bits, name ".i" #bits, operands, T, T, T, T, expression)
#define WRAPPING(T, bits)                                                                          \
    ANY_SIGN(T, bits, add, "add", "ttt", a + b)                                                    \
    ANY_SIGN(T, bits, sub, "sub", "ttt", a - b)                                                    \
    ANY_SIGN(T, bits, neg, "neg", "tt", -a)                                                        \
    ANY_SIGN(T, bits, mul, "mul.lo", "ttt", (a * b))                                               \
    ANY_SIGN(T, bits, mad, "mad.lo", "tttt", (a * b + c))                                          \
    ANY_SIGN(T, bits, and, "and", "ttt", (a & b))                                                  \
    ANY_SIGN(T, bits, or, "or", "ttt", a | b)                                                      \
    ANY_SIGN(T, bits, xor, "xor", "ttt", a ^ b)                                                    \
    ANY_SIGN(T, bits, not, "not", "tt", ~a)                                                        \
    LANEWISE_MIXED(shl_i##bits, "shl.i" #bits, "ttu", T, T, u32, u32, b < (bits) ? a << b : 0)
WRAPPING(u32, 16)
WRAPPING(u32, 32)
WRAPPING(u64, 64)

LANEWISE_MIXED(and_pred, "and.pred", "ttt", u32, u32, u32, u32, (a & b))
LANEWISE_MIXED(or_pred, "or.pred", "ttt", u32, u32, u32, u32, a | b)
LANEWISE_MIXED(xor_pred, "xor.pred", "ttt", u32, u32, u32, u32, a ^ b)
LANEWISE_MIXED(not_pred, "not.pred", "tt", u32, u32, u32, u32, ~a)

LANEWISE_MIXED(move32, "move.32", NULL, u32, u32, u32, u32, a)
LANEWISE_MIXED(move64, "move.64", NULL, u64, u64, u64, u64, a)
LANEWISE_MIXED(select32, "select.32", NULL, u32, u32, u32, u32, (a & c) | (b & ~c))
LANEWISE_MIXED(select64, "select.64", NULL, u64, u64, u64, s32, (a & (u64)c) | (b & ~(u64)c))
LANEWISE_MIXED(pack8, "pack.8", NULL, u32, u8, u32, u32, a | b << 8)
LANEWISE_MIXED(pack16, "pack.16", NULL, u32, u16, u32, u32, a | b << 16)
LANEWISE_MIXED(pack32, "pack.32", NULL, u64, u32, u32, u32, a | (u64)b << 32)

// Dividing by zero gives an unspecified value and no trap. Doubles divide 32-bit numbers exactly,
// and unlike integers a processor divides many at once.
#define QUOTIENT(T, U)                                                                             \
    static inline T quotient_##T(T a, T b) {                                                       \
        bool negates = (T)-1 < 1 && b == (T)-1;                                                    \
        T divisor = b == 0 || negates ? 1 : b;                                                     \
        T quotient = sizeof a == 8 ? (T)(a / divisor) : (T)((double)a / (double)divisor);          \
        return b == 0 ? (T)-1 : negates ? (T)(0 - (U)a) : quotient;                                \
    }

// W is twice as wide as T, and U is T without a sign.
#define BY_SIGN(T, U, W, bits)                                                                     \
    QUOTIENT(T, U)                                                                                 \
    ORDERED_COMPARISONS(T)                                                                         \
    LANEWISE(T, min, "min", "ttt", a < b ? a : b)                                                  \
    LANEWISE(T, max, "max", "ttt", a > b ? a : b)                                                  \
    LANEWISE(T, div, "div", "ttt", quotient_##T(a, b))                                             \
    LANEWISE(T, rem, "rem", "ttt", (U)a - 1U * (U)quotient_##T(a, b) * (U)b)                       \
    LANEWISE(T, mul_hi, "mul.hi", "ttt", ((W)a * b) >> (bits))                                     \
    LANEWISE(T, mad_hi, "mad.hi", "tttt", (U)(((W)a * b) >> (bits)) + (U)c)                        \
    LANEWISE_MIXED(shr_##T, "shr." #T, "ttu", T, T, u32, u32,                                      \
                   b < (bits) ? a >> b : a >> ((bits)-1) >> 1)
BY_SIGN(u16, u16, u32, 16)
BY_SIGN(s16, u16, s32, 16)
BY_SIGN(u32, u32, u64, 32)
BY_SIGN(s32, u32, s64, 32)
BY_SIGN(u64, u64, u128, 64)
BY_SIGN(s64, u64, s128, 64)

LANEWISE(s16, abs, "abs", "tt", a < 0 ? -a : a)
LANEWISE(s32, abs, "abs", "tt", a < 0 ? -(u32)a : (u32)a)
LANEWISE(s64, abs, "abs", "tt", a < 0 ? -(u64)a : (u64)a)

#define WIDENING(T, W, U)                                                                          \
    LANEWISE_MIXED(mul_wide_##T, "mul.wide." #T, "wtt", W, T, T, T, ((W)a * b))                    \
    LANEWISE_MIXED(mad_wide_##T, "mad.wide." #T, "wttw", U, T, T, U, (U)((W)a * b) + c)
WIDENING(u16, u32, u32)
WIDENING(s16, s32, u32)
WIDENING(u32, u64, u64)
WIDENING(s32, s64, u64)

// The outputs are the result and the carry, which a subtraction takes for a borrow.
#define WITH_CARRY(bits, function, name, builtin)                                                  \
    OPERATION(function##bits, name "." #bits) {                                                    \
        u##bits results[LANES], partial;                                                           \
        u32 carries[LANES];                                                                        \
        EACH_LANE (i) {                                                                            \
            carries[i] =                                                                           \
                builtin(lanes##bits(warp, op, 2)[i], lanes##bits(warp, op, 3)[i], &partial);       \
            carries[i] |= builtin(partial, lanes32(warp, op, 4)[i], &results[i]);                  \
        }                                                                                          \
        store##bits(warp, op, 0, results);                                                         \
        store32(warp, op, 1, carries);                                                             \
        return op + 1;                                                                             \
    }
WITH_CARRY(32, add_carry, "carry.add", __builtin_add_overflow)
WITH_CARRY(64, add_carry, "carry.add", __builtin_add_overflow)
WITH_CARRY(32, sub_carry, "carry.sub", __builtin_sub_overflow)
WITH_CARRY(64, sub_carry, "carry.sub", __builtin_sub_overflow)

static inline u64 reversed(u64 value) {
    value = __builtin_bswap64(value);
    value = (value & 0x0f0f0f0f0f0f0f0f) << 4 | (value >> 4 & 0x0f0f0f0f0f0f0f0f);
    value = (value & 0x3333333333333333) << 2 | (value >> 2 & 0x3333333333333333);
    return (value & 0x5555555555555555) << 1 | (value >> 1 & 0x5555555555555555);
}

// The place of the highest set bit, or -1.
static inline s32 highest(u64 value) {
    return value ? 63 - __builtin_clzll(value) : -1;
}

#define BIT_FIELDS(U, S, bits)                                                                     \
    static inline U low_bits_##U(u32 count) {                                                      \
        return count < (bits) ? ((U)1 << count) - 1 : (U)-1;                                       \
    }                                                                                              \
    static inline U field_##U(U value, u32 place, u32 length) {                                    \
        return place < (bits) ? value >> place & low_bits_##U(length) : 0;                         \
    }                                                                                              \
    static inline U field_##S(S value, u32 place, u32 length) {                                    \
        u32 top = place + length - 1 < (bits) ? place + length - 1 : (bits)-1;                     \
        U sign = length ? -((U)value >> top & 1) : 0;                                              \
        return field_##U((U)value ^ sign, place, length) ^ sign;                                   \
    }                                                                                              \
    static inline U insert_##U(U field, U into, u32 place, u32 length) {                           \
        U mask = low_bits_##U(length);                                                             \
        return place < (bits) ? (into & ~(mask << place)) | (field & mask) << place : into;        \
    }                                                                                              \
    LANEWISE_MIXED(bfe_##U, "bfe." #U, "ttuu", U, U, u8, u8, field_##U(a, b, c))                   \
    LANEWISE_MIXED(bfe_##S, "bfe." #S, "ttuu", U, S, u8, u8, field_##S(a, b, c))                   \
    LANEWISE_MIXED(bfi_##U, "bfi." #U, "tttuu", U, U, U, u8, insert_##U(a, b, c, d & 0xff))        \
    LANEWISE(U, brev, "brev", "tt", reversed(a) >> (64 - (bits)))                                  \
    LANEWISE_MIXED(popc_##U, "popc." #U, "ut", u32, U, U, U, __builtin_popcountll(a))              \
    LANEWISE_MIXED(clz_##U, "clz." #U, "ut", u32, U, U, U, (bits)-1 - highest(a))                  \
    LANEWISE_MIXED(bfind_##U, "bfind." #U, "ut", u32, U, U, U, highest(a))                         \
    LANEWISE_MIXED(bfind_##S, "bfind." #S, "ut", u32, S, S, S, highest((U)(a < 0 ? ~a : a)))       \
    LANEWISE_MIXED(bfind_shift_##U, "bfind.shiftamt." #U, "ut", u32, U, U, U,                      \
                   a ? (bits)-1 - highest(a) : -1)
BIT_FIELDS(u32, s32, 32)
BIT_FIELDS(u64, s64, 64)

#define FUNNEL(a, b) ((u64)(b) << 32 | (a))
LANEWISE(u32, shf_left_wrap, "shf.l.wrap", "tttu", FUNNEL(a, b) << (c & 31) >> 32)
LANEWISE(u32, shf_left_clamp, "shf.l.clamp", "tttu", FUNNEL(a, b) << (c < 32 ? c : 32) >> 32)
LANEWISE(u32, shf_right_wrap, "shf.r.wrap", "tttu", FUNNEL(a, b) >> (c & 31))
LANEWISE(u32, shf_right_clamp, "shf.r.clamp", "tttu", FUNNEL(a, b) >> (c < 32 ? c : 32))

static inline u32 permuted_byte(u32 a, u32 b, u32 selector) {
    u32 byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 0xff;
    return selector & 8 ? (byte >> 7) * 0xff : byte;
}
LANEWISE(u32, prmt, "prmt", "tttt",
         permuted_byte(a, b, c) | permuted_byte(a, b, c >> 4) << 8 |
             permuted_byte(a, b, c >> 8) << 16 | permuted_byte(a, b, c >> 12) << 24)

// What two neighbouring rows of a truth table give for each bit of c.
static inline u32 table_rows(u32 table, u32 c) {
    return (~c & -(table & 1)) | (c & -(table >> 1 & 1));
}
LANEWISE(u32, lop3, "lop3", "ttttu",
         (~a & ~b & table_rows(d, c)) | (~a & b & table_rows(d >> 2, c)) |
             (a & ~b & table_rows(d >> 4, c)) | (a & b & table_rows(d >> 6, c)))

// Shifting up and down again extends a byte by the sign of its word's type.
#define BYTE(T, word, place) (s32)((T)((u32)(word) << (24 - (place))) >> 24)
#define BYTE_PRODUCT(A, B, place) (u32)(BYTE(A, a, place) * BYTE(B, b, place))
#define DOT_PRODUCT(A, B)                                                                          \
    LANEWISE_MIXED(dp4a_##A##_##B, "dp4a." #A "." #B, "tttt", u32, A, B, u32,                      \
                   c + BYTE_PRODUCT(A, B, 0) + BYTE_PRODUCT(A, B, 8) + BYTE_PRODUCT(A, B, 16) +    \
                       BYTE_PRODUCT(A, B, 24))
DOT_PRODUCT(s32, s32)
DOT_PRODUCT(s32, u32)
DOT_PRODUCT(u32, s32)
DOT_PRODUCT(u32, u32)
