// Legacy IPC. A handle names a process and one of its allocations, and a thread of that process
// hands out the block. So a handle keeps nothing alive, and dies with the allocation.
#include "tests/sim/driver/host/descriptor.h"
#include "tests/sim/driver/memory/allocate.h"
#include "tests/sim/driver/work/queue.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#define PROCESS_SOCKET 'p'

enum {
    ANSWER_SECONDS = 10
};

struct question {
    uint64_t host, process, id;
    CUdeviceptr address;
};

struct answer {
    uint64_t offset, size;
};

static void limit_waiting(int connection) {
    struct timeval limit = {.tv_sec = ANSWER_SECONDS};
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

static void answer(int connection) {
    struct question question;
    limit_waiting(connection);
    if (TEMP_FAILURE_RETRY(recv(connection, &question, sizeof question, 0)) != sizeof question)
        return;
    driver_lock();
    const struct region *region = region_at(question.address);
    int descriptor;
    if (region && region->id == question.id && region->kind == REGION_ORDINARY &&
        block_export(region->block, &descriptor) == CUDA_SUCCESS) {
        struct answer reply = {region->range.start - region->block_start, region->range.size};
        descriptor_send(connection, NULL, &reply, sizeof reply, descriptor);
        close(descriptor);
    }
    driver_unlock();
}

static void *serve(void *listener) {
    for (;;) {
        int connection = accept4((int)(intptr_t)listener, NULL, NULL, SOCK_CLOEXEC);
        if (connection < 0 && errno != EINTR && errno != ECONNABORTED)
            return NULL;
        if (connection >= 0) {
            answer(connection);
            close(connection);
        }
    }
}

static CUresult start_serving(void) {
    static bool serving;
    if (serving)
        return CUDA_SUCCESS;
    struct sockaddr_un address = host_socket_address(PROCESS_SOCKET, host_self->serial);
    int listener = descriptor_keep(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    serving = listener >= 0 && host_socket_bind(listener, &address) &&
              listen(listener, SOMAXCONN) == 0 && thread_spawn(serve, (void *)(intptr_t)listener);
    if (serving)
        return CUDA_SUCCESS;
    descriptor_close(listener);
    unlink(address.sun_path);
    return CUDA_ERROR_OPERATING_SYSTEM;
}

API(cuIpcGetMemHandle, , 4010, IN_CONTEXT, (CUipcMemHandle *, handle), (CUdeviceptr, address)) {
    const struct region *region = region_at(address);
    VALID(handle && region && region->kind == REGION_ORDINARY);
    TRY(start_serving());
    struct question question = {host->identity, host_self->serial, region->id, region->range.start};
    *handle = (CUipcMemHandle){0};
    memcpy(handle, &question, sizeof question);
    return CUDA_SUCCESS;
}

// Returns the block's descriptor, or -1.
static int ask(const struct question *question, struct answer *reply) {
    struct sockaddr_un address = host_socket_address(PROCESS_SOCKET, question->process);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), descriptor = -1;
    if (connection < 0)
        return -1;
    driver_unlock();
    limit_waiting(connection);
    if (connect(connection, (struct sockaddr *)&address, sizeof address) == 0 &&
        send(connection, question, sizeof *question, MSG_NOSIGNAL) == sizeof *question)
        descriptor = descriptor_receive(connection, reply, sizeof *reply, 0);
    close(connection);
    driver_lock();
    return descriptor;
}

static struct region *already_open(const struct block *block, size_t offset) {
    struct region *region;
    DL_FOREACH (regions, region) {
        if (region->kind == REGION_OPENED && region->context == context_current() &&
            region->block->charge.serial == block->charge.serial &&
            region->range.start - region->block_start == offset)
            break;
    }
    return region;
}

static CUresult open_block(struct block *block, struct answer reply, unsigned flags,
                           CUdeviceptr *address) {
    struct context *context = context_current();
    if (block->device != context->device && !(context->peers >> block->device & 1) && !flags)
        return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    struct region *region = already_open(block, reply.offset);
    if (!region) {
        CUdeviceptr start;
        TRY(allocation_map(block, &start));
        block->references++;
        region = region_add(&(struct region){.range = {start + reply.offset, reply.size},
                                             .kind = REGION_OPENED,
                                             .device = block->device,
                                             .context = context,
                                             .block = block,
                                             .block_start = start});
    }
    region->opens++;
    *address = region->range.start;
    return CUDA_SUCCESS;
}

API(cuIpcOpenMemHandle, _v2, 11000, IN_CONTEXT | UNSAFE, (CUdeviceptr *, address),
    (CUipcMemHandle, handle), (unsigned, flags)) {
    struct question question;
    memcpy(&question, &handle, sizeof question);
    VALID(address && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    VALID(question.host == host->identity);
    if (question.process == host_self->serial)
        return CUDA_ERROR_INVALID_CONTEXT;
    struct answer reply;
    int descriptor = ask(&question, &reply);
    if (descriptor < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    struct block *block;
    CUresult result = block_import(descriptor, &block);
    close(descriptor);
    TRY(result);
    result = open_block(block, reply, flags, address);
    block_release(block);
    return result;
}

API(cuIpcOpenMemHandle, , 4010, IN_CONTEXT | UNSAFE, (CUdeviceptr *, address),
    (CUipcMemHandle, handle), (unsigned, flags)) {
    return do_cuIpcOpenMemHandle_v2(address, handle, flags);
}

API(cuIpcCloseMemHandle, , 4010, IN_CONTEXT | UNSAFE, (CUdeviceptr, address)) {
    queue_drain(context_current());
    struct region *region = region_at(address);
    VALID(region && region->kind == REGION_OPENED && region->range.start == address);
    if (--region->opens == 0)
        allocation_free(region);
    return CUDA_SUCCESS;
}
