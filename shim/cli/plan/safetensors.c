/* A safetensors file is the length of its header, that header as JSON, and the tensors. */
#include <jansson.h>
#include <string.h>

#include "shim/cli/plan/headers.h"

#define LENGTH_SIZE 8
#define MAX_HEADER_SIZE 100000000 /* the format's own limit */

static bool add_tensors(json_t *header, uint64_t data_size, uint64_t *total,
                        struct failure *failure) {
    for (void *entry = json_object_iter(header); entry;
         entry = json_object_iter_next(header, entry)) {
        const char *name = json_object_iter_key(entry);
        json_int_t start = 0, end = 0;
        if (strcmp(name, "__metadata__") == 0)
            continue;
        if (json_unpack(json_object_iter_value(entry), "{s[II!]}", "data_offsets", &start, &end) ||
            start < 0 || end < start)
            return fail(failure, "its tensor '%.100s' has no valid data_offsets", name);
        if ((uint64_t)end > data_size)
            return fail(failure, "it is cut short: its tensor '%.100s' ends after the file", name);
        *total += (uint64_t)(end - start);
        if (*total > data_size)
            return fail(failure, "its tensors overlap");
    }
    return true;
}

bool safetensors_measure(const void *bytes, size_t size, uint64_t *tensor_bytes,
                         struct failure *failure) {
    uint64_t header_size = size > LENGTH_SIZE ? little_endian(bytes, LENGTH_SIZE) : 0;
    if (!header_size || header_size > MAX_HEADER_SIZE)
        return fail(failure, "it is neither a GGUF nor a safetensors file");
    if (header_size > size - LENGTH_SIZE)
        return fail(failure, "its safetensors header is cut short");
    json_error_t error;
    json_t *header =
        json_loadb((const char *)bytes + LENGTH_SIZE, header_size, JSON_ALLOW_NUL, &error);
    *tensor_bytes = 0;
    bool valid = json_is_object(header)
                     ? add_tensors(header, size - LENGTH_SIZE - header_size, tensor_bytes, failure)
                     : fail(failure, "its safetensors header is not a JSON object");
    json_decref(header);
    return valid;
}
