#pragma once

#include <stdbool.h>
#include <stdio.h>

enum {
    LAYOUT_MAX_PARAMETERS = 256
};

/* Where a kernel's parameters lie in its argument block, in bytes and in declaration order. */
struct layout {
    unsigned count;
    struct parameter {
        unsigned offset, size;
    } parameters[LAYOUT_MAX_PARAMETERS];
};

/* Both print a kernel's parameters as PTX declares them. The second is false if the text has no
 * such kernel. */
bool layout_print(const struct layout *layout, const char *kernel, FILE *out);
bool layout_print_from_ptx(const char *text, const char *kernel, FILE *out);
