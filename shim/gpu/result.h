/* Results of our own, beside the driver's. */
#ifndef WEIGHTPOOL_GPU_RESULT_H
#define WEIGHTPOOL_GPU_RESULT_H

#include <cuda.h>

/* Not the driver's codes, and never returned to the program. */
#define MEMORY_DONE ((CUresult)0x7f01)     /* the call has succeeded without the driver */
#define MEMORY_NOT_OURS ((CUresult)0x7f02) /* the driver has to answer */

/* A capture, or work that does not end, is in the way. Let go of the lock and try again. */
#define RESULT_BUSY CUDA_ERROR_NOT_READY

/* What a call returns that cannot make shared memory writable, because the GPU will not come to
 * rest. */
#define RESULT_GAVE_UP CUDA_ERROR_NOT_PERMITTED

#endif
