/* Lines on stderr. They never touch stdio, errno or the program's signals. */
#pragma once

#include "shim/base/common.h"

enum log_level {
    LOG_QUIET,
    LOG_WARN,
    LOG_INFO,
    LOG_DEBUG
};

extern enum log_level log_level;

PRINTF_LIKE(2) void log_line(enum log_level level, const char *format, ...);

#define log_warn(...) log_line(LOG_WARN, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_debug(...) (log_level >= LOG_DEBUG ? log_line(LOG_DEBUG, __VA_ARGS__) : (void)0)

/* Why an operation failed, as a clause for the caller to place in a line. */
struct failure {
    char text[512];
};

/* Fills `failure` and returns false. */
PRINTF_LIKE(2) bool fail(struct failure *failure, const char *format, ...);
