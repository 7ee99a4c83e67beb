#include "shim/space/extent.h"

#include <unistd.h>

#include "shim/base/thread.h"
#include "shim/space/pressure.h"
#include "shim/space/swap/swapped.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

static uint64_t last_stamp;

struct extent *extent_from(const struct allocation *allocation, uint32_t index, uint32_t end) {
    for (; index < end; index++)
        if (allocation->pages[index].extent)
            return allocation->pages[index].extent;
    return NULL;
}

bool extent_is_in_pool(const struct allocation *allocation, const struct extent *extent) {
    for (uint32_t index = extent->first; index < extent->end; index++)
        if (page_is_in_pool(&allocation->pages[index]))
            return true;
    return false;
}

bool extent_has_excluded_page(const struct allocation *allocation, const struct extent *extent) {
    for (uint32_t index = extent->first; index < extent->end; index++)
        if (allocation->pages[index].excluded)
            return true;
    return false;
}

CUresult extent_create_handle(struct extent *extent, const struct device *device) {
    const size_t bytes = extent_bytes(extent);
    neighbours_note_held(device->id, (int64_t)bytes);
    const CUresult result = vmm_create(&device->vmm, bytes, &extent->handle);
    if (result == CUDA_SUCCESS)
        extent->made_on = device;
    else
        neighbours_note_held(device->id, -(int64_t)bytes);
    return result;
}

/* Neighbours are told before the memory is gone, and not while this process waits for theirs. */
static CUresult create_on_gpu(struct device *device, struct extent *extent, bool transient,
                              struct terms terms) {
    struct pressure pressure = {.is_step = terms.host == HOST_NOT_YET,
                                .has_fallback = terms.has_fallback};
    CUresult result = CUDA_SUCCESS;
    do {
        if (transient)
            device_begin_transient(device);
        result = extent_create_handle(extent, device);
        if (transient && result != CUDA_SUCCESS)
            device_end_transient(device);
    } while (result == CUDA_ERROR_OUT_OF_MEMORY &&
             pressure_relieve(&pressure, device, extent_bytes(extent), terms.deadline));
    return result;
}

static CUresult create_on_host(struct allocation *allocation, struct extent *extent) {
    const CUresult result =
        host_memory_create(allocation->device, extent_bytes(extent), &extent->handle);
    if (result == CUDA_SUCCESS) {
        extent->stands_in_on = allocation->device;
        allocation->host_first_bytes = excess(allocation->host_first_bytes, extent_bytes(extent));
    }
    return result;
}

static CUresult create_handle(struct allocation *allocation, struct extent *extent, bool transient,
                              struct terms terms) {
    struct device *device = allocation->device;
    if (terms.host == HOST_NEVER)
        return create_on_gpu(device, extent, transient, terms);
    if ((terms.host == HOST_FIRST || (allocation->host_first_bytes && allocation->absent_pages)) &&
        create_on_host(allocation, extent) == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    const bool due = host_memory_is_due(terms);
    if (due && device->host_bytes)
        terms.deadline = 0;
    const CUresult result = create_on_gpu(device, extent, transient, terms);
    return result == CUDA_ERROR_OUT_OF_MEMORY && due ? create_on_host(allocation, extent) : result;
}

struct extent *extent_of_handle(struct pages pages, vmm_handle handle) {
    struct extent *extent = malloc(sizeof *extent);
    if (extent)
        *extent = (struct extent){
            .state = EXTENT_PRIVATE, .first = pages.first, .end = pages.end, .handle = handle};
    return extent;
}

CUresult extent_create(struct pages pages, bool announce, struct extent **out, struct terms terms) {
    thread_expect_nobody_waits("allocate");
    struct extent *extent = extent_of_handle(pages, 0);
    const CUresult result = extent ? create_handle(pages.allocation, extent, announce, terms)
                                   : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        free(extent);
        return result;
    }
    if (announce && extent->stands_in_on)
        device_begin_transient(pages.allocation->device);
    *out = extent;
    return CUDA_SUCCESS;
}

CUresult extent_import(const struct found *found, struct extent **out) {
    struct extent *extent = extent_of_handle((struct pages){NULL, found->first, found->end}, 0);
    CUresult result = extent ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_ERROR_OUT_OF_MEMORY;
    if (extent && found->descriptor >= 0) {
        extent->state = EXTENT_HELD;
        extent->imported = true;
        extent->reference = found->reference;
        result = vmm_import(found->descriptor, &extent->handle);
    }
    if (found->descriptor >= 0)
        close(found->descriptor);
    if (result == CUDA_SUCCESS) {
        *out = extent;
    } else {
        request_release(found->reference);
        free(extent);
    }
    return result;
}

bool extent_expect(struct extent *extent, const struct digest *digests) {
    const size_t size = (extent->end - extent->first) * sizeof *digests;
    extent->expected = malloc(size);
    if (extent->expected)
        memcpy(extent->expected, digests, size);
    return extent->expected;
}

bool extent_can_be_exported(const struct extent *extent) {
    if (!extent->imported)
        return !extent->stands_in_on && !extent->programs_handle;
    int descriptor = -1;
    descriptor_hold_forks();
    bool exported = vmm_export(extent->handle, &descriptor) == CUDA_SUCCESS;
    if (exported)
        close(descriptor);
    descriptor_allow_forks();
    return exported;
}

void extent_destroy(struct extent *extent) {
    thread_expect_nobody_waits("release memory");
    if (!extent->swapped)
        driver.cuMemRelease(extent->handle);
    if (extent->stands_in_on && extent->swapped)
        extent->stands_in_on->swapped_bytes -= extent_bytes(extent);
    else if (extent->stands_in_on)
        host_memory_note_released(extent->stands_in_on, extent_bytes(extent));
    else if (extent->made_on && extent->state != EXTENT_SHARED)
        neighbours_note_held(extent->made_on->id, -(int64_t)extent_bytes(extent));
    backup_drop(extent);
    const bool is_pools =
        extent->state == EXTENT_SHARED || (extent->state == EXTENT_HELD && !extent->taken);
    if (is_pools ? extent->is_overwritten : !extent->is_left)
        request_end_offer(extent->reference);
    request_release(extent->reference);
    free(extent->expected);
    free(extent);
}

void extent_install(struct allocation *allocation, struct extent *extent, bool present) {
    for (uint32_t index = extent->first; index < extent->end; index++)
        allocation->pages[index].extent = present ? extent : NULL;
    extent->stamp = ++last_stamp;
    extent->copied_in = 0;
    process.usage_version++;
    if (allocation_holds_weights(allocation))
        allocation_note_offers_due(allocation);
}

CUresult extent_map(const struct allocation *allocation, const struct extent *extent,
                    bool writable) {
    return vmm_map(&allocation->device->vmm, page_address(allocation, extent->first),
                   extent_bytes(extent), extent->handle, writable);
}

CUresult extent_map_aside(const struct allocation *allocation, const struct extent *extent,
                          CUdeviceptr address, bool writable) {
    return vmm_map(&(struct vmm){.device = allocation->device->ordinal}, address,
                   extent_bytes(extent), extent->handle, writable);
}

static CUresult protect(const struct allocation *allocation, const struct extent *extent,
                        bool writable) {
    process.usage_version++;
    return vmm_protect(&allocation->device->vmm, page_address(allocation, extent->first),
                       extent_bytes(extent), writable);
}

CUresult extent_seal(struct allocation *allocation, struct extent *extent) {
    /* First, because a failure may leave it read-only for some devices. */
    extent_apply(extent, EXTENT_GETS_SEAL);
    process.has_sealed = true;
    process.epoch++;
    const CUresult result = protect(allocation, extent, false);
    if (result != CUDA_SUCCESS)
        extent_unseal(allocation, extent);
    return result;
}

CUresult extent_unseal(struct allocation *allocation, struct extent *extent) {
    const CUresult result = protect(allocation, extent, true);
    if (result == CUDA_SUCCESS)
        extent_apply(extent, EXTENT_GETS_UNSEAL);
    allocation_note_offers_due(allocation);
    return result;
}

void extent_remove(struct allocation *allocation, struct extent *extent) {
    if (extent->state != EXTENT_HELD)
        vmm_unmap(page_address(allocation, extent->first), extent_bytes(extent));
    extent_install(allocation, extent, false);
    extent_destroy(extent);
}

void extent_apply(struct extent *extent, enum extent_event event) {
    const enum extent_state after = extent_after(extent->state, event);
    if (after == EXTENT_FORBIDDEN)
        log_warn("internal error: an extent in state %d cannot take event %d", extent->state,
                 event);
    else
        extent->state = after;
    extent->stays_sealed = false;
    extent->copied_in = 0;
    extent->stamp = ++last_stamp;
}

/* `event` names it in the trace. */
static void note_shared(struct allocation *allocation, struct extent *extent, const char *event) {
    free(extent->expected);
    extent->expected = NULL;
    for (uint32_t index = extent->first; index < extent->end; index++) {
        allocation->pages[index].was_shared = allocation->pages[index].in_model = true;
        allocation->pages[index].offered = false;
        allocation->pages[index].free_pages_at_failed_copy = 0;
        allocation->pages[index].reason = REASON_PENDING;
    }
    part_set_predicted(allocation->device, allocation->pages[extent->first].part, true);
    process.has_shared = process.has_sealed = true;
    process.epoch++;
    process.usage_version++;
    TRACE(event, "\"gpu\":%d,\"address\":%llu,\"size\":%zu", allocation->device->ordinal,
          page_address(allocation, extent->first), extent_bytes(extent));
}

void extent_note_attached(struct allocation *allocation, struct extent *extent) {
    extent_apply(extent, EXTENT_GETS_ATTACH);
    /* Pages that come back, as after a trial, have used their part of the credit already. */
    for (uint32_t index = extent->first; index < extent->end; index++)
        allocation->device->attached_bytes +=
            allocation->pages[index].was_shared ? 0 : arena.page_size;
    note_shared(allocation, extent, "attach");
}

struct offer_request extent_describe(const struct allocation *allocation,
                                     const struct extent *extent) {
    const bool has_offer =
        extent->state != EXTENT_SHARED && extent->reference.keeper == client_keeper();
    return (struct offer_request){allocation_place(allocation, extent->first, extent->end),
                                  allocation->pages[extent->first].part->serial,
                                  has_offer ? extent->reference.extent : 0, .passing = true};
}

enum commit_outcome extent_publish(struct allocation *allocation, struct extent *extent,
                                   const struct digest *digests, struct extent **held,
                                   CUresult *error) {
    struct offer_request request = extent_describe(allocation, extent);
    /* Mode read adds nothing to the pool, but puts back what it has taken. */
    request.has_strangers = extent_is_orphan(extent) && extent_can_be_exported(extent);
    bool gives = extent->state == EXTENT_SEALED || request.has_strangers;
    for (uint32_t index = extent->first; index < extent->end; index++) {
        gives &= settings.mode != MODE_READ || allocation->pages[index].matched;
        request.passing &= allocation->pages[index].origin == ORIGIN_SENT;
    }
    struct found found = {0};
    int descriptor = -1;
    DEVICE_SCOPE(allocation->device);
    descriptor_hold_forks();
    *error = gives ? vmm_export(extent->handle, &descriptor) : CUDA_SUCCESS;
    const enum commit_outcome outcome =
        request_commit(&request, digests, *error ? -1 : descriptor, &found);
    if (gives && *error == CUDA_SUCCESS)
        close(descriptor);
    found.first = extent->first;
    found.end = extent->end;
    if (outcome < COMMIT_DECLINED && extent->state == EXTENT_SEALED)
        extent_end_offer(extent);
    if (outcome == COMMIT_DUPLICATE)
        *error = extent_import(&found, held);
    descriptor_allow_forks();
    if (outcome == COMMIT_STORED || outcome == COMMIT_LOST) {
        extent_apply(extent, EXTENT_GETS_COMMIT);
        extent->reference = found.reference;
        note_shared(allocation, extent, "commit");
    }
    return outcome;
}

void extent_hold(struct allocation *allocation, struct extent *held, struct extent *replaced) {
    if (replaced) {
        held->matched = replaced->matched;
        extent_remove(allocation, replaced);
    }
    extent_install(allocation, held, true);
}

bool extent_count_match(struct extent *held) {
    return ++held->matched >= held->end - held->first;
}

void extent_end_offer(struct extent *extent) {
    request_end_offer(extent->reference);
    extent->reference = (struct reference){0};
    extent->offered = (struct digest){0};
}
