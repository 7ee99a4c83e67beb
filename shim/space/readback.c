#include "shim/space/readback.h"

#include <sys/mman.h>

#include "shim/client/client.h"
#include "shim/sync/process.h"

/* Pageable, because freeing pinned memory would wait for the program's kernels. */
static char *buffer;

CUresult readback_examine(const struct allocation *allocation, uint32_t first, uint32_t end,
                          struct page_facts *facts) {
    if (!buffer) {
        void *bytes =
            mmap(NULL, arena.page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (bytes == MAP_FAILED)
            return CUDA_ERROR_OUT_OF_MEMORY;
        buffer = bytes;
    }
    OWN_STREAM_SCOPE(own);
    CUresult result = own_stream_open(&own, allocation->device);
    if (result != CUDA_SUCCESS)
        return result;
    for (uint32_t index = first; index < end && result == CUDA_SUCCESS; index++) {
        result = driver.cuMemcpyDtoHAsync(buffer, page_address(allocation, index), arena.page_size,
                                          own.stream);
        if (result == CUDA_SUCCESS)
            result = driver.cuStreamSynchronize(own.stream);
        if (result == CUDA_SUCCESS)
            facts[index - first] = page_examine(buffer, arena.page_size, client_seed());
    }
    process.progress++;
    return own_stream_wait(&own, result);
}

void readback_free_buffer(void) {
    if (buffer)
        munmap(buffer, arena.page_size);
    buffer = NULL;
}
