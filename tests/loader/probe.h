// A probe runs the case that its first argument names, and prints what it sees as lines of
// "name=value". The tests compare those with and without the preload.
#pragma once

#include <dlfcn.h>

#define DRIVER "libcuda.so.1"

struct probe_case {
    const char *name;
    void (*run)(char **arguments);
};

// Each program defines it, and ends it with an empty row.
extern const struct probe_case PROBE_CASES[];

void observe(const char *name, const char *format, ...) __attribute__((format(printf, 2, 3)));

// The base name of the file that holds the address, or "none" for NULL.
const char *owner_of(const void *address);

// These end the process if they fail. A library is found beside the program.
void *open_library(const char *name, int flags);
void *symbol_in(void *library, const char *name);
