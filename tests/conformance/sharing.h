// Steps that most tests with several processes begin with.
#pragma once

#include "tests/support/child.h"
#include "tests/support/vmm.h"

#include <stdbool.h>

enum {
    SHARED_SEED = 41,
    PEER_SECONDS = 60,
};

// A multiple of any granularity.
#define SHARED_SIZE ((size_t)32 << 20)

// Starts a process that fills SHARED_SIZE bytes with the pattern of SHARED_SEED, keeps them mapped
// writable, and exports them. Makes no CUDA call in the caller, who owns the descriptor.
struct child owner_start(int *descriptor);
// Asks that process whether its kernels still read the pattern.
bool owner_sees_pattern(struct child owner);

// Starts a process that does what the keeper does to keep the GPU up: cuInit, and no context.
struct child bystander_start(void);

// Imports and maps SHARED_SIZE bytes, and releases the handle.
CUdeviceptr shared_map(int descriptor, CUmemAccess_flags access);

// Ends the calling child as skipped if a GPU fault would reach other people's processes.
void skip_unless_faults_are_contained(void);
