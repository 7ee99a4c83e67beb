/* Digests pages on the GPU, with the kernel in kernel.ptx. Only 24 bytes of a page come back. */
#pragma once

#include "shim/digest/pages.h"

/* It belongs to the context that was current when it was loaded, and ends with that. One thread at
 * a time may use it. */
struct digest_kernel {
    CUfunction function; /* NULL unless it has passed its test */
    CUdeviceptr results;
};

/* Has the driver compile and load it, and tests it on pages whose digests the host knows. Loading a
 * module can wait for the context's running kernels. */
bool digest_kernel_load(struct digest_kernel *kernel, CUstream stream, struct failure *failure);

/* Fills in a page's facts for each address. Nothing of it is left running when it returns. */
CUresult digest_kernel_run(const struct digest_kernel *kernel, struct gpu_pages pages,
                           struct page_facts *facts);

/* Digests can also be left on the GPU, as notes that the caller numbers. This many fit, which is
 * kernel.ptx's figure too. Any thread may queue them, in any stream of the context. */
#define DIGEST_NOTES 32768
#define DIGEST_ALIGNMENT 16
CUresult digest_kernel_queue(const struct digest_kernel *kernel, struct gpu_pages pages,
                             size_t first_note);
CUresult digest_kernel_fetch(const struct digest_kernel *kernel, CUstream stream, size_t first_note,
                             size_t count, struct page_facts *facts);
