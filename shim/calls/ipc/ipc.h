/* Legacy IPC on our memory, which the driver refuses for VMM.
 *
 * A handle names a socket of the exporting process, and a secret. The importer fetches each
 * extent's descriptor from there, and maps them side by side in its own arena. No keeper takes
 * part. */
#ifndef WEIGHTPOOL_CALLS_IPC_IPC_H
#define WEIGHTPOOL_CALLS_IPC_IPC_H

#include <sys/socket.h>
#include <sys/un.h>

#include "shim/arbiter/protocol.h"
#include "shim/gpu/driver.h"

#define IPC_MAGIC UINT64_C(0x3163706970677477)
/* The first release would take a block for its whole slab. */
#define IPC_BLOCK_MAGIC UINT64_C(0x3263706970677477)

/* The 64 bytes of a CUipcMemHandle. */
struct ipc_handle {
    uint64_t magic;
    uint64_t socket_name;
    uint64_t serial;
    union {
        uint64_t size;
        struct {
            uint32_t size; /* of the block */
            uint16_t index, slab_pages;
        } block;
    };
    struct gpu_id gpu;
    struct digest secret;
};

_Static_assert(sizeof(struct ipc_handle) == sizeof(CUipcMemHandle), "it travels as one");

/* The conversation borrows the keeper's FIND. The request has the handle as its four items, and the
 * first page that is wanted as `anchor`. The reply has that extent's pages and descriptor, and the
 * page size as `extent`. Each request has a connection of its own, so that a slow importer holds up
 * no other. */
#define IPC_HANDLE_ITEMS (sizeof(struct ipc_handle) / sizeof(struct digest))

socklen_t ipc_socket_address(uint64_t name, struct sockaddr_un *address);

/* Whether the other end is the same user, or one of the two is root. Needs no lock. */
bool ipc_is_trusted(int connection);

/* Whether this process made the handle. Needs no lock. */
bool ipc_is_own(const struct ipc_handle *handle);

/* In a forked child. */
void ipc_forget_process(void);

#endif
