/* Finds the size of the tensors in a model file, given all of its bytes. Only the header is read.
 */
#pragma once

#include "shim/base/log.h"

struct gguf_summary {
    uint64_t tensor_bytes;
    uint64_t part_count; /* above 1 if the model is split over files */
};

bool gguf_has_magic(const void *bytes, size_t size);

bool gguf_summarize(const void *bytes, size_t size, struct gguf_summary *summary,
                    struct failure *failure);

bool safetensors_measure(const void *bytes, size_t size, uint64_t *tensor_bytes,
                         struct failure *failure);

/* Both formats store their numbers so. `width` is at most 8. */
static inline uint64_t little_endian(const uint8_t *bytes, size_t width) {
    uint64_t number = 0;
    while (width--)
        number = number << 8 | bytes[width];
    return number;
}
