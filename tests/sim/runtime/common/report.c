#include "tests/sim/runtime/common/report.h"

#include <stdarg.h>
#include <stdio.h>

void report(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr);
    fputs("cusim runtime: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    funlockfile(stderr);
    va_end(arguments);
}
