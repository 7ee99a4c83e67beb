#include "shim/calls/pointers/describe.h"

#include "shim/calls/mappings/stand_in.h"
#include "shim/space/allocation.h"

/* Far above any of the driver's, which counts up. */
#define BUFFER_ID_BASE (UINT64_C(1) << 62)

static struct description describe_mapping(const struct allocation *reservation,
                                           CUdeviceptr address) {
    const struct stand_in *stand_in = reservation->mapped[page_index(reservation, address)];
    struct description it = {POINTS_TO_DRIVERS_MAPPING, .range_base = reservation->base,
                             .range_size = reservation->reserved};
    if (!stand_in)
        return it;
    it.kind = stand_in->state == STAND_IN_LEFT ? POINTS_TO_NOTHING : POINTS_TO_MAPPING;
    it.base = stand_in_address(stand_in);
    it.size = stand_in->part.size;
    it.id = stand_in->name;
    it.device = stand_in->device;
    if (stand_in->state != STAND_IN_MAPPED)
        it.gpus = UINT64_C(1) << it.device->ordinal | stand_in->peers;
    it.handle_types = stand_in->properties.requestedHandleTypes;
    it.fit_for_rdma = stand_in->properties.allocFlags.gpuDirectRDMACapable;
    return it;
}

/* A record is recycled under a new serial, and owns its addresses only once it is whole. */
struct description describe(CUdeviceptr address) {
    const struct allocation *found = allocation_at(address);
    if (found && found->reserved)
        return describe_mapping(found, address);
    const uint64_t serial = found ? found->serial : 0;
    if (!serial || allocation_at(address) != found || found->life != ALLOCATION_LIVE)
        return (struct description){0};
    const struct block block = block_at(found, address);
    const struct device *device = found->device;
    struct description it = {.range_base = block.base,
                             .base = block.base,
                             .range_size = block.size,
                             .size = block.size,
                             .id = BUFFER_ID_BASE + serial * MOST_BLOCKS + block.index,
                             .device = device,
                             .gpus = UINT64_C(1) << device->ordinal | device->vmm.peers,
                             .context = found->context,
                             .stream_pool = found->stream_pool,
                             .sync_memops = found->sync_memops,
                             .fit_for_ipc = !found->stream_pool && !found->opened,
                             .fit_for_rdma =
                                 device->vmm.properties.allocFlags.gpuDirectRDMACapable};
    it.kind = found->serial == serial && block.size ? POINTS_TO_ALLOCATION : POINTS_TO_NOTHING;
    return it;
}
