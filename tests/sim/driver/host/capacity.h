// The host's account of device memory.
//
// A block is charged from its creation until nobody holds it. It has at most one owner, a live
// process that is known to hold it. Once exported it also has a socket that every holder keeps
// open, so for a block without an owner the kernel can be asked whether anybody is left.
#pragma once

#include "tests/sim/driver/host/host.h"

#define BLOCK_SOCKET 'b'

struct charge {
    uint32_t index;
    uint64_t serial;
};

// False if the GPU has no room.
bool capacity_charge(unsigned gpu, uint64_t size, struct charge *charge);
void capacity_mark_exported(struct charge charge);

// Makes this process the owner if there is none, which spares others the question.
bool capacity_adopt(struct charge charge);

// Call this after closing the block's descriptor.
void capacity_drop(struct charge charge, bool as_owner);

// Gives back all that nobody holds any more.
void capacity_sweep(void);
