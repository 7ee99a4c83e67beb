// A fact is something that weightpool or the simulator assumes of the driver. Each is a cmocka test
// whose body runs in a new process that has not yet touched CUDA, and so needs to clean nothing up.
//
// A fact holds on a real driver: it names an error code only where NVIDIA documents one, and what
// only the simulator promises has no place here. Open questions go in ../experiments/.
#pragma once

#include "tests/conformance/kernels.h"
#include "tests/conformance/sharing.h"
#include "tests/support/gpu.h"
#include "tests/support/require.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

struct fact {
    const char *name;
    const char *traits; // words for the GPU check
    void (*check)(void);
    struct fact *next;
};

void fact_register(struct fact *fact);

#define FACT(name) DEFINE_FACT(name, "relied-on")
// Reads the device's total of used memory, so nothing else may run meanwhile.
#define MEMORY_FACT(name) DEFINE_FACT(name, "relied-on alone")
// Decides nothing on a machine with one GPU.
#define TWO_GPU_FACT(name) DEFINE_FACT(name, "relied-on two-gpus")
// The simulator behaves so, and weightpool works either way. On a GPU the check only reports it.
#define INCIDENTAL_FACT(name) DEFINE_FACT(name, "incidental")

#define DEFINE_FACT(name, traits)                                                                  \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                               \
        static struct fact fact = {#name, traits, name, NULL};                                     \
        fact_register(&fact);                                                                      \
    }                                                                                              \
    static void name(void)

#define assert_gives(call, expected) assert_string_equal(result_name(call), result_name(expected))
#define assert_succeeds(call) assert_gives(call, CUDA_SUCCESS)
#define assert_refused(call) assert_int_not_equal(call, CUDA_SUCCESS)

// Large enough to stand out from a context's own allocations, and from most neighbours'.
#define BALLAST (256 * MIB)

// Asserts that the device's used memory is, or soon becomes, `baseline` and that many ballasts.
#define assert_ballasts(baseline, count) assert_int_equal(ballasts_await(baseline, count), count)
long ballasts_await(size_t baseline, long count);
