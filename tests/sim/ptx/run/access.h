// Where the lanes of a load or store point.
#pragma once

#include "tests/sim/ptx/run/warp.h"

// Gives each of the lanes in `mask` the host's address for `size` bytes at its operand plus the
// offset, and the other lanes a harmless one. False if the block has failed.
static inline __attribute__((always_inline)) bool
resolve(struct warp *warp, const struct op *op, unsigned operand, bool in_shared_memory,
        int64_t offset, const uint64_t *mask, size_t size, uint64_t *restrict addresses) {
    uint64_t low_bits = 0, beyond = 0, unused = (uintptr_t)warp->unused_access;
    if (in_shared_memory) {
        uint64_t start = (uintptr_t)warp->block->shared, last = warp->block->shared_bytes - size;
        EACH_LANE (i) {
            uint64_t place = (uint32_t)(lanes32(warp, op, operand)[i] + (uint32_t)offset);
            beyond |= (last - place) & mask[i];
            addresses[i] = start + place;
        }
    } else {
        EACH_LANE (i)
            addresses[i] = lanes64(warp, op, operand)[i] + (uint64_t)offset;
    }
    EACH_LANE (i) {
        addresses[i] = (addresses[i] & mask[i]) | (unused & ~mask[i]);
        low_bits |= addresses[i];
    }
    if (!(beyond >> 63) && !(low_bits & (size - 1)))
        return true;
    warp_fail(warp, beyond >> 63 ? PTX_BAD_ADDRESS : PTX_MISALIGNED);
    return false;
}

// The same for the active lanes of an operation whose first input is the address.
static inline __attribute__((always_inline)) bool
resolve_active(struct warp *warp, const struct op *op, size_t size, uint64_t *addresses) {
    return resolve(warp, op, op->outputs, op->in_shared_memory, op->immediate, warp->mask64, size,
                   addresses);
}
