#include "shim/digest/read_back.h"

#include <string.h>
#include <sys/mman.h>

#include "shim/digest/hashing.h"

static CUresult copy_chunk(struct gpu_pages pages, size_t first, size_t count, char *buffer) {
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = driver.cuMemcpyDtoHAsync(buffer + i * pages.page_size, pages.addresses[first + i],
                                          pages.page_size, pages.stream);
    return driver_finish_stream(pages.stream, result);
}

CUresult digest_by_reading_back(struct gpu_pages pages, struct page_facts *facts) {
    if (!pages.count)
        return CUDA_SUCCESS;
    const size_t chunk_pages = MIN(howmany(READ_BACK_CHUNK, pages.page_size), pages.count);
    const size_t chunk_size = chunk_pages * pages.page_size;
    /* Pageable, because freeing pinned memory would wait for the program's kernels. */
    char *buffers =
        mmap(NULL, 2 * chunk_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffers == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memset(facts, 0, pages.count * sizeof *facts);

    struct hashing hashing = {.page_size = pages.page_size, .seed = pages.seed};
    CUresult result = CUDA_SUCCESS;
    for (size_t first = 0; first < pages.count && result == CUDA_SUCCESS; first += chunk_pages) {
        char *buffer = buffers + first / chunk_pages % 2 * chunk_size;
        const size_t count = MIN(pages.count - first, chunk_pages);
        result = copy_chunk(pages, first, count, buffer);
        hashing_end(&hashing);
        hashing.bytes = buffer;
        hashing.count = result == CUDA_SUCCESS ? count : 0;
        hashing.facts = facts + first;
        hashing_begin(&hashing);
    }
    hashing_end(&hashing);
    munmap(buffers, 2 * chunk_size);
    return result;
}
