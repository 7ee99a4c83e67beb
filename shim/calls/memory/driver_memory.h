/* Accounts for memory that the driver allocated itself: to say why it is not shared, and to hold it
 * to the memory limit. Without a limit, small allocations are not noted at all. */
#ifndef WEIGHTPOOL_CALLS_MEMORY_DRIVER_MEMORY_H
#define WEIGHTPOOL_CALLS_MEMORY_DRIVER_MEMORY_H

#include "shim/gpu/driver.h"

void driver_memory_forget_context(CUcontext context);

#endif
