/* The digests of whole pages, wherever they lie. host.c takes pages in host memory. kernel.c takes
 * pages on a GPU and digests them there, and where that kernel cannot run, host.c reads them back.
 * All three ways give the same digest. Nothing here remembers an allocation.
 *
 * May call: base, gpu, rules.
 *
 * Lock: none. */
#pragma once

#include "shim/gpu/driver.h"
#include "shim/rules/page.h"

/* Examines a run of whole pages in host memory, on several threads. */
struct hashing {
    const char *bytes;
    size_t page_size, count;
    uint64_t seed;
    struct page_facts *facts; /* one for each page; those with a digest are left alone */
    /* More work that the caller need not do itself, or NULL. It runs once, before the pages. */
    void (*_Atomic errand)(struct hashing *hashing);
    _Atomic size_t next;
};

/* Other threads start on it, while the caller is free to copy the same bytes. */
void hashing_begin(struct hashing *hashing);

/* Does what is left, and returns when all of `facts` is filled. */
void hashing_end(struct hashing *hashing);

/* Pages on the GPU of the current context. They stay mapped until their digests are there. */
struct gpu_pages {
    const CUdeviceptr *addresses;
    size_t count;
    size_t page_size; /* a power of two, from 64 KiB */
    uint64_t seed;
    CUstream stream;
};

/* Fills in a page's facts for each address, at the speed of the bus. Other threads digest one chunk
 * while the next is copied. Nothing of it is left running when it returns. */
CUresult digest_by_reading_back(struct gpu_pages pages, struct page_facts *facts);

/* The kernel in kernel.ptx, with which only 24 bytes of a page come back. It belongs to the context
 * that was current when it was loaded, and ends with that. One thread at a time may use it. */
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
