// The measuring program. Each job prints its figures as "name value" lines.
#pragma once

#include "include/weightpool.h"
#include "tests/support/clock.h"
#include "tests/support/gpu.h"
#include "tests/support/require.h"

// Each gets the arguments that follow its name in main.c.
void job_calls(char **arguments);
void job_launch(char **arguments);
void job_stall(char **arguments);
void job_join(char **arguments);
void job_digests(char **arguments);
void job_settle(char **arguments);
void job_write(char **arguments);
void job_read(char **arguments);
void job_load(char **arguments);
void job_stock(char **arguments);
void job_reload(char **arguments);
void job_start(char **arguments);

void report(const char *name, double value);
// Reorders the values.
double median(double *values, size_t count);
size_t parse_mib(const char *text);
// All zero without weightpool.
struct weightpool_counters counters(void);
// Host memory that is neither a file's nor shared, in bytes.
double own_memory(void);
// Reports that the figures are complete, and keeps the process alive until it is killed.
_Noreturn void stay(void);

// Allocates that much, and uploads noise to it.
CUdeviceptr load_noise(size_t size);
// A kernel of kernels.ptx.
CUfunction kernel(const char *name);
