/* Knows which stream captures are open. Synchronising a context invalidates them in every capture
 * mode, so we must not do it then. None of this needs the core lock. */
#ifndef WEIGHTPOOL_SYNC_CAPTURE_H
#define WEIGHTPOOL_SYNC_CAPTURE_H

#include "shim/gpu/driver.h"

bool capture_any_open(void);
bool capture_open_on_this_thread(void);

/* Whether work given to this stream is only recorded. */
bool capture_records(CUstream stream);

/* Synchronises a context, unless a capture is open: then the result is RESULT_BUSY. */
CUresult capture_safe_synchronize(CUcontext context);

void capture_forget_context(CUcontext context);

#endif
