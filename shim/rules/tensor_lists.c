#include "shim/rules/tensor_lists.h"

#include <string.h>

#include "shim/rules/words.h"

/* No tensor has 2^40 elements, and a stale address or a negative number is more. */
#define SIZE_BITS 40

/* From MultiTensorApply.cuh of PyTorch 2.10. */
static const struct tensor_lists known[] = {
    {"18TensorListMetadataILi1E", 3368, 1, 110},
    {"18TensorListMetadataILi2E", 3144, 2, 64},
    {"18TensorListMetadataILi3E", 3144, 3, 48},
    {"18TensorListMetadataILi4E", 3048, 4, 36},
    {"28TensorListScalarListMetadataIfLi1E", 3520, 1, 96},
    {"28TensorListScalarListMetadataIfLi2E", 3392, 2, 64},
    {"28TensorListScalarListMetadataIfLi3E", 3328, 3, 48},
    {"28TensorListScalarListMetadataIfLi4E", 3184, 4, 36},
};

const struct tensor_lists *tensor_lists_of(const char *mangled, size_t first_parameter_size) {
    for (size_t i = 0; i < LENGTH(known); i++)
        if (known[i].size == first_parameter_size && strstr(mangled, "multi_tensor_apply_kernel") &&
            strstr(mangled, known[i].type))
            return &known[i];
    return NULL;
}

bool tensor_lists_leave_unused(const struct tensor_lists *lists, const char *bytes, size_t word) {
    const size_t addresses = (size_t)lists->count * lists->length;
    if (word >= addresses)
        return word < lists->size / WORD;
    uint64_t elements = 0;
    for (size_t entry = 0; entry <= word % lists->length && !(elements >> SIZE_BITS); entry++)
        memcpy(&elements, bytes + (addresses + entry) * WORD, WORD);
    return !elements || elements >> SIZE_BITS;
}
