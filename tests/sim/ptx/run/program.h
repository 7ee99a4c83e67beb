// A translated kernel: what lower/ makes and run/ carries out.
//
// A register holds a value for each lane, of 32 bits or of 64. A narrower value lies in the low
// bits, and the rest mean nothing. A predicate is all ones or zero. Constants and special registers
// are registers too, filled before the kernel starts, so an operation has one kind of operand.
#pragma once

#include "tests/sim/ptx/ptx.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    LANES = 32,
    MAX_OPERANDS = 14, // of mma
    MAX_ACCESS = 32,   // the bytes of one lane's widest load or store
};

// Returns the operation to run next, or NULL when the warp cannot go on.
struct warp;
struct op;
typedef const struct op *(*handler)(struct warp *warp, const struct op *op);

struct op {
    handler run;
    int64_t immediate; // an address's offset, a branch's distance, or a mode
    uint8_t outputs, operands;
    bool flush_to_zero, in_shared_memory;
    bool is_pure, is_jump;
    // Outputs first. Numbers of registers while lowering, and then their offsets in a warp.
    uint32_t registers[MAX_OPERANDS];
};

// What fills a register before the kernel starts. `value` is a constant, an axis or an offset.
struct preset {
    enum preset_kind {
        PRESET_CONSTANT,
        PRESET_THREAD_INDEX,
        PRESET_BLOCK_SIZE,
        PRESET_BLOCK_INDEX,
        PRESET_GRID_SIZE,
        PRESET_LANE,
        PRESET_WARP,
        PRESET_LANE_MASK, // of the lanes below (1), at (2) and above (4) the thread's own
        PRESET_ARGUMENT,  // the bytes at that offset
        PRESET_ARGUMENTS_ADDRESS,
        PRESET_LOCAL_ADDRESS,
        PRESET_SHARED_ADDRESS,
        PRESET_DYNAMIC_SHARED_OFFSET,
        PRESET_DYNAMIC_SHARED_SIZE,
    } kind;
    bool wide;
    uint64_t value;
    uint32_t target;
};

struct ptx_kernel {
    struct op *ops;
    struct preset *presets; // those of PRESET_BLOCK_INDEX first
    size_t op_count, preset_count;
    size_t prologue_count; // the first operations, which run once for a launch
    size_t register_bytes; // of a warp
    size_t local_bytes;    // of a thread
    size_t static_shared_bytes;
};

// An operation, by a name such as "mul.lo.i32", where "i" stands for any kind of integer.
// One that is a whole PTX instruction lists its operands, the output first: `t` has the
// instruction's type, `w` is twice as wide, `u` has 32 bits and `p` is a predicate.
struct operation {
    const char *name, *operands;
    handler run;
    bool is_pure; // each lane's one result follows from its inputs alone
};

// NULL if there is none.
const struct operation *operation_named(const char *name);

// The modes in the immediate of "mma".
enum matrix_element {
    ELEMENT_F16,
    ELEMENT_BF16,
    ELEMENT_TF32,
    ELEMENT_S8,
    ELEMENT_U8,
};
#define MATRIX_MODE(a, b, steps) ((a) | (b) << 4 | (steps) << 8)
