/* Examines pages as they are on the GPU. */
#pragma once

#include "shim/space/extent.h"

/* Examines the whole, mapped pages at these addresses, on the GPU if it has the digest kernel. */
CUresult readback_digest(const struct device *device, const CUdeviceptr *addresses, size_t count,
                         struct page_facts *facts);

/* The same, but it lets go of the lock meanwhile, so the pages may have changed or gone when it
 * returns. Drains and frees wait for it, so it takes at most readback_batch_pages(). */
CUresult readback_digest_unlocked(const struct device *device, const CUdeviceptr *addresses,
                                  size_t count, struct page_facts *facts);

/* readback_digest() for at most MAX_ITEMS adjacent pages. */
CUresult readback_digest_run(const struct device *device, CUdeviceptr first, uint32_t count,
                             struct page_facts facts[MAX_ITEMS]);

/* Whether each page of this mapped extent has that digest or, with NULL, the one on its record. */
bool readback_confirms(const struct allocation *allocation, const struct extent *extent,
                       const struct digest *digest);

/* Whether a digest in a stream of the program has yet to read any of them. Whoever queues those
 * sets the function that knows. */
bool readback_is_queued_for(struct pages pages);
extern bool (*readback_is_observed)(struct pages pages);

/* Before memory is unmapped without a drain: waits until no such call, and no digest in a stream of
 * the program, is reading it. */
void readback_await(struct pages pages);

/* At least a cell's, and at most MAX_ITEMS. */
static inline uint32_t readback_batch_pages(const struct device *device) {
    const uint64_t bytes = device_digest_kernel(device) ? DIGESTED_AT_ONCE : READ_BACK_AT_ONCE;
    return (uint32_t)MIN(bytes >> arena.page_shift, MAX_ITEMS);
}

/* These two read back a mapped part of one page. */
CUresult readback_digest_part(const struct allocation *allocation, CUdeviceptr address, size_t size,
                              struct digest *digest);
bool readback_equals(const struct allocation *allocation, CUdeviceptr address, const void *bytes,
                     size_t size);

/* Frees the host buffer, until the next time. */
void readback_free_buffer(void);
