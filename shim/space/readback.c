#include "shim/space/readback.h"

#include <sys/mman.h>

#include "shim/base/thread.h"
#include "shim/client/client.h"
#include "shim/digest/digest.h"
#include "shim/settings.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

/* Pageable, because freeing pinned memory would wait for the program's kernels. */
static char *buffer;

/* The mutex is held while pages are digested. `pages` are those of the thread without the lock. */
static struct {
    pthread_mutex_t mutex;
    struct gpu_pages pages;
} unlocked = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static CUresult read_back(const struct device *device, CUdeviceptr address, size_t size) {
    if (!buffer) {
        void *bytes =
            mmap(NULL, arena.page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (bytes == MAP_FAILED)
            return CUDA_ERROR_OUT_OF_MEMORY;
        buffer = bytes;
    }
    OWN_STREAM_SCOPE(own);
    CUresult result = own_stream_open(&own, device);
    if (result == CUDA_SUCCESS)
        result = driver.cuMemcpyDtoHAsync(buffer, address, size, own.stream);
    process.progress++;
    return own_stream_wait(&own, result);
}

static CUresult digest(const struct digest_kernel *kernel, struct gpu_pages pages,
                       struct page_facts *facts) {
    process.progress++;
    /* A launch can fail where a copy does not, as for want of memory. */
    if (kernel && digest_kernel_run(kernel, pages, facts) == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    return digest_by_reading_back(pages, facts);
}

CUresult readback_digest(const struct device *device, const CUdeviceptr *addresses, size_t count,
                         struct page_facts *facts) {
    OWN_STREAM_SCOPE(own);
    const CUresult result = count ? own_stream_open(&own, device) : CUDA_SUCCESS;
    if (!count || result != CUDA_SUCCESS)
        return result;
    const struct gpu_pages pages = {addresses, count, arena.page_size, client_seed(), own.stream};
    /* The kernel has one place for its results. */
    MUTEX_SCOPE(&unlocked.mutex);
    return digest(device_digest_kernel(device), pages, facts);
}

CUresult readback_digest_unlocked(const struct device *device, const CUdeviceptr *addresses,
                                  size_t count, struct page_facts *facts) {
    OWN_STREAM_SCOPE(own);
    CUresult result = count ? own_stream_open(&own, device) : CUDA_SUCCESS;
    if (!count || result != CUDA_SUCCESS)
        return result;
    const struct gpu_pages pages = {addresses, count, arena.page_size, client_seed(), own.stream};
    const struct digest_kernel *kernel = device_digest_kernel(device);
    struct gate_lane *lane = gate_enter();
    _Atomic unsigned *users = context_add_user(device);
    pthread_mutex_lock(&unlocked.mutex);
    unlocked.pages = pages;
    memory_unlock();
    result = digest(kernel, pages, facts);
    pthread_mutex_unlock(&unlocked.mutex);
    --*users;
    gate_leave(lane);
    memory_lock();
    if (unlocked.pages.addresses == addresses)
        unlocked.pages = (struct gpu_pages){0};
    return result;
}

CUresult readback_digest_run(const struct device *device, CUdeviceptr first, uint32_t count,
                             struct page_facts facts[MAX_ITEMS]) {
    CUdeviceptr addresses[MAX_ITEMS] = {0};
    for (uint32_t i = 0; i < count; i++)
        addresses[i] = first + pages_bytes(i);
    return readback_digest(device, addresses, count, facts);
}

bool readback_confirms(const struct allocation *allocation, const struct extent *extent,
                       const struct digest *digest) {
    struct page_facts facts[MAX_ITEMS] = {0};
    bool equal = true;
    for (uint32_t first = extent->first; first < extent->end && equal; first += MAX_ITEMS) {
        const uint32_t count = MIN(extent->end - first, MAX_ITEMS);
        equal =
            !readback_digest_run(allocation->device, page_address(allocation, first), count, facts);
        for (uint32_t i = 0; i < count && equal; i++)
            equal = digest_equal(facts[i].digest,
                                 digest ? *digest : allocation->pages[first + i].digest);
    }
    return equal;
}

bool (*readback_is_observed)(struct pages pages);

bool readback_is_queued_for(struct pages pages) {
    return readback_is_observed && readback_is_observed(pages);
}

void readback_await(struct pages pages) {
    const struct allocation *allocation = pages.allocation;
    for (const int64_t deadline = clock_now() + MAX(settings.timeout, CALL_PATIENCE);
         allocation->life == ALLOCATION_LIVE && readback_is_queued_for(pages) &&
         clock_now() < deadline;)
        clock_sleep(1);
    for (size_t i = 0; i < unlocked.pages.count; i++)
        if (arena_owner(unlocked.pages.addresses[i]) == allocation) {
            MUTEX_SCOPE(&unlocked.mutex);
            return;
        }
}

CUresult readback_digest_part(const struct allocation *allocation, CUdeviceptr address, size_t size,
                              struct digest *digest) {
    const CUresult result = read_back(allocation->device, address, size);
    if (result == CUDA_SUCCESS)
        *digest = digest_bytes(buffer, size, client_seed());
    return result;
}

bool readback_equals(const struct allocation *allocation, CUdeviceptr address, const void *bytes,
                     size_t size) {
    return read_back(allocation->device, address, size) == CUDA_SUCCESS &&
           memcmp(buffer, bytes, size) == 0;
}

void readback_free_buffer(void) {
    if (buffer)
        munmap(buffer, arena.page_size);
    buffer = NULL;
}
