/* Numbers in memory, of the four real types: f16, bf16, f32 and f64. */
#pragma once

#include <library_types.h>
#include <stddef.h>
#include <stdint.h>

/* For hot loops. No clone fuses or reorders operations, so all give the same bits. */
#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

enum {
    LANES = 8
};
typedef float floats __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

/* Zero for any other type. */
size_t element_size(cudaDataType type);

double element_load(const void *address, cudaDataType type);

/* Rounds to nearest even. */
void element_store(void *address, cudaDataType type, double value);

/* Loads `count` elements that lie `step` elements apart. */
void elements_load(float *out, const void *address, cudaDataType type, int64_t step, int64_t count);
