// Twins of weightpool's own kernels. Every test needs them, and they are several times as fast as
// the PTX, which runs under CUSIM_EXECUTE.
#ifndef CUSIM_PRODUCT_TWINS_H
#define CUSIM_PRODUCT_TWINS_H

// NULL for any other kernel.
void (*product_twin(const char *kernel))(void **params);

#endif
