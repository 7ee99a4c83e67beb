/* What NVML says of each card's memory. */
#pragma once

#include "shim/arbiter/protocol.h"
#include "shim/cli/gpus/gpu.h"

struct card {
    struct gpu_id gpu;
    uint64_t index; /* NVML's; a MIG instance has that of its card */
    uint64_t total_bytes, free_bytes;
};

struct cards {
    size_t count;
    struct card items[MAX_GPUS];
};

/* Leaves out those that NVML does not measure within REQUEST_DEADLINE. */
void cards_measure(struct cards *cards);

/* Or NULL. */
const struct card *cards_find(const struct cards *cards, struct gpu_id gpu);
