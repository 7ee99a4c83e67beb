#pragma once

#include "tests/sim/driver/work/queue.h"

// Also resolves the default streams, by the current context and the form of the call.
CUresult stream_find(CUstream handle, struct stream **stream);

// The same, for a call that captures in progress may forbid on that stream.
CUresult stream_find_for_work(CUstream handle, struct stream **stream);

// Queues the work, or captures it. Takes over its data, also when it fails.
CUresult stream_submit(struct stream *stream, struct work *work);

// Waits for all that is queued now.
CUresult stream_wait(struct stream *stream);
