/* Copies and fills that are no first upload: they only need their pages real, and writable. */
#ifndef WEIGHTPOOL_LOAD_ACCESS_H
#define WEIGHTPOOL_LOAD_ACCESS_H

#include "shim/calls/calls.h"
#include "shim/space/allocation.h"

/* Whether the driver can have it as it is. Called inside the gate, without the lock. */
bool access_is_ready(struct span span);

/* Makes it so. */
CUresult access_prepare(struct span span);

/* memory_before_spans(), without the trace. */
CUresult access_before(struct call *call, struct spans spans, CUstream stream);

void access_trace(const char *kind, CUdeviceptr address, size_t size);

#endif
