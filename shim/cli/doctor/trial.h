/* Asks the driver and tries sharing for real, in child processes: a sick driver may hang or crash,
 * and the memory has to outlive the process that made it. */
#pragma once

#include <sys/types.h>

#include "shim/cli/cuda.h"
#include "shim/gpu/driver.h"

struct survey {
    enum cuda_outcome outcome;
    struct failure failure;
    int driver_version, gpu_count;
    bool can_guard;
    struct surveyed_gpu {
        char name[128];
        struct gpu_id id;
        int major, minor;
        size_t bytes;
    } gpus[MAX_DEVICES];
};

/* In the order in which they are tried. */
enum trial_step {
    STEP_SUPPORT,
    STEP_CONTEXT,
    STEP_CREATE,
    STEP_EXPORT,
    STEP_OUTLIVE,
    STEP_IMPORT,
    STEP_READ_ONLY,
    STEP_PASSED
};

struct trial {
    enum trial_step step; /* that failed */
    CUresult result;
    struct failure failure;
};

struct digest_trial {
    bool on_gpu;             /* or else by reading back */
    struct failure failure;  /* of the kernel */
    double bytes_per_second; /* 0 if it could not be measured */
};

/* The child stays until trial_end_child(), and keeps the GPUs up as a keeper does. */
pid_t trial_survey(struct survey *survey, int64_t patience);
void trial_end_child(pid_t child);

struct trial trial_run(int gpu, int64_t patience);
struct digest_trial trial_digests(int gpu, int64_t patience);
