/* Whether, and when, we may read the source of a copy ourselves. Called without the lock. */
#ifndef WEIGHTPOOL_LOAD_HOST_SOURCE_H
#define WEIGHTPOOL_LOAD_HOST_SOURCE_H

#include "shim/calls/calls.h"

/* Whether the stream is a valid one that runs its work, and does not record it. */
bool source_stream_runs(CUstream stream);

/* Whether it reads ordinary or pinned host memory, on such a stream. */
bool source_is_upload(struct host_copy copy);

/* Work that is queued before the copy may still write its source. Waits for that work: as long as
 * it takes if the program's call would have, and otherwise briefly. */
bool source_await_final(struct host_copy copy);

#endif
