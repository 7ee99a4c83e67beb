#include "tests/sim/driver/host/setting.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void complain(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "cusim: %s\n", line);
}

const char *setting_text(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

bool setting_flag(const char *name) {
    const char *text = setting_text(name);
    return text && strcmp(text, "0") != 0;
}

bool setting_number(const char *name, uint64_t least, uint64_t most, uint64_t *value) {
    const char *text = setting_text(name);
    if (!text)
        return true;
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || number < least || number > most) {
        complain("%s must be a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", name, least,
                 most, text);
        return false;
    }
    *value = number;
    return true;
}
