#pragma once

#include "tests/sim/runtime/cublas/product.h"

struct handle;

/* How a call on this handle runs now. The caller adds the scalars. */
struct call handle_call(struct handle *handle, const char *name);
