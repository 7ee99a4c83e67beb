#include "shim/base/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/base/descriptor.h"

/* The length of the UTF-8 character at `text`, or 0 if there is none. */
static size_t decode(const unsigned char *text, uint32_t *character) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80) {
        *character = text[0];
        return 1;
    }
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    *character = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *character = *character << 6 | (text[i] & 0x3fU);
    }
    bool surrogate = *character >= 0xd800 && *character <= 0xdfff;
    return *character < smallest[length] || *character > 0x10ffff || surrogate ? 0 : length;
}

static bool is_control(uint32_t character) {
    return character < 0x20 || (character >= 0x7f && character < 0xa0);
}

/* Line and paragraph separators, and what overrides the direction of the text that follows. */
static bool changes_layout(uint32_t character) {
    return (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

static size_t escape(char *out, size_t capacity, const char *text, bool json) {
    size_t used = 0;
    for (const unsigned char *next = (const unsigned char *)text; *next;) {
        uint32_t character = 0;
        size_t length = decode(next, &character);
        char piece[8] = "";
        if ((json && (!length || is_control(character))) || (length && changes_layout(character)))
            snprintf(piece, sizeof piece, "\\u%04x", length ? character & 0xffff : 0xfffd);
        else if (json && (character == '"' || character == '\\'))
            snprintf(piece, sizeof piece, "\\%c", *next);
        else if (!length || is_control(character))
            snprintf(piece, sizeof piece, "\\x%02x", length ? character & 0xff : *next);
        else
            memcpy(piece, next, length);
        size_t size = strlen(piece);
        if (used + size >= capacity)
            break;
        memcpy(out + used, piece, size + 1);
        used += size;
        next += length ? length : 1;
    }
    out[used] = '\0';
    return used;
}

size_t text_printable(char *out, size_t capacity, const char *text) {
    return escape(out, capacity, text, false);
}

size_t text_json(char *out, size_t capacity, const char *text) {
    return escape(out, capacity, text, true);
}

void text_append(char *out, size_t capacity, const char *format, ...) {
    size_t used = strlen(out);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out + used, capacity - used, format, arguments);
    va_end(arguments);
}

struct short_text text_gib(uint64_t bytes) {
    struct short_text out;
    const uint64_t hundredths = bytes / GIB * 100 + (bytes % GIB * 100 + GIB / 2) / GIB;
    snprintf(out.text, sizeof out.text, "%" PRIu64 ".%02" PRIu64 " GiB", hundredths / 100,
             hundredths % 100);
    return out;
}

struct short_text text_some_gib(uint64_t bytes) {
    struct short_text out = text_gib(bytes);
    if (strcmp(out.text, text_gib(0).text) == 0)
        snprintf(out.text, sizeof out.text, "%" PRIu64 " MiB", howmany(bytes, MIB));
    return out;
}

struct short_text text_uuid(const uint8_t uuid[16]) {
    struct short_text out = {"GPU"};
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        text_append(out.text, sizeof out.text, "%s%02x", starts_group ? "-" : "", uuid[i]);
    }
    return out;
}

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
