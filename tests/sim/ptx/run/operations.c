// The list of operations, which the linker gathers from all files.
#include "tests/sim/ptx/run/program.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef const struct operation *row;
extern __attribute__((visibility("hidden"))) row __start_ptx_operations[], __stop_ptx_operations[];

static size_t row_count(void) {
    return ((uintptr_t)__stop_ptx_operations - (uintptr_t)__start_ptx_operations) / sizeof(void *);
}

static int by_name(const void *left, const void *right) {
    return strcmp((*(const row *)left)->name, (*(const row *)right)->name);
}

static void sort(void) {
    qsort(__start_ptx_operations, row_count(), sizeof(void *), by_name);
}

const struct operation *operation_named(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, sort);
    row key = &(struct operation){.name = name};
    const row *found = bsearch(&key, __start_ptx_operations, row_count(), sizeof(void *), by_name);
    return found ? *found : NULL;
}
