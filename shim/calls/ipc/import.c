#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "shim/base/descriptor.h"
#include "shim/calls/ipc/ipc.h"
#include "shim/member/first_use.h"
#include "shim/space/opened.h"
#include "shim/space/peer_access.h"
#include "shim/space/release.h"
#include "shim/sync/lock.h"

static struct device *device_with_id(struct gpu_id id) {
    LOCK_SCOPE;
    int count = 0;
    driver.cuDeviceGetCount(&count);
    for (CUdevice ordinal = 0; ordinal < count; ordinal++) {
        struct device *device = device_get(ordinal);
        if (device && memcmp(&device->id, &id, sizeof id) == 0)
            return device;
    }
    return NULL;
}

/* Once the exporter is gone, anybody may take its socket's name. */
static int ask(const struct ipc_handle *handle, struct message *message) {
    struct sockaddr_un address;
    const socklen_t size = ipc_socket_address(handle->socket_name, &address);
    int connection =
        descriptor_raise(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (connection < 0)
        return -errno;
    int error = -EACCES;
    if (connect(connection, (struct sockaddr *)&address, size) != 0)
        error = -errno;
    else if (ipc_is_trusted(connection))
        error = message_exchange(connection, message, clock_now() + IPC_DEADLINE);
    close(connection);
    return error;
}

/* Two processes may be opening each other's handles, and each needs its lock to answer. */
static int ask_unlocked(const struct ipc_handle *handle, struct message *message) {
    UNLOCKED_SCOPE;
    const int error = ask(handle, message);
    errno = -error;
    if (error)
        log_warn("cannot open an IPC handle: %m; its process must be alive, of the same user, "
                 "and in the same network namespace");
    return error;
}

/* Lets go of the lock for each request. */
static CUresult fetch(struct allocation *allocation, const struct ipc_handle *handle) {
    const uint64_t serial = allocation->serial;
    CUresult result = CUDA_SUCCESS;
    while (result == CUDA_SUCCESS && allocation->absent_pages) {
        const uint32_t first = allocation->page_count - allocation->absent_pages;
        struct message message;
        message_init(&message, REQUEST_IPC_EXTENT);
        message.body.ipc.first = first;
        memcpy(message.body.ipc.handle, handle, sizeof *handle);
        descriptor_hold_forks();
        const int error = ask_unlocked(handle, &message);
        const struct ipc_reply *reply = &message.body.exported;
        bool fits = !error && allocation->serial == serial && message.header.status == REPLY_OK &&
                    reply->page_size == arena.page_size && reply->first == first &&
                    reply->end > first && reply->end <= allocation->page_count;
        if (!fits && !error && message.descriptor >= 0)
            close(message.descriptor);
        result = fits ? opened_add_extent(
                            allocation, &(struct found){{0}, first, reply->end, message.descriptor})
                      : CUDA_ERROR_INVALID_HANDLE;
        descriptor_allow_forks();
    }
    if (result != CUDA_SUCCESS && allocation->serial == serial)
        release_now(allocation);
    return result;
}

static struct allocation *already_open(const struct ipc_handle *handle, CUcontext context) {
    for (struct allocation *next = arena.allocations; next; next = next->next)
        if (next->opened && next->life == ALLOCATION_LIVE && next->context == context &&
            digest_equal(next->ipc_secret, handle->secret))
            return next;
    return NULL;
}

static CUresult open_handle(const struct ipc_handle *handle, struct device *owner,
                            CUdeviceptr *address) {
    CUcontext context = NULL;
    const struct device *here = device_current(&context);
    if (!here)
        return CUDA_ERROR_INVALID_CONTEXT;
    peer_access_update();
    if (!device_is_open_to(owner, here->ordinal))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;

    struct allocation *allocation = already_open(handle, context);
    if (!allocation) {
        allocation = opened_begin(owner, context, handle->size);
        if (!allocation)
            return CUDA_ERROR_OUT_OF_MEMORY;

        CUresult result = fetch(allocation, handle);
        if (result != CUDA_SUCCESS)
            return result;
        if (handle->block_size)
            opened_narrow(allocation, handle->block_size, handle->block_index);
        opened_finish(allocation, handle->secret);
    }
    opened_retain(allocation);
    *address = allocation->base + handle->block_index * block_stride(handle->block_size);
    return CUDA_SUCCESS;
}

CUresult memory_ipc_open(CUdeviceptr *address, CUipcMemHandle given, unsigned flags) {
    struct ipc_handle handle;
    memcpy(&handle, &given, sizeof handle);
    if (handle.magic != IPC_MAGIC)
        return RESULT_NOT_OURS;
    if (handle.block_index >= MOST_BLOCKS || !address || !handle.size ||
        flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        return CUDA_ERROR_INVALID_VALUE;
    if (ipc_is_own(&handle))
        return CUDA_ERROR_INVALID_CONTEXT;
    CALL_SCOPE;
    CUresult result = driver.cuCtxGetDevice(&(CUdevice){0});
    if (result != CUDA_SUCCESS)
        return result;
    struct device *owner = device_with_id(handle.gpu);
    if (!owner || !first_use_probe_device(owner))
        return CUDA_ERROR_INVALID_DEVICE;
    DRIVER_LOCK_SCOPE;
    return open_handle(&handle, owner, address);
}

CUresult memory_ipc_close(CUdeviceptr address) {
    if (!arena_contains(address))
        return RESULT_NOT_OURS;
    CALL_SCOPE;
    DRIVER_LOCK_SCOPE;
    struct allocation *allocation = allocation_at(address);
    if (!allocation || block_at(allocation, address).base != address ||
        allocation->life != ALLOCATION_LIVE || !allocation->opened)
        return CUDA_ERROR_INVALID_VALUE;
    return opened_close(allocation);
}
