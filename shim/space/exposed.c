#include "shim/space/exposed.h"

#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/move.h"
#include "shim/space/offers.h"
#include "shim/space/release.h"
#include "shim/space/slab.h"

/* -- Peer access -- */

_Atomic bool peer_access_is_partial;

/* Only the peer's page tables change, so this needs no drain. */
static bool set_access(const struct device *owner, const struct device *peer, bool open) {
    bool done = true;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next) {
            CUmemAccess_flags flags = extent->state == EXTENT_PRIVATE
                                          ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                          : CU_MEM_ACCESS_FLAGS_PROT_READ;
            if (next->device == owner && extent->state != EXTENT_HELD)
                done &=
                    !vmm_grant(peer->ordinal, page_address(next, extent->first),
                               extent_bytes(extent), open ? flags : CU_MEM_ACCESS_FLAGS_PROT_NONE);
        }
    return done;
}

static void connect_to(struct device *owner, const struct device *peer) {
    int connected = 0;
    if (driver.cuDeviceCanAccessPeer(&connected, peer->ordinal, owner->ordinal) || !connected)
        return;
    const bool opened = set_access(owner, peer, true);
    /* A peer that keeps any access has to be counted, or a seal would leave it able to write. */
    if (opened || !set_access(owner, peer, false))
        owner->vmm.peers |= UINT64_C(1) << peer->ordinal;
    if (!opened)
        log_warn("the driver refuses GPU %d access to memory of GPU %d; "
                 "WEIGHTPOOL_MODE=off avoids this",
                 peer->ordinal, owner->ordinal);
}

void peer_access_update(void) {
    for (struct device *owner = devices; owner; owner = owner->next)
        for (const struct device *peer = devices; peer; peer = peer->next) {
            if (owner->support != SUPPORT_PRESENT || device_is_open_to(owner, peer->ordinal) ||
                !device_has_context(peer))
                continue;
            connect_to(owner, peer);
            if (!device_is_open_to(owner, peer->ordinal))
                peer_access_is_partial = true;
        }
}

/* -- Pinning -- */

static CUresult replace_unexportable(struct allocation *allocation, struct terms terms) {
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = 0, end = 0; index < allocation->page_count && !result; index = end) {
        end = allocation->pages[index].extent->end;
        if (!extent_can_be_exported(allocation->pages[index].extent))
            result = move_to_copy((struct pages){allocation, index, end}, terms);
    }
    return result;
}

CUresult pinning_prepare(struct allocation *allocation, struct terms terms) {
    if (allocation->opened || allocation->exported)
        return CUDA_SUCCESS;
    slab_forget_holes(allocation);
    /* On a full card a copy goes to the host first, which may free the room that it then takes. */
    const CUresult result = allocation->pinned ? CUDA_SUCCESS : backing_pin(allocation, terms);
    offers_update();
    return result == CUDA_SUCCESS ? replace_unexportable(allocation, terms_with(terms, HOST_NEVER))
                                  : result;
}

CUresult pinning_export(struct allocation *allocation, struct terms terms) {
    const CUresult result = pinning_prepare(allocation, terms);
    allocation->exported = result == CUDA_SUCCESS;
    return result;
}

CUresult pinning_exclude(struct allocation *allocation, uint32_t first, uint32_t end,
                         struct terms terms) {
    const CUresult result =
        backing_make_mutable(allocation, first, end, REASON_PINNED, terms_with(terms, HOST_NEVER));
    if (result != CUDA_SUCCESS)
        return result;
    for (uint32_t index = first; index < end; index++)
        allocation->pages[index].excluded = true;
    /* A move that waits for its drain is out of date now. */
    EACH_EXTENT_IN (extent, allocation, first, end)
        extent_install(allocation, extent, true);
    allocation_set_reason(allocation, first, end, REASON_PINNED);
    offers_update();
    return CUDA_SUCCESS;
}

void pinning_note_sync_memops(struct allocation *allocation, bool enabled) {
    allocation->sync_memops = enabled;
}

/* -- Another process's memory -- */

struct allocation *opened_begin(struct device *owner, CUcontext context, size_t size) {
    struct allocation *allocation = allocation_create(owner, context, size);
    if (allocation)
        allocation->life = ALLOCATION_BUSY;
    return allocation;
}

CUresult opened_add_extent(struct allocation *allocation, const struct found *found) {
    struct extent *extent = NULL;
    CUresult result = extent_import(found, &extent);
    if (result != CUDA_SUCCESS)
        return result;
    result = extent_map(allocation, extent, true);
    if (result != CUDA_SUCCESS) {
        extent_destroy(extent);
        return result;
    }
    extent_apply(extent, EXTENT_GETS_TAKE);
    extent_install(allocation, extent, true);
    allocation_note_mapped(allocation, extent->end - extent->first);
    for (uint32_t index = extent->first; index < extent->end; index++)
        allocation_keep_private(allocation, index, REASON_PINNED);
    return CUDA_SUCCESS;
}

void opened_narrow(struct allocation *allocation, uint32_t block_size, uint32_t index) {
    bitmap_put(allocation->live_blocks, index, true);
    allocation->block_size = block_size;
}

void opened_finish(struct allocation *allocation, struct digest secret) {
    allocation->life = ALLOCATION_LIVE;
    allocation->pinned = true;
    allocation->ipc_secret = secret;
}

void opened_retain(struct allocation *allocation) {
    allocation->opened++;
}

CUresult opened_close(struct allocation *allocation) {
    if (allocation->opened == 1)
        return release_when_idle(allocation);
    allocation->opened--;
    return CUDA_SUCCESS;
}
