/* An address that the program uploads, as in the table of a batched product, is in no launch's
 * arguments, and any kernel may write through it. So what it reaches is backed and private. */
#pragma once

#include "shim/load/host_source.h"
#include "shim/rules/terms.h"

/* Whether the upload has such an address that has not been seen to. Called without the lock. */
bool escape_is_in(struct host_copy copy);
CUresult escape_make_private(struct host_copy copy, struct terms terms);
