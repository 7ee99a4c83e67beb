/* The calls that map the program's own handles in a reservation, give access to them and free it.
 */
#include "shim/calls/mappings/mappings.h"
#include "shim/calls/mappings/stand_in.h"
#include "shim/calls/memory/memory.h"
#include "shim/settle/settle.h"
#include "shim/space/tensors.h"

/* The arguments of one call. */
struct range_call {
    CUdeviceptr address;
    size_t size, offset;
    vmm_handle handle;
    unsigned long long flags;
    const CUmemAccessDesc *access;
    size_t access_count;
};

/* The pages that a range in the reservation touches. They may lie beyond its last. */
static struct pages pages_touched(struct allocation *reservation, CUdeviceptr address,
                                  size_t size) {
    const uint32_t first = page_index(reservation, address);
    return (struct pages){reservation, first,
                          size ? page_index(reservation, address + size - 1) + 1 : first};
}

/* The driver sees only the arena, so we keep a range inside its reservation. Our own allocations
 * have none: they must pass for cuMemAlloc's, which these calls refuse. All zero then. */
static struct pages pages_of_call(const struct range_call *call) {
    struct allocation *reservation = reservation_around(call->address);
    if (!reservation || !call->size ||
        call->size > reservation->base + reservation->reserved - call->address)
        return (struct pages){0};
    return pages_touched(reservation, call->address, call->size);
}

/* The stand-in that the program has mapped at this address of the reservation, or NULL. */
static struct stand_in *mapped_at(const struct allocation *reservation, CUdeviceptr address) {
    return reservation->mapped[page_index(reservation, address)];
}

static CUresult make_real(struct pages pages, struct terms terms) {
    CUresult result = CUDA_SUCCESS;
    const uint32_t end = MIN(pages.end, pages.allocation->page_count);
    for (uint32_t index = pages.first; index < end && !result; index++)
        if (pages.allocation->mapped[index])
            result = stand_in_make_real(pages.allocation->mapped[index], terms);
    return result;
}

/* Stand-ins that were unmapped and not released still have their contents in these pages. Fails if
 * any other is there. */
static CUresult vacate(struct pages pages, struct terms terms) {
    for (uint32_t index = pages.first; index < MIN(pages.end, pages.allocation->page_count);
         index++) {
        const struct stand_in *stand_in = pages.allocation->mapped[index];
        if (stand_in && stand_in->state != STAND_IN_LEFT)
            return CUDA_ERROR_INVALID_VALUE;
    }
    return make_real(pages, terms);
}

static CUresult free_addresses(void *argument, struct terms terms) {
    const struct range_call *call = argument;
    const struct pages pages = pages_of_call(call);
    struct allocation *reservation = pages.allocation;
    if (!reservation || call->size != reservation->reserved)
        return CUDA_ERROR_INVALID_VALUE;
    const CUresult result = vacate(pages, terms);
    if (result != CUDA_SUCCESS)
        return result;
    if (!reservation_is_empty(reservation, 0, reservation->page_count))
        return CUDA_ERROR_INVALID_VALUE;
    reservation_destroy(reservation);
    return CUDA_SUCCESS;
}

CUresult mappings_free_addresses(CUdeviceptr address, size_t size) {
    return slow_path(NULL, free_addresses, &(struct range_call){address, .size = size});
}

static void trace_map(CUdeviceptr address, size_t size) {
    CUdevice device = -1;
    if (trace_enabled)
        driver.cuCtxGetDevice(&device);
    TRACE("map", "\"gpu\":%d,\"address\":%llu,\"size\":%zu", device, address, size);
}

static void trace_unmap(CUdeviceptr address, size_t size) {
    TRACE("unmap", "\"address\":%llu,\"size\":%zu", address, size);
}

void mappings_mapped(CUdeviceptr address, size_t size, vmm_handle handle) {
    CALL_SCOPE;
    trace_map(address, size);
    LOCK_SCOPE;
    driver_memory_mapped(address, size, handle);
}

void mappings_unmapped(CUdeviceptr address, size_t size) {
    CALL_SCOPE;
    trace_unmap(address, size);
    LOCK_SCOPE;
    driver_memory_unmapped(address, size);
}

static bool is_first_mapping(const struct stand_in *stand_in, struct pages pages,
                             const struct range_call *call) {
    return stand_in && pages.allocation && stand_in->state == STAND_IN_LOOSE && !call->offset &&
           !call->flags && call->size == stand_in->part.size &&
           call->address % arena.page_size == 0 &&
           reservation_is_empty(pages.allocation, pages.first, pages.end);
}

static CUresult map_for_driver(struct pages pages, const struct range_call *call,
                               vmm_handle handle) {
    const CUresult result =
        driver.cuMemMap(call->address, call->size, call->offset, handle, call->flags);
    if (result == CUDA_SUCCESS)
        driver_memory_mapped(call->address, call->size, handle);
    if (result == CUDA_SUCCESS && pages.allocation)
        reservation_note(pages.allocation, pages.first, pages.end, NULL, PAGE_GETS_FOREIGN);
    return result;
}

static CUresult map(void *argument, struct terms terms) {
    const struct range_call *call = argument;
    struct stand_in *stand_in = stand_in_held(call->handle);
    const struct pages pages = pages_of_call(call);
    if ((arena_contains(call->address) && !pages.allocation) ||
        (stand_in_is_name(call->handle) && !stand_in))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = pages.allocation ? vacate(pages, terms) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS && is_first_mapping(stand_in, pages, call)) {
        stand_in_map(stand_in, pages);
        return CUDA_SUCCESS;
    }
    if (result == CUDA_SUCCESS && stand_in)
        result = stand_in_make_real(stand_in, terms);
    return result ? result : map_for_driver(pages, call, stand_in ? stand_in->real : call->handle);
}

CUresult mappings_map(CUdeviceptr address, size_t size, size_t offset, vmm_handle handle,
                      unsigned long long flags) {
    mappings_handle_came_first = false;
    if (!arena_contains(address) && !stand_in_is_name(handle))
        return RESULT_NOT_OURS;
    const CUresult result =
        slow_path(NULL, map, &(struct range_call){address, size, offset, handle, .flags = flags});
    if (result == CUDA_SUCCESS)
        trace_map(address, size);
    return result;
}

/* A range is cut into stretches: one stand-in's share of it, or all that lies between two. */
struct stretch {
    CUdeviceptr address;
    size_t size;
    struct stand_in *stand_in;
};

/* Moves on to the next, or from all zero to the first. Returns whether there is one. */
static bool next_stretch(const struct allocation *reservation, const struct range_call *call,
                         struct stretch *stretch) {
    const CUdeviceptr start = stretch->size ? stretch->address + stretch->size : call->address;
    const CUdeviceptr stop = call->address + call->size;
    if (start >= stop)
        return false;
    struct stand_in *stand_in = mapped_at(reservation, start);
    CUdeviceptr end = start;
    while (end < stop && mapped_at(reservation, end) == stand_in)
        end = page_address(reservation, page_index(reservation, end) + 1);
    *stretch = (struct stretch){start, MIN(end, stop) - start, stand_in};
    return true;
}

static bool is_whole_mapping(struct stretch stretch) {
    return stretch.size == stretch.stand_in->part.size && stretch.stand_in->state != STAND_IN_LEFT;
}

static bool has_gap(struct pages pages) {
    for (uint32_t index = pages.first; index < pages.end; index++) {
        const struct stand_in *stand_in = pages.allocation->mapped[index];
        if (stand_in ? stand_in->state == STAND_IN_LEFT
                     : reservation_is_empty(pages.allocation, index, index + 1))
            return true;
    }
    return false;
}

static CUresult unmap(const struct range_call *call) {
    const struct pages pages = pages_of_call(call);
    struct allocation *reservation = pages.allocation;
    if (!reservation || has_gap(pages))
        return CUDA_ERROR_INVALID_VALUE;
    for (struct stretch next = {0}; next_stretch(reservation, call, &next);)
        if (next.stand_in && !is_whole_mapping(next))
            return CUDA_ERROR_INVALID_VALUE;
    /* The driver's first, since only those can fail. */
    for (struct stretch next = {0}; next_stretch(reservation, call, &next);) {
        if (next.stand_in)
            continue;
        const CUresult result = driver.cuMemUnmap(next.address, next.size);
        if (result != CUDA_SUCCESS)
            return result;
        driver_memory_unmapped(next.address, next.size);
        const struct pages freed = pages_touched(reservation, next.address, next.size);
        reservation_note(reservation, freed.first, freed.end, NULL, PAGE_GETS_HOLE);
    }
    for (struct stretch next = {0}; next_stretch(reservation, call, &next);)
        if (next.stand_in)
            stand_in_unmap(next.stand_in);
    trace_unmap(call->address, call->size);
    return CUDA_SUCCESS;
}

/* Whether the range has weights that are likely to come back and are not in the pool: those of a
 * tensor that lives on, as in vLLM's sleep, or those that a trial has taken out. */
static bool has_unsettled_weights(const struct range_call *call) {
    LOCK_SCOPE;
    const struct pages pages = pages_of_call(call);
    const struct allocation *reservation = pages.allocation;
    for (uint32_t index = pages.first; index < pages.end && index < reservation->page_count;
         index++) {
        const struct page *page = &reservation->pages[index];
        if (page_holds_weights(page) && !page_is_absent(page) && !page_is_in_pool(page) &&
            (tensors_are_known(reservation) ? !page_is_unused(reservation, index)
                                            : page->was_shared))
            return true;
    }
    return false;
}

CUresult mappings_unmap(CUdeviceptr address, size_t size) {
    CALL_SCOPE;
    const struct range_call call = {address, .size = size};
    /* A sleep unmaps many ranges, and waits once at most. */
    static _Atomic uint64_t settled_in;
    if (settled_in != process.epoch && has_unsettled_weights(&call)) {
        settle_on_demand(clock_now() + CALL_PATIENCE);
        settled_in = process.epoch;
    }
    DRIVER_LOCK_SCOPE;
    return unmap(&call);
}

/* The GPUs that the call names, or 0 if it asks for anything but what our extents have: reading and
 * writing, by their GPU and its peers. */
static uint64_t granted_gpus(const struct stand_in *stand_in, const struct range_call *call) {
    uint64_t gpus = 0;
    for (const CUmemAccessDesc *next = call->access; next < call->access + call->access_count;
         next++) {
        if (next->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
            next->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE ||
            !device_is_open_to(stand_in->device, next->location.id))
            return 0;
        gpus |= UINT64_C(1) << next->location.id;
    }
    return gpus;
}

/* What the driver protects stays as it is, so shared pages stay read-only. Gives RESULT_NOT_OURS if
 * the stand-in cannot have this access. */
static CUresult grant(struct stretch stretch, const struct range_call *call, struct terms terms) {
    struct stand_in *stand_in = stretch.stand_in;
    const uint64_t own = UINT64_C(1) << stand_in->device->ordinal;
    const uint64_t gpus = is_whole_mapping(stretch) ? granted_gpus(stand_in, call) : 0;
    if (!gpus)
        return RESULT_NOT_OURS;
    if (stand_in->state == STAND_IN_MAPPED) {
        if (!(gpus & own) || !process.sharing ||
            !reservation_accepts(stand_in->reservation, stand_in->device))
            return RESULT_NOT_OURS;
        const CUresult result = stand_in_back(stand_in, terms);
        if (result != CUDA_SUCCESS)
            return result == CUDA_ERROR_OUT_OF_MEMORY ? result : RESULT_NOT_OURS;
    }
    stand_in->peers |= gpus & ~own;
    return CUDA_SUCCESS;
}

static CUresult set_access(void *argument, struct terms terms) {
    const struct range_call *call = argument;
    const struct pages pages = pages_of_call(call);
    if (!pages.allocation || !call->access || !call->access_count || has_gap(pages))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = CUDA_SUCCESS;
    for (struct stretch next = {0}; !result && next_stretch(pages.allocation, call, &next);)
        if (next.stand_in && (result = grant(next, call, terms)) == RESULT_NOT_OURS)
            result = stand_in_make_real(next.stand_in, terms);
    for (struct stretch next = {0}; !result && next_stretch(pages.allocation, call, &next);)
        if (!next.stand_in)
            result =
                driver.cuMemSetAccess(next.address, next.size, call->access, call->access_count);
    return result;
}

CUresult mappings_set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                             size_t count) {
    struct range_call call = {address, size, .access = access, .access_count = count};
    return slow_path(NULL, set_access, &call);
}

static CUresult pin(void *argument, struct terms terms) {
    const struct range_call *call = argument;
    struct allocation *reservation = reservation_around(call->address);
    if (!reservation)
        return CUDA_ERROR_INVALID_VALUE;
    struct reach reach = {call->address, call->address + call->size, true};
    if (!call->size)
        reach = reach_of(reservation, call->address, true);
    const size_t size =
        MIN(reach.end - reach.first, reservation->base + reservation->reserved - reach.first);
    return make_real(pages_touched(reservation, reach.first, size), terms);
}

CUresult mappings_pin(CUdeviceptr address, size_t size) {
    return slow_path(NULL, pin, &(struct range_call){address, .size = size});
}
