/* Memory that a library registers for DMA, with no call of the driver. */
#include "shim/calls/pointers/pointers.h"
#include "shim/space/allocation.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

bool memory_before_dma(const char *call, CUdeviceptr address, size_t size) {
    if (!memory_active || !arena_contains(address))
        return true;
    CALL_SCOPE;
    const CUdeviceptr end = address + MIN(size, arena.base + arena.size - address);
    const struct allocation *last = NULL;
    for (CUdeviceptr at = address; at == address || at < end;
         at = (at | (arena.page_size - 1)) + 1) {
        const struct allocation *allocation = allocation_at(at);
        const CUresult result =
            allocation && allocation != last ? memory_pin(at, end - at) : CUDA_SUCCESS;
        last = allocation;
        if (result != CUDA_SUCCESS) {
            log_warn(
                "%s fails: its GPU memory could not be made private (%s), and a device's write "
                "would change what other processes read",
                call, driver_error_name(result));
            return false;
        }
    }
    return true;
}
