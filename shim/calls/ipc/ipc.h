/* Legacy IPC on our memory, which the driver refuses for VMM.
 *
 * A handle names a socket of the exporting process, and a secret. The importer fetches each
 * extent's descriptor from there, and maps them side by side in its own arena. No keeper takes
 * part. Each request has a connection of its own, so that a slow importer holds up no other. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "shim/arbiter/protocol.h"
#include "shim/gpu/driver.h"

#define IPC_MAGIC UINT32_C(0x33637077)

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

socklen_t ipc_socket_address(uint64_t name, struct sockaddr_un *address);

/* Whether the other end is the same user, or one of the two is root. Needs no lock. */
bool ipc_is_trusted(int connection);

/* Whether this process made the handle. Needs no lock. */
bool ipc_is_own(const struct ipc_handle *handle);

/* In a forked child. */
void ipc_forget_process(void);

/* What the hooks call. Each may give RESULT_NOT_OURS. */
CUresult memory_ipc_export(CUipcMemHandle *handle, CUdeviceptr address);
CUresult memory_ipc_open(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);
CUresult memory_ipc_close(CUdeviceptr address);
