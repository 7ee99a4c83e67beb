/* The kernels of the stand-in cuBLAS. NVIDIA documents nothing about its own, so these are as hard
 * to judge from outside as those may be:
 *
 *   - there are many, chosen by type, transposition and shape;
 *   - each takes one large struct, whose layout differs between kernels;
 *   - the operands are in it more than once, also as pointers to their last element;
 *   - its padding holds the operands of the thread's earlier calls;
 *   - the same kernel writes D in one call and only the workspace in another.
 *
 * Under CUSIM_EXECUTE their twins compute. Without it they are named inert_..., and have none. */
#pragma once

#include "tests/sim/runtime/cublas/product.h"

CUresult kernels_launch(const struct product *product, const struct call *call);
