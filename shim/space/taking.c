#include "shim/space/taking.h"

#include "shim/base/clock.h"
#include "shim/rules/thresholds.h"
#include "shim/space/readback.h"

/* When the last extent was let go. On a tight card the next copy needs its memory. */
static int64_t let_go_at;

/* Making room could evict what is to be taken next, so memory that is coming back is waited for. */
static CUresult create(struct pages pages, struct extent **out, struct terms terms) {
    const struct device *device = pages.allocation->device;
    const int64_t since =
        election_neighbour_has_transient(&device->election) ? clock_now() : let_go_at;
    while (since && clock_now() < since + EVICTION_LAG &&
           device_free_bytes(device) < pages_size(pages))
        clock_sleep(1);
    return extent_create(pages, false, out, terms_with(terms, HOST_NEVER));
}

static CUresult copy_and_digest(const struct device *device, struct extent *copy, size_t offset) {
    const uint32_t count = copy->end - copy->first;
    struct page_facts facts[MAX_ITEMS] = {0};
    struct digest digests[MAX_ITEMS];
    OWN_STREAM_SCOPE(own);
    CUresult result = own_stream_open(&own, device);
    if (result == CUDA_SUCCESS)
        result = own_stream_wait(&own, driver.cuMemcpyDtoDAsync(arena_scratch(0),
                                                                arena_scratch(1) + offset,
                                                                extent_bytes(copy), own.stream));
    if (result == CUDA_SUCCESS)
        result = readback_digest_run(device, arena_scratch(0), count, facts);
    for (uint32_t i = 0; i < count; i++)
        digests[i] = facts[i].digest;
    return result == CUDA_SUCCESS && !extent_expect(copy, digests) ? CUDA_ERROR_OUT_OF_MEMORY
                                                                   : result;
}

static CUresult fill(const struct allocation *allocation, struct extent *copy,
                     const struct extent *old, size_t offset) {
    CUresult result = extent_map_aside(allocation, old, arena_scratch(1), false);
    if (result != CUDA_SUCCESS)
        return result;
    if ((result = extent_map_aside(allocation, copy, arena_scratch(0), true)) == CUDA_SUCCESS) {
        result = copy_and_digest(allocation->device, copy, offset);
        vmm_unmap(arena_scratch(0), extent_bytes(copy));
    }
    vmm_unmap(arena_scratch(1), extent_bytes(old));
    return result;
}

struct extent *taking_copy(struct allocation *allocation, struct extent *old,
                           const struct find_reply *reply, struct terms terms) {
    DEVICE_SCOPE(allocation->device);
    struct extent *copy = NULL;
    old->first = 0;
    old->end = reply->pages;
    if (create((struct pages){allocation, reply->first, reply->end}, &copy, terms) ==
        CUDA_SUCCESS) {
        copy->state = EXTENT_HELD;
        copy->taken = true;
        copy->reference = old->reference;
        old->reference = (struct reference){0};
        if (fill(allocation, copy, old, pages_bytes(reply->skipped_pages)) != CUDA_SUCCESS) {
            extent_destroy(copy);
            copy = NULL;
        }
    }
    extent_destroy(old);
    let_go_at = clock_now();
    return copy;
}

CUresult taking_overwrite(struct allocation *allocation, struct extent *taken, uint32_t index,
                          const void *bytes, struct digest digest) {
    OWN_STREAM_SCOPE(own);
    CUresult result = own_stream_open(&own, allocation->device);
    if (result == CUDA_SUCCESS)
        result = extent_map_aside(allocation, taken, arena_scratch(0), true);
    if (result != CUDA_SUCCESS)
        return result;
    const uint32_t place = index - taken->first;
    result = own_stream_wait(&own, driver.cuMemcpyHtoDAsync(arena_scratch(0) + pages_bytes(place),
                                                            bytes, arena.page_size, own.stream));
    vmm_unmap(arena_scratch(0), extent_bytes(taken));
    allocation->device->uploaded_bytes += page_payload(allocation, index);
    taken->expected[place] = result == CUDA_SUCCESS ? digest : (struct digest){0};
    return result;
}
