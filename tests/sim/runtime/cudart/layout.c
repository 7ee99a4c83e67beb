#include "tests/sim/runtime/cudart/layout.h"

#include <ctype.h>
#include <string.h>

#include "tests/sim/runtime/common/report.h"

#define BLANKS " \t\r\n"

/* PTX places a parameter by alignment alone. Returns one that moves end up to offset, or 0. */
static unsigned alignment_for(unsigned end, unsigned offset) {
    unsigned alignment = 8;
    while (offset % alignment != 0)
        alignment /= 2;
    while (offset >= end && offset - end >= alignment)
        alignment *= 2;
    return offset >= end && offset % alignment == 0 ? alignment : 0;
}

bool layout_print(const struct layout *layout, const char *kernel, FILE *out) {
    unsigned end = 0;
    for (unsigned i = 0; i < layout->count; i++) {
        struct parameter parameter = layout->parameters[i];
        unsigned alignment = alignment_for(end, parameter.offset);
        if (!alignment) {
            report("no alignment puts parameter %u of %s at offset %u", i, kernel,
                   parameter.offset);
            return false;
        }
        fprintf(out, "%s\n\t.param .align %u .b8 p%u[%u]", i ? "," : "", alignment, i,
                parameter.size);
        end = parameter.offset + parameter.size;
    }
    return true;
}

bool layout_print_from_ptx(const char *text, const char *kernel, FILE *out) {
    size_t length = strlen(kernel);
    for (const char *at = text; (at = strstr(at, ".entry"));) {
        at += strlen(".entry");
        at += strspn(at, BLANKS);
        if (strncmp(at, kernel, length) != 0 || !(at[length] == '(' || isspace(at[length])))
            continue;
        at += length + strspn(at + length, BLANKS);
        if (*at == '(')
            fwrite(at + 1, 1, strcspn(at + 1, ")"), out);
        return true;
    }
    return false;
}
