/* The arithmetic, which runs in the kernels' twins. Each element of D depends only on its own
 * operands and on k, so neither the choice of kernel nor the size of a batch changes a bit. */
#pragma once

#include "tests/sim/runtime/cublas/product.h"

/* Computes D. If `sums` is not NULL, it stores A B there instead, as m n count doubles. */
void compute_product(const struct product *product, double *sums);

/* Computes D from such sums. */
void compute_from_sums(const struct product *product, const double *sums);
