// A simulated NVML over the simulated driver's host. Like NVIDIA's, it ignores
// CUDA_VISIBLE_DEVICES.
//
//   CUSIM_NVML_REVERSED=1       its indices run against the driver's
//   CUSIM_NVML_MIG=1            the driver's GPUs are the MIG instances of one card
//   CUSIM_NVML_RESERVED=BYTES   each card has that much more, which CUDA does not see
//   CUSIM_NVML_HIDES_PROCESSES=1  it lists none, as a container may see none of the others'
//   CUSIM_NVML_FAIL=RULES       NAME:CODE makes the calls whose names start with NAME return CODE.
//                               NAME@GPU:CODE hits one of the driver's GPUs. In place of a code,
//                               HANG never returns and CRASH kills the process. Commas join rules.
#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <stdbool.h>
#include <stdint.h>

#define MIG_PARENT (-1)

struct nvmlDevice_st {
    int gpu; // the driver's number for it, or MIG_PARENT
    bool is_instance;
};

extern uint64_t reserved_bytes;

// Whether a call may go on. `device` is NULL for a call without one.
nvmlReturn_t admit(const char *call, nvmlDevice_t device, bool arguments_valid);

#define ADMIT(device, arguments_valid)                                                             \
    do {                                                                                           \
        nvmlReturn_t refusal = admit(__func__, device, arguments_valid);                           \
        if (refusal != NVML_SUCCESS)                                                               \
            return refusal;                                                                        \
    } while (0)
