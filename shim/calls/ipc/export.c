#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/base/thread.h"
#include "shim/calls/ipc/ipc.h"
#include "shim/calls/slow_path.h"
#include "shim/space/extent.h"
#include "shim/space/pinning.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

static struct {
    struct kept_descriptor listener;
    _Atomic uint64_t name;
    struct digest key;
    bool running;
} server;

/* Abstract, so that it needs no directory and leaves nothing behind. */
socklen_t ipc_socket_address(uint64_t name, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "weightpool-%016" PRIx64, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool ipc_is_own(const struct ipc_handle *handle) {
    return handle->socket_name == server.name;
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

bool ipc_is_trusted(int connection) {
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
    const socklen_t size = ipc_socket_address(server.name, &address);
    if (descriptor_keep(&server.listener,
                        socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) &&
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
        if (ipc_is_trusted(connection))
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
    if (!arena_contains(address))
        return RESULT_NOT_OURS;
    struct export export = {.address = address};
    CUresult result = handle ? slow_path(NULL, prepare, &export) : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS)
        memcpy(handle, &export.handle, sizeof *handle);
    return result;
}
