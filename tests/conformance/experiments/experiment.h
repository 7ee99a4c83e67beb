// An experiment answers a question that NVIDIA's documents leave open. It prints what it sees and
// judges nothing. Each runs in a new process that has not yet touched CUDA; main.c has the
// questions.
#pragma once

#include "tests/conformance/kernels.h"
#include "tests/conformance/sharing.h"
#include "tests/support/clock.h"
#include "tests/support/gpu.h"
#include "tests/support/require.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// Prints one line of the answer.
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Prints "label: result" and says whether the result is success.
bool say_result(const char *label, CUresult result);
// Such as "INVALID_VALUE": the name without its prefix.
const char *result_brief(CUresult result);
const char *yes_or_no(bool answer);

// Runs a part that may leave its process unusable in a process of its own. A crash or a hang is
// printed as that part's answer.
void trial_run(child_main *run, const void *argument);
// Fails if a step that some trial needed was refused. Until then, the other trials go on.
void trials_require_carried_out(void);

// A symbol of an optional library, or of a newer driver. Skips the caller if either is missing.
void *optional_symbol(const char *library, const char *symbol);

// Prints the best speed at which a kernel reads the range, which must hold the pattern of seed 1.
void say_read_speed(const char *kind, CUdeviceptr address, size_t size);
// Prints whether the tensor memory accelerator loads a tile that lies half on each side of
// `boundary`, where the pattern of seed 1 starts `before` bytes earlier.
void say_tensor_map_load(CUdeviceptr boundary, size_t before);

void experiment_product_handles(void);
void experiment_no_context(void);
void experiment_pageable_pointers(void);
void experiment_host_backed(void);
void experiment_host_pageable(void);
void experiment_node_handles(void);
void experiment_late_free(void);
void experiment_uploads(void);
void experiment_orphaned_descriptor(void);
void experiment_holder_cost(void);
void experiment_descriptor_nature(void);
void experiment_kernel_write(void);
void experiment_host_writes(void);
void experiment_prefix_map(void);
void experiment_partial_ranges(void);
void experiment_fresh_memory(void);
void experiment_pointer_attributes(void);
void experiment_shaped_copies(void);
void experiment_remap_waits(void);
void experiment_free_waits(void);
void experiment_context_reset(void);
void experiment_capture_breakers(void);
void experiment_sharing_time(void);
void experiment_read_speed(void);
void experiment_lookup(void);
void experiment_library_launches(void);
void experiment_accounting(void);
void experiment_texture(void);
void experiment_tensor_map(void);
void experiment_storage(void);
