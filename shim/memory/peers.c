#include "shim/memory/peers.h"

#include "shim/memory/extent.h"

/* Only the peer's page tables change, so this needs no drain. */
static bool open_mappings(const struct device *owner, const struct device *peer) {
    const struct vmm access = {.device = peer->ordinal};
    bool opened = true;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        for (const struct extent *extent = extent_from(next, 0, next->page_count);
             extent && next->device == owner;
             extent = extent_from(next, extent->end, next->page_count))
            if (extent->state != EXTENT_HELD)
                opened &= !vmm_protect(&access, page_address(next, extent->first),
                                       extent_bytes(extent), extent->state == EXTENT_PRIVATE);
    return opened;
}

void peers_update(void) {
    for (struct device *owner = devices; owner; owner = owner->next)
        for (const struct device *peer = devices; peer; peer = peer->next) {
            const uint64_t bit = UINT64_C(1) << peer->ordinal;
            int connected = 0;
            if (peer == owner || owner->support != SUPPORT_PRESENT || (owner->vmm.peers & bit) ||
                !device_has_context(peer) ||
                driver.cuDeviceCanAccessPeer(&connected, peer->ordinal, owner->ordinal) ||
                !connected)
                continue;
            if (open_mappings(owner, peer))
                owner->vmm.peers |= bit;
            else
                log_warn("the driver refuses GPU %d access to memory of GPU %d; "
                         "WEIGHTPOOL_MODE=off avoids this",
                         peer->ordinal, owner->ordinal);
        }
}
