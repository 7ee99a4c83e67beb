/* The first parameter of PyTorch's foreach kernels: some lists of addresses, and then a list of
 * their tensors' sizes. PyTorch fills each from its start. The rest holds whatever was on the
 * stack, such as the addresses of weights. */
#pragma once

#include "shim/base/common.h"

struct tensor_lists {
    const char *type; /* mangled */
    uint16_t size, count, length;
};

/* NULL for any other kernel, and for a struct of a size that was not looked at. */
const struct tensor_lists *tensor_lists_of(const char *mangled, size_t first_parameter_size);

/* Whether the kernel makes no use of that word of its arguments. `bytes` is the parameter. */
bool tensor_lists_leave_unused(const struct tensor_lists *lists, const char *bytes, size_t word);
