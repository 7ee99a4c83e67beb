#include "tests/support/require.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void fatal(const char *format, ...) {
    fflush(stdout);
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    // Not exit: the driver's exit handlers may wait for a thread that is still inside a call.
    _exit(1);
}

void require_success(CUresult result, const char *call, const char *file, int line) {
    if (result != CUDA_SUCCESS)
        fatal("%s:%d: %s gave %s (%d)", file, line, call, result_name(result), result);
}

const char *result_name(CUresult result) {
    const char *name = NULL;
    return cuGetErrorName(result, &name) == CUDA_SUCCESS && name ? name : "an unnamed error";
}
