#include "shim/base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/base/descriptor.h"
#include "shim/base/text.h"

enum log_level log_level = LOG_INFO;

void log_line(enum log_level level, const char *format, ...) {
    if (level > log_level)
        return;
    int saved_errno = errno;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char line[1200];
    size_t length = (size_t)snprintf(line, sizeof line, "weightpool[%d]: ", getpid());
    length += text_printable(line + length, sizeof line - length, message);
    line[length++] = '\n';
    descriptor_write(STDERR_FILENO, line, length);
    errno = saved_errno;
}

bool fail(struct failure *failure, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->text, sizeof failure->text, format, arguments);
    va_end(arguments);
    return false;
}
