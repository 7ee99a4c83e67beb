// Runs a few lines of PTX as a kernel's body.
//
// The body has the registers %p0-7, %h0-7 (16 bits), %r0-15 and %d0-7 (64 bits). %data holds the
// kernel's argument, %t the thread's index in the grid along x, and %mine the address of the
// thread's own 32-bit word of the data.
#pragma once

#include "tests/sim/ptx/ptx.h"
#include "tests/unit/unit.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define TEST(name) static void name(__attribute__((unused)) void **state)

struct test_kernel {
    const char *declarations; // of the module
    const char *body;
    unsigned blocks, threads; // one if left out
    unsigned dynamic_shared;
};

// These fail the test if the kernel is refused. The second does so too unless it finishes.
enum ptx_outcome outcome_of(struct test_kernel kernel, void *data);
void run_kernel(struct test_kernel kernel, void *data);

// Fails the test if the kernel is not refused. The text lasts until the next call.
const char *refusal_of(struct test_kernel kernel);
