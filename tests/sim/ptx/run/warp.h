// The state of a running block and of its warps, and how an operation is defined.
#pragma once

#include "tests/sim/ptx/run/program.h"

#include <string.h>

enum {
    BARRIERS = 16
};

// Lanes that a branch has parted from the running ones.
struct group {
    const struct op *at;
    uint32_t lanes;
    uint32_t awaited; // the lanes that it needs for a warp-wide instruction; none if it may run
};

struct warp {
    // All ones for the lanes that run.
    _Alignas(64) uint32_t mask32[LANES];
    uint64_t mask64[LANES];
    // Where the other lanes' accesses go, which spares the loops a branch.
    char unused_access[MAX_ACCESS];

    struct block *block;
    uint32_t active, alive;
    uint32_t threads;         // the lanes that it starts with
    const struct op *resume;  // where the active lanes go on
    const struct op *nearest; // the first place where another group could run
    unsigned patience;        // backward jumps until the other warps get a turn
    struct barrier *barrier;  // that it waits at
    unsigned barrier_votes, barrier_voters;
    unsigned group_count;
    struct group groups[LANES];

    _Alignas(64) char registers[];
};

struct barrier {
    unsigned expected; // warps; zero for all that live
    unsigned arrived, votes, voters;
};

struct block {
    struct warp *warps[LANES];
    unsigned warp_count, live_warps;
    struct barrier barriers[BARRIERS];
    uint32_t busy_barriers; // as bits
    char *shared, *local;
    size_t shared_bytes, local_bytes;
    enum ptx_outcome outcome;
};

// Runs straight code for every thread.
void block_run_prologue(struct block *block, const struct op *first, const struct op *end);

// Runs all of the block's threads from that operation until they have ended, or one has failed.
void block_run(struct block *block, const struct op *first);

static inline const struct op *warp_fail(struct warp *warp, enum ptx_outcome outcome) {
    warp->block->outcome = outcome;
    return NULL;
}

#define EACH_LANE(lane) for (unsigned lane = 0; lane < LANES; lane++) // NOLINT: it declares `lane`
#define EACH_LANE_OF(lane, lanes)                                                                  \
    EACH_LANE (lane)                                                                               \
        if ((lanes) >> (lane)&1)

static inline uint32_t *lanes32(struct warp *warp, const struct op *op, unsigned operand) {
    return __builtin_assume_aligned(warp->registers + op->registers[operand], 64);
}

static inline uint64_t *lanes64(struct warp *warp, const struct op *op, unsigned operand) {
    return __builtin_assume_aligned(warp->registers + op->registers[operand], 64);
}

// Results are made in full before they are stored, since an output may be an input too.
#define DEFINE_STORE(bits)                                                                         \
    static inline void blend##bits(uint##bits##_t *restrict to,                                    \
                                   const uint##bits##_t *restrict from,                            \
                                   const uint##bits##_t *restrict mask) {                          \
        EACH_LANE (i)                                                                              \
            to[i] = (from[i] & mask[i]) | (to[i] & ~mask[i]);                                      \
    }                                                                                              \
    static inline void store##bits(struct warp *warp, const struct op *op, unsigned operand,       \
                                   const uint##bits##_t *values) {                                 \
        blend##bits(lanes##bits(warp, op, operand), values, warp->mask##bits);                     \
    }
DEFINE_STORE(32)
DEFINE_STORE(64)

// The active lanes whose predicate is true, as bits.
static inline uint32_t lanes_where(const struct warp *warp, const uint32_t *predicate) {
    uint32_t lanes = 0;
    EACH_LANE (i)
        lanes |= predicate[i] & 1U << i;
    return lanes & warp->active;
}

// Opens a handler, and lists it for operation_named().
#define INSTRUCTION(function, name, operands, is_pure)                                             \
    static const struct op *function(struct warp *warp, const struct op *op);                      \
    static const struct operation function##_operation = {name, operands, function, is_pure};      \
    __attribute__((used,                                                                           \
                   section("ptx_operations"))) static const struct operation *function##_row =     \
        &function##_operation;                                                                     \
    static const struct op *function(struct warp *warp, const struct op *op)
#define OPERATION(function, name) INSTRUCTION(function, name, NULL, false)
