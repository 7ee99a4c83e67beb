// Runs PTX kernels on the host, as NVIDIA's PTX manual defines them. It knows nothing of the
// driver.
//
//   text/    finds a module's declarations, without reading the bodies of its functions
//   lower/   turns one kernel, at its first launch, into simple operations on numbered registers
//   run/     those operations, each for the 32 lanes of a warp at once, and their scheduler
//
// Global addresses are the host's. An access that the host's page tables forbid raises SIGSEGV,
// which the caller may leave by a long jump: a running launch holds no lock and allocates nothing.
// Calls that take a module need the caller's lock. Launches may run side by side.
#pragma once

#include <stddef.h>

enum {
    PTX_MESSAGE_SIZE = 256
};

struct ptx_parameter {
    size_t offset, size;
};

struct ptx_entry {
    char *name;
    struct ptx_parameter *parameters;
    size_t count, size;
    struct ptx_entry *next;
};

enum ptx_reading {
    PTX_READ,
    PTX_IS_NOT_PTX,
    PTX_IS_MALFORMED,
};

// The text must last for as long as kernels are translated from the module.
struct ptx_module;
enum ptx_reading ptx_module_read(const char *text, struct ptx_module **module);
const struct ptx_entry *ptx_module_entries(const struct ptx_module *module);

// The memory of a .global or .const variable that the module defines, or NULL.
void *ptx_module_variable(const struct ptx_module *module, const char *name, size_t *size);

void ptx_module_free(struct ptx_module *module);

// NULL if the kernel, or a function that it calls, has anything that cannot be run, even on a path
// that is never taken. The message then names it. A kernel uses its module's variables.
struct ptx_kernel *ptx_translate(struct ptx_module *module, const char *name,
                                 char message[PTX_MESSAGE_SIZE]);
void ptx_kernel_free(struct ptx_kernel *kernel);

struct ptx_shape {
    unsigned grid[3], block[3];
    unsigned dynamic_shared;
};

enum ptx_outcome {
    PTX_FINISHED,
    PTX_BAD_ADDRESS, // in shared memory
    PTX_MISALIGNED,
    PTX_TRAPPED,
    PTX_ASSERTION_FAILED,
    PTX_DEADLOCKED,
};

// Blocks run one after another, in the order of their index, so results repeat exactly.
struct ptx_launch *ptx_launch_new(const struct ptx_kernel *kernel, const struct ptx_shape *shape,
                                  const void *arguments, size_t size);
enum ptx_outcome ptx_launch_run(struct ptx_launch *launch);
void ptx_launch_free(struct ptx_launch *launch);
