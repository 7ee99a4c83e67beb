/* Knows which stream captures are open. Synchronising a context invalidates them in every capture
 * mode, so we must not do it then. None of this needs the memory lock. */
#pragma once

#include "shim/gpu/driver.h"

bool capture_any_open(void);
bool capture_open_on_this_thread(void);

/* Whether work given to this stream is only recorded. */
bool capture_records(CUstream stream);

/* Synchronises a context, unless a capture is open: then the result is RESULT_BUSY. */
CUresult capture_safe_synchronize(CUcontext context);

/* Whether the legacy stream has no work. Asking would break a capture, so during one it is false.
 */
bool capture_safe_legacy_is_idle(void);

void capture_forget_context(CUcontext context);

/* Whether the stream is a valid one that runs its work, and does not record it. */
bool capture_stream_runs(CUstream stream);

/* Around the program's calls that begin or end a capture. */
struct capture;
CUresult capture_beginning(struct capture **capture, CUstream stream, CUstreamCaptureMode mode);
CUresult capture_begun(struct capture *capture, CUresult result);
CUresult capture_ended(CUstream stream, CUresult result);
CUresult capture_stream_destroyed(CUstream stream, CUresult result);

/* Whether this thread's allocation would break the rules of an open capture. The driver gets such a
 * call, so that it fails as it would without us. */
bool capture_forbids_allocation(void);
