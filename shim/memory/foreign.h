/* Accounts for memory that the driver allocated itself: to say why it is not shared, and to hold it
 * to the memory limit. Without a limit, small allocations are not noted at all. */
#ifndef WEIGHTPOOL_MEMORY_FOREIGN_H
#define WEIGHTPOOL_MEMORY_FOREIGN_H

#include "shim/gpu/driver.h"

void foreign_forget_context(CUcontext context);

#endif
