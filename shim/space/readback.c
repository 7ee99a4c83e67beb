#include "shim/space/readback.h"

#include <string.h>
#include <sys/mman.h>

#include "shim/client/client.h"
#include "shim/digest/read_back.h"
#include "shim/sync/process.h"

/* Pageable, because freeing pinned memory would wait for the program's kernels. */
static char *buffer;

static CUresult read_back(const struct device *device, struct own_stream *own, CUdeviceptr address,
                          size_t size) {
    if (!buffer) {
        void *bytes =
            mmap(NULL, arena.page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (bytes == MAP_FAILED)
            return CUDA_ERROR_OUT_OF_MEMORY;
        buffer = bytes;
    }
    CUresult result = own_stream_open(own, device);
    if (result == CUDA_SUCCESS)
        result = driver.cuMemcpyDtoHAsync(buffer, address, size, own->stream);
    process.progress++;
    return own_stream_wait(own, result);
}

CUresult readback_digest(const struct device *device, const CUdeviceptr *addresses, size_t count,
                         struct page_facts *facts) {
    OWN_STREAM_SCOPE(own);
    const CUresult result = count ? own_stream_open(&own, device) : CUDA_SUCCESS;
    if (!count || result != CUDA_SUCCESS)
        return result;
    process.progress++;
    const struct gpu_pages pages = {addresses, count, arena.page_size, client_seed(), own.stream};
    const struct digest_kernel *kernel = device_digest_kernel(device);
    /* A launch can fail where a copy does not, as for want of memory. */
    if (kernel && digest_kernel_run(kernel, pages, facts) == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    return digest_by_reading_back(pages, facts);
}

CUresult readback_digest_part(const struct allocation *allocation, CUdeviceptr address, size_t size,
                              struct digest *digest) {
    OWN_STREAM_SCOPE(own);
    const CUresult result = read_back(allocation->device, &own, address, size);
    if (result == CUDA_SUCCESS)
        *digest = digest_bytes(buffer, size, client_seed());
    return result;
}

bool readback_equals(const struct allocation *allocation, CUdeviceptr address, const void *bytes,
                     size_t size) {
    OWN_STREAM_SCOPE(own);
    return read_back(allocation->device, &own, address, size) == CUDA_SUCCESS &&
           memcmp(buffer, bytes, size) == 0;
}

void readback_free_buffer(void) {
    if (buffer)
        munmap(buffer, arena.page_size);
    buffer = NULL;
}
