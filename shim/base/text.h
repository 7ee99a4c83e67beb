/* Turns bytes that users chose into text that is safe to print. */
#pragma once

#include "shim/base/common.h"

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
