#include "shim/space/readback.h"

#include <string.h>
#include <sys/mman.h>

#include "shim/client/client.h"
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
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++) {
        result = read_back(device, &own, addresses[i], arena.page_size);
        if (result == CUDA_SUCCESS)
            facts[i] = page_examine(buffer, arena.page_size, client_seed());
    }
    return result;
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
