// Loads, stores, atomic operations and asynchronous copies.
#include "tests/sim/ptx/run/access.h"
#include "tests/sim/ptx/run/lanewise.h"

// A vector has an output for each element.
#define LOAD(T)                                                                                    \
    OPERATION(load_##T, "load." #T) {                                                              \
        uint64_t addresses[LANES];                                                                 \
        if (!resolve_active(warp, op, op->outputs * sizeof(T), addresses))                         \
            return NULL;                                                                           \
        for (unsigned element = 0; element < op->outputs; element++) {                             \
            lane_##T values[LANES];                                                                \
            EACH_LANE (i)                                                                          \
                values[i] = (lane_##T)((const T *)addresses[i])[element];                          \
            if (sizeof(T) == 8)                                                                    \
                store64(warp, op, element, (const void *)values);                                  \
            else                                                                                   \
                store32(warp, op, element, (const void *)values);                                  \
        }                                                                                          \
        return op + 1;                                                                             \
    }
LOAD(u8)
LOAD(s8)
LOAD(u16)
LOAD(s16)
LOAD(u32)
LOAD(u64)

// The elements follow the address.
#define STORE(T)                                                                                   \
    OPERATION(store_to_##T, "store." #T) {                                                         \
        uint64_t addresses[LANES];                                                                 \
        unsigned count = op->operands - 1U;                                                        \
        if (!resolve_active(warp, op, count * sizeof(T), addresses))                               \
            return NULL;                                                                           \
        for (unsigned element = 0; element < count; element++) {                                   \
            const lane_##T *values = (const void *)lanes32(warp, op, 1 + element);                 \
            EACH_LANE (i)                                                                          \
                ((T *)addresses[i])[element] = (T)values[i];                                       \
        }                                                                                          \
        return op + 1;                                                                             \
    }
STORE(u8)
STORE(u16)
STORE(u32)
STORE(u64)

// Other streams and processes may work on the same memory, so these are atomic on the host too.
// The expression gives the new bits from `old` and the operands b and c.
#define ATOMIC(function, name, T, bits, expression)                                                \
    OPERATION(atomic_##function, "atomic." name) {                                                 \
        uint64_t addresses[LANES];                                                                 \
        uint##bits##_t results[LANES] = {0};                                                       \
        if (!resolve_active(warp, op, sizeof(T), addresses))                                       \
            return NULL;                                                                           \
        EACH_LANE_OF (i, warp->active) {                                                           \
            __attribute__((unused)) T b = (T)lanes##bits(warp, op, 2)[i],                          \
                                      c = (T)lanes##bits(warp, op, 3)[i];                          \
            T old = __atomic_load_n((T *)addresses[i], __ATOMIC_RELAXED);                          \
            while (!__atomic_compare_exchange_n((T *)addresses[i], &old, (T)(expression), false,   \
                                                __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))               \
                continue;                                                                          \
            results[i] = (uint##bits##_t)old;                                                      \
        }                                                                                          \
        store##bits(warp, op, 0, results);                                                         \
        return op + 1;                                                                             \
    }

#define INTEGER_ATOMICS(U, S, bits)                                                                \
    ATOMIC(add_##U, "add.i" #bits, U, bits, old + b)                                               \
    ATOMIC(and_##U, "and.i" #bits, U, bits, (old & b))                                             \
    ATOMIC(or_##U, "or.i" #bits, U, bits, old | b)                                                 \
    ATOMIC(xor_##U, "xor.i" #bits, U, bits, old ^ b)                                               \
    ATOMIC(exch_##U, "exch.i" #bits, U, bits, b)                                                   \
    ATOMIC(cas_##U, "cas.i" #bits, U, bits, old == b ? c : old)                                    \
    ATOMIC(min_##U, "min." #U, U, bits, old < b ? old : b)                                         \
    ATOMIC(max_##U, "max." #U, U, bits, old > b ? old : b)                                         \
    ATOMIC(min_##S, "min." #S, S, bits, old < b ? old : b)                                         \
    ATOMIC(max_##S, "max." #S, S, bits, old > b ? old : b)
INTEGER_ATOMICS(u32, s32, 32)
INTEGER_ATOMICS(u64, s64, 64)
ATOMIC(cas_u16, "cas.i16", u16, 32, old == b ? c : old)
ATOMIC(inc, "inc.u32", u32, 32, old >= b ? 0 : old + 1)
ATOMIC(dec, "dec.u32", u32, 32, old == 0 || old > b ? b : old - 1)
ATOMIC(add_f32, "add.f32", u32, 32, bits_of(float_of(old) + float_of(b)))
ATOMIC(add_f64, "add.f64", u64, 64, bits_of_double(double_of(old) + double_of(b)))

#define HALF_SUM(H, shift)                                                                         \
    (H##_nearest(H##_value(old >> (shift)) + H##_value(b >> (shift))) << (shift))
ATOMIC(add_f16, "add.f16", u16, 32, HALF_SUM(f16, 0))
ATOMIC(add_bf16, "add.bf16", u16, 32, HALF_SUM(bf16, 0))
ATOMIC(add_f16x2, "add.f16x2", u32, 32, HALF_SUM(f16, 0) | HALF_SUM(f16, 16))
ATOMIC(add_bf16x2, "add.bf16x2", u32, 32, HALF_SUM(bf16, 0) | HALF_SUM(bf16, 16))

OPERATION(fence, "fence") {
    __sync_synchronize();
    return op + 1;
}

// cp.async, which is done at once. Its operands are the place in shared memory, the source, and the
// bytes that each lane reads. Zeros fill the rest of the immediate's size.
OPERATION(copy_to_shared, "copy") {
    uint64_t to[LANES], from[LANES], reading[LANES];
    const uint32_t *sizes = lanes32(warp, op, 2);
    size_t size = (size_t)op->immediate;
    EACH_LANE (i)
        reading[i] = sizes[i] ? warp->mask64[i] : 0;
    if (!resolve(warp, op, 0, true, 0, warp->mask64, size, to) ||
        !resolve(warp, op, 1, false, 0, reading, size, from))
        return NULL;
    EACH_LANE_OF (i, warp->active) {
        if (size == 16 && sizes[i] == 16) {
            memcpy((void *)to[i], (const void *)from[i], 16);
        } else {
            memset((void *)to[i], 0, size);
            memcpy((void *)to[i], (const void *)from[i], sizes[i] < size ? sizes[i] : size);
        }
    }
    return op + 1;
}

static inline bool is_shared(const struct warp *warp, uint64_t address) {
    return address - (uintptr_t)warp->block->shared < warp->block->shared_bytes;
}

static inline bool is_local(const struct warp *warp, uint64_t address) {
    return address - (uintptr_t)warp->block->local < warp->block->local_bytes;
}

#define SPACE_TEST(space, expression)                                                              \
    LANEWISE_MIXED(in_##space, "in." #space, NULL, pred, u64, u32, u32, expression)
SPACE_TEST(shared, is_shared(warp, a))
SPACE_TEST(local, is_local(warp, a))
SPACE_TEST(global, !is_shared(warp, a) && !is_local(warp, a))
