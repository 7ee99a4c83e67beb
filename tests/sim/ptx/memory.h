// Like the rest of the simulator, this stops the process if the host has no memory for its records.
#pragma once

#include <stdio.h>
#include <stdlib.h>

static inline void *__attribute__((returns_nonnull)) must_have(void *memory) {
    if (!memory) {
        fputs("cusim: out of host memory\n", stderr);
        abort();
    }
    return memory;
}

static inline size_t aligned_up(size_t size, size_t alignment) {
    return (size + alignment - 1) / alignment * alignment;
}
