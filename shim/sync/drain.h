/* Brings the GPU to rest, since anything that runs while its memory is remapped faults. */
#ifndef WEIGHTPOOL_SYNC_DRAIN_H
#define WEIGHTPOOL_SYNC_DRAIN_H

#include "shim/gpu/driver.h"

/* Closes the gate and waits for all queued work. If that succeeds, drain_end() must follow. It has
 * a limit of its own, at most 2 s, because a kernel may be waiting for a launch that the gate holds
 * back: the result is then RESULT_BUSY, as it is during a capture. */
CUresult drain_begin(void);
void drain_end(void);

/* Both at once. Returns whether all that was queued has run. */
bool drain_once(void);

/* Since when an abandoned drain has been waiting for work that does not end, or FOREVER. */
int64_t drain_stuck_since(void);

/* Gives an abandoned drain a moment to leave the driver, before a context is destroyed under it. */
void drain_await_idle(void);

#endif
