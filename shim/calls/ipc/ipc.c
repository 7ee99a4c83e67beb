/* Legacy IPC on our memory, which the driver refuses for VMM.
 *
 * A handle names a socket of the exporting process, and a secret. The importer fetches each
 * extent's descriptor from there, and maps them side by side in its own arena. No keeper takes
 * part. Each request has a connection of its own, so that a slow importer holds up no other. */
#include "shim/calls/ipc/ipc.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "shim/arbiter/protocol.h"
#include "shim/base/descriptor.h"
#include "shim/base/thread.h"
#include "shim/member/first_use.h"
#include "shim/space/exposed.h"
#include "shim/space/extent.h"
#include "shim/space/release.h"

#define IPC_MAGIC UINT32_C(0x33637077)
#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)

/* The 64 bytes of a CUipcMemHandle. */
struct ipc_handle {
    uint32_t magic;
    uint32_t block_size; /* if the program gets only that block of a slab, or 0 */
    uint64_t socket_name;
    uint64_t serial;
    uint64_t size : 48, block_index : 16;
    struct gpu_id gpu;
    struct digest secret;
};

_Static_assert(sizeof(struct ipc_handle) == sizeof(CUipcMemHandle), "it travels as one");

static struct {
    struct kept_descriptor listener;
    _Atomic uint64_t name;
    struct digest key;
    bool running;
} server;

/* Abstract, so that it needs no directory and leaves nothing behind. */
static socklen_t socket_address(uint64_t name, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "weightpool-%016" PRIx64, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

void ipc_forget_process(void) {
    descriptor_drop(&server.listener);
}

static struct ipc_handle handle_of(const struct allocation *allocation, uint32_t block) {
    struct ipc_handle handle = {
        .magic = IPC_MAGIC,
        .socket_name = server.name,
        .serial = allocation->serial,
        .size = allocation->size,
        .gpu = allocation->device->id,
        .secret = digest_extend(server.key, &allocation->serial, sizeof allocation->serial)};
    if (allocation->is_slab) {
        handle.block_size = allocation->block_size;
        handle.block_index = (uint16_t)block;
        handle.size = pages_bytes(allocation->page_count);
        handle.secret = digest_extend(handle.secret, &block, sizeof block);
    }
    return handle;
}

static const struct allocation *find_allocation(const struct message *request) {
    struct ipc_handle given;
    memcpy(&given, request->body.ipc.handle, sizeof given);
    for (const struct allocation *next = arena.allocations; next; next = next->next) {
        if (!next->exported || next->life != ALLOCATION_LIVE)
            continue;
        const struct ipc_handle handle = handle_of(next, given.block_index);
        if (memcmp(&handle, &given, sizeof handle) == 0)
            return request->body.ipc.first < next->page_count ? next : NULL;
    }
    return NULL;
}

/* Holds back forks. The caller allows them when it has closed the reply's descriptor. */
static void replace_with_reply(struct message *message) {
    DRIVER_LOCK_SCOPE;
    descriptor_hold_forks();
    const struct allocation *allocation = find_allocation(message);
    const struct extent *extent =
        allocation ? allocation->pages[message->body.ipc.first].extent : NULL;
    DEVICE_SCOPE(allocation ? allocation->device : devices);
    message_init(message, REQUEST_IPC_EXTENT);
    int descriptor = -1;
    if (extent && vmm_export(extent->handle, &descriptor) == CUDA_SUCCESS) {
        message->descriptor = descriptor;
        message->body.exported = (struct ipc_reply){arena.page_size, extent->first, extent->end};
    } else {
        message->header.status = REPLY_ABSENT;
    }
}

static void answer(int connection) {
    struct message message;
    if (poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, REQUEST_DEADLINE) != 1 ||
        message_receive(connection, &message, TO_KEEPER) != 0)
        return;
    if (message.descriptor >= 0)
        close(message.descriptor);
    if (message.header.kind != REQUEST_IPC_EXTENT || process.exiting)
        return;
    replace_with_reply(&message);
    message_send(connection, &message, TO_CLIENT);
    if (message.descriptor >= 0)
        close(message.descriptor);
    descriptor_allow_forks();
}

/* Whether the other end is the same user, or one of the two is root. */
static bool is_trusted(int connection) {
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.uid == geteuid() || peer.uid == 0 || geteuid() == 0);
}

/* The program may have closed the socket. Its name is free again then. */
static int listener(void) {
    if (descriptor_of(&server.listener) >= 0)
        return server.listener.number;
    struct sockaddr_un address;
    const socklen_t size = socket_address(server.name, &address);
    if (descriptor_keep(&server.listener, socket(AF_UNIX, SOCKET_TYPE, 0)) &&
        (bind(server.listener.number, (struct sockaddr *)&address, size) != 0 ||
         listen(server.listener.number, SOMAXCONN) != 0))
        descriptor_drop(&server.listener);
    return descriptor_of(&server.listener);
}

static int lock_and_listen(void) {
    LOCK_SCOPE;
    return listener();
}

static int lock_and_accept(void) {
    LOCK_SCOPE;
    return descriptor_raise(accept4(listener(), NULL, NULL, SOCK_CLOEXEC));
}

static void *serve(void *unused) {
    while (!process.exiting) {
        struct pollfd waiting = {.fd = lock_and_listen(), .events = POLLIN};
        if (poll(&waiting, 1, IPC_CHECK_INTERVAL) != 1)
            continue;
        const int connection = lock_and_accept();
        if (connection < 0) {
            clock_sleep(IPC_CHECK_INTERVAL / 10);
            continue;
        }
        if (is_trusted(connection))
            answer(connection);
        close(connection);
    }
    return unused;
}

static bool start_server(void) {
    if (!server.name) {
        server.key = digest_unique();
        server.name = digest_unique_id();
    }
    if (listener() >= 0 && !server.running)
        server.running = thread_start("weightpool-ipc", serve, NULL);
    return listener() >= 0 && server.running;
}

struct export {
    CUdeviceptr address;
    struct ipc_handle handle;
};

static CUresult prepare(void *argument, struct terms terms) {
    struct export *export = argument;
    struct allocation *allocation = allocation_at(export->address);
    if (!allocation || allocation->life != ALLOCATION_LIVE || allocation->stream_pool ||
        allocation->opened || allocation->reserved ||
        !allocation_holds(allocation, export->address, 1))
        return CUDA_ERROR_INVALID_VALUE;
    if (!start_server())
        return CUDA_ERROR_OPERATING_SYSTEM;
    CUresult result = pinning_export(allocation, terms);
    export->handle = handle_of(allocation, block_at(allocation, export->address).index);
    return result;
}

CUresult memory_ipc_export(CUipcMemHandle *handle, CUdeviceptr address) {
    struct export export = {.address = address};
    CUresult result = handle ? slow_path(NULL, prepare, &export) : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS)
        memcpy(handle, &export.handle, sizeof *handle);
    return result;
}

static struct device *device_with_id(struct gpu_id id) {
    LOCK_SCOPE;
    int count = 0;
    driver.cuDeviceGetCount(&count);
    for (CUdevice ordinal = 0; ordinal < count; ordinal++) {
        struct device *device = device_get(ordinal);
        if (device && gpu_id_equal(device->id, id))
            return device;
    }
    return NULL;
}

/* Once the exporter is gone, anybody may take its socket's name. */
static int ask(const struct ipc_handle *handle, struct message *message) {
    struct sockaddr_un address;
    const socklen_t size = socket_address(handle->socket_name, &address);
    int connection = descriptor_raise(socket(AF_UNIX, SOCKET_TYPE, 0));
    if (connection < 0)
        return -errno;
    int error = -EACCES;
    if (connect(connection, (struct sockaddr *)&address, size) != 0)
        error = -errno;
    else if (is_trusted(connection))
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
    if (handle.socket_name == server.name) /* this process made it */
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
    CALL_SCOPE;
    DRIVER_LOCK_SCOPE;
    struct allocation *allocation = allocation_at(address);
    if (!allocation || block_at(allocation, address).base != address ||
        allocation->life != ALLOCATION_LIVE || !allocation->opened)
        return CUDA_ERROR_INVALID_VALUE;
    return opened_close(allocation);
}
