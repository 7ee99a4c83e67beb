/* Addresses that go into textures, tensor maps and graph nodes, where the guard cannot see them. */
#include "shim/calls/objects/objects.h"
#include "shim/calls/slow_path.h"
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
