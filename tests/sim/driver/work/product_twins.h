// Twins of weightpool's own kernels. Every test needs them, and they are several times as fast as
// the PTX, which runs under CUSIM_EXECUTE.
#pragma once

// NULL for any other kernel.
void (*product_twin(const char *kernel))(void **params);
