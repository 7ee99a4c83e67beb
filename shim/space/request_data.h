/* A request's large input looks like weights while it is held. Where tensors are known, it is told
 * from a model by being only a few. Otherwise it may get committed, and shows what it is when it is
 * freed while the weights that were there before it stay. It then leaves the pool at once, where a
 * model would linger. */
#ifndef WEIGHTPOOL_SPACE_REQUEST_DATA_H
#define WEIGHTPOOL_SPACE_REQUEST_DATA_H

#include "shim/space/allocation.h"

/* Whether the page is of a tensor that was uploaded while serving, and that nothing vouches for. */
bool page_may_be_input(const struct allocation *allocation, uint32_t index);

/* Whether those tensors are too few for a second model. If they are weights after all, they are
 * found by their use. */
bool request_data_is_all_that_came(void);

/* Before an allocation's extents are destroyed. */
void request_data_withdraw_freed(struct allocation *allocation);

/* For the tensors that were freed since the last call. Their extents stay mapped, and sealed. */
void request_data_withdraw_unused(void);

#endif
