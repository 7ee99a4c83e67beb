// What launch_census.c counts, and the calls of libraries.c that it counts in.
#pragma once

#include <cuda.h>

#define OPERAND_SIZE ((size_t)32 << 20)

struct operands {
    CUstream stream;
    CUdeviceptr input, output, workspace;
};

// Prints the counts for one call, which returns a library's status.
void census_take(CUstream stream, const char *label, int (*call)(const void *),
                 const void *argument);

// Each skips the process if its library is missing.
void census_of_cublas(struct operands operands);
void census_of_cublas_lt(struct operands operands);
void census_of_cudnn(struct operands operands);
