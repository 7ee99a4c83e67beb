/* Lines on stderr, which never touch stdio, errno or the program's signals. And text that is safe
 * to print, from bytes that users chose. */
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

/* For a caller that has no use for the reason. */
#define FAILURE_IGNORED (&(struct failure){""})

/* Fills `failure` and returns false. */
PRINTF_LIKE(2) bool fail(struct failure *failure, const char *format, ...);

/* Copies `text` as valid UTF-8 on one line. Control characters and invalid bytes become \xNN. What
 * does not fit is cut between characters. Returns the length. */
size_t text_printable(char *out, size_t capacity, const char *text);

/* The same for the inside of a JSON string. Invalid bytes become U+FFFD. */
size_t text_json(char *out, size_t capacity, const char *text);

/* Appends to the string in `out`, cutting what does not fit. */
PRINTF_LIKE(3) void text_append(char *out, size_t capacity, const char *format, ...);

struct short_text {
    char text[48];
};

/* "0.25 GiB", whatever the program's locale. */
struct short_text text_gib(uint64_t bytes);

/* The same, but in MiB if that would look like nothing. */
struct short_text text_some_gib(uint64_t bytes);

/* "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6", as nvidia-smi prints it. */
struct short_text text_uuid(const uint8_t uuid[16]);
