/* A request's large input looks like weights while it is held, and may get committed. It shows what
 * it is when it is freed while the weights that were there before it stay. It then leaves the pool
 * at once, where a model would linger. */
#ifndef WEIGHTPOOL_SPACE_REQUEST_DATA_H
#define WEIGHTPOOL_SPACE_REQUEST_DATA_H

#include "shim/space/allocation.h"

/* Before an allocation's extents are destroyed. */
void request_data_withdraw_freed(struct allocation *allocation);

/* For the tensors that were freed since the last call. Their extents stay mapped, and sealed. */
void request_data_withdraw_unused(void);

#endif
