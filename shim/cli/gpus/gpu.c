#include "shim/cli/gpus/gpu.h"

#include <string.h>

#define KIND_LENGTH (sizeof "GPU-" - 1)

struct gpu gpu_unknown(void) {
    return (struct gpu){.index = UNKNOWN,
                        .gpu_instance = UNKNOWN,
                        .compute_instance = UNKNOWN,
                        .used_bytes = UNKNOWN,
                        .total_bytes = UNKNOWN,
                        .usable_bytes = UNKNOWN,
                        .memory_percent = UNKNOWN,
                        .compute_percent = UNKNOWN,
                        .celsius = UNKNOWN,
                        .milliwatts = UNKNOWN,
                        .limit_milliwatts = UNKNOWN};
}

bool gpu_is_mig_instance(const struct gpu *gpu) {
    return strncmp(gpu->uuid, "MIG-", KIND_LENGTH) == 0;
}

bool gpu_uuid_equals(const char *one, const char *other) {
    return strlen(one) > KIND_LENGTH && strlen(other) > KIND_LENGTH &&
           strcasecmp(one + KIND_LENGTH, other + KIND_LENGTH) == 0;
}
