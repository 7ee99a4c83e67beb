/* How the library reports errors.
 *
 * A function that can fail for the program returns a CUresult: the driver's, or one of ours from
 * here. It prints nothing. One whose cause a person has to read returns false, and fills a
 * `struct failure` (base/log.h). Whoever decides to go on with private memory passes either kind to
 * sync/trouble.h, which says it once and keeps it for `status`. */
#pragma once

#include <cuda.h>

/* The driver has no such codes, and the program never gets them. */
#define RESULT_DONE ((CUresult)0x7f01)     /* the call has succeeded without the driver */
#define RESULT_NOT_OURS ((CUresult)0x7f02) /* the driver has to answer */
/* A capture, or work that does not end, is in the way. Let go of the lock and try again. */
#define RESULT_BUSY ((CUresult)0x7f03)

/* Another process has yet to seal what this one wants. Let go of the lock and try again. */
#define RESULT_OFFERED ((CUresult)0x7f04)
/* What the program gets when a call is still busy at its deadline. */
#define RESULT_GAVE_UP CUDA_ERROR_NOT_PERMITTED
