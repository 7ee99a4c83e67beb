/* What the driver and NVML know of the machine's GPUs. */
#pragma once

#include "shim/base/log.h"

#define MAX_GPUS 256 /* MIG instances included */
#define GPU_TEXT_CAPACITY 96
/* Stands for a number that the device lacks, or that nobody could tell us. */
#define UNKNOWN INT64_C(-1)

struct gpu {
    char uuid[GPU_TEXT_CAPACITY]; /* "GPU-..." or "MIG-..."; empty if unknown */
    char name[GPU_TEXT_CAPACITY];
    int64_t index; /* NVML's; a MIG instance has that of its card */
    int64_t gpu_instance, compute_instance;
    int64_t used_bytes, total_bytes;
    int64_t usable_bytes; /* the total that CUDA programs see, which may be smaller */
    int64_t memory_percent, compute_percent;
    int64_t celsius;
    int64_t milliwatts, limit_milliwatts;
    bool complete; /* no more values will come */
};

enum listing {
    LISTING_PENDING,
    LISTING_DONE,
    LISTING_FAILED
};

/* One library's answer. The driver lists visible GPUs by ordinal. NVML lists every card, each
 * followed by its MIG instances. */
struct findings {
    enum listing listing;
    struct failure problem; /* empty if there is none */
    size_t count;
    struct gpu gpus[MAX_GPUS];
};

/* A GPU of which nothing is known yet. */
struct gpu gpu_unknown(void);

bool gpu_is_mig_instance(const struct gpu *gpu);

/* Whether two UUIDs have the same digits. The driver cannot tell "MIG-" from "GPU-". */
bool gpu_uuid_equals(const char *one, const char *other);
