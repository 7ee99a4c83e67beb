/* Brings the GPU to rest, since anything that runs while its memory is remapped faults. */
#ifndef WEIGHTPOOL_SYNC_DRAIN_H
#define WEIGHTPOOL_SYNC_DRAIN_H

#include "shim/gpu/driver.h"

/* Closes the gate and waits for all queued work. Declares `result`: with CUDA_SUCCESS, the GPU
 * stays at rest until the end of the block. The wait has a limit of its own, LONGEST_DRAIN,
 * because a kernel may be waiting for a launch that the gate holds back. The result is then
 * RESULT_BUSY, as it is during a capture. */
#define DRAIN_SCOPE(result) SCOPED(drain_scope_end) const CUresult result = drain_begin()

void drain_scope_end(const CUresult *drained);

/* For the one drain that is no block: a trial spans the driver's launch. */
CUresult drain_begin(void);
void drain_end(void);

/* Inside a drain, waits for what its own thread has queued. The gate stays closed in any case. */
CUresult drain_again(void);

/* A drain with nothing in it. Returns whether all that was queued has run. */
bool drain_once(void);

/* Since when an abandoned drain has been waiting for work that does not end, or FOREVER. */
int64_t drain_stuck_since(void);

/* Gives an abandoned drain a moment to leave the driver, before a context is destroyed under it. */
void drain_await_idle(void);

#endif
