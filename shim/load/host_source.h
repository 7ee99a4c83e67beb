/* Whether, and when, we may read the source of a copy ourselves. Called without the lock. */
#pragma once

#include "shim/gpu/driver.h"

struct host_copy {
    CUdeviceptr to;
    const void *from;
    size_t size;
    CUstream stream;
    bool asynchronous;
};

/* Whether it reads ordinary or pinned host memory, on such a stream. */
bool host_source_is_upload(struct host_copy copy);

/* Work that is queued before the copy may still write its source. Waits for that work: as long as
 * it takes if the program's call would have, and otherwise briefly. */
bool host_source_await_final(struct host_copy copy);
