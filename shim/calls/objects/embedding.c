/* Addresses that go into textures, tensor maps and graph nodes. */
#include "shim/calls/objects/objects.h"
#include "shim/calls/slow_path.h"
#include "shim/guard/tensor_map.h"
#include "shim/load/partial_page.h"
#include "shim/space/backing.h"

static CUresult realise_allocation(void *argument, struct terms terms) {
    struct allocation *allocation = allocation_at(*(CUdeviceptr *)argument);
    if (!allocation)
        return CUDA_SUCCESS;
    CUresult result = partial_pages_complete(allocation, 0, allocation->page_count, terms);
    return result ? result : backing_realise_all(allocation, terms);
}

CUresult memory_before_embedding(CUdeviceptr address) {
    const struct allocation *allocation = allocation_at(address);
    if (!allocation || !allocation->absent_pages)
        return CUDA_SUCCESS;
    return slow_path(NULL, realise_allocation, &address);
}

CUresult memory_tensor_map_made(const CUtensorMap *map, CUdeviceptr address) {
    return !arena_contains(address) || tensor_map_note(map, address) ? CUDA_SUCCESS
                                                                     : CUDA_ERROR_OUT_OF_MEMORY;
}
