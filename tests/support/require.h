// Checks for steps that a test program cannot go on without. A failure is printed on stderr and
// ends the process with status 1. They work in any thread and in forked children.
#pragma once

#include <cuda.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : fatal("%s:%d: expected %s", __FILE__, __LINE__, #condition))
#define REQUIRE_CUDA(call) require_success((call), #call, __FILE__, __LINE__)

_Noreturn void fatal(const char *format, ...) __attribute__((format(printf, 1, 2)));
void require_success(CUresult result, const char *call, const char *file, int line);

// The name of a result, such as "CUDA_ERROR_INVALID_VALUE". Never NULL.
const char *result_name(CUresult result);
