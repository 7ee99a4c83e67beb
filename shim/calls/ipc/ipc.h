/* What the hooks of legacy IPC call. */
#pragma once

#include "shim/calls/calls.h"

/* These two take an address in the arena. */
CUresult memory_ipc_export(CUipcMemHandle *handle, CUdeviceptr address);
CUresult memory_ipc_close(CUdeviceptr address);

/* Gives RESULT_NOT_OURS for a handle of the driver. */
CUresult memory_ipc_open(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);

/* In a forked child. */
void ipc_forget_process(void);
