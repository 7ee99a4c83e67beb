#include "shim/space/peer_access.h"

#include "shim/space/extent.h"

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
