/* The runtime's implicit contexts: a thread with none uses its device's primary context.
 * Every call here starts the driver if need be. */
#pragma once

#include <cuda.h>

/* Makes sure that the calling thread has a current context. */
CUresult context_enter(void);

/* The calling thread's device. Creates no context. */
CUresult context_get_device(int *device);

/* Makes the device's primary context current. */
CUresult context_set_device(int device);

/* The device's primary context, which stays retained until context_reset. */
CUresult context_get_primary(int device, CUcontext *context);

/* Resets the primary context of the calling thread's device. */
CUresult context_reset(void);
