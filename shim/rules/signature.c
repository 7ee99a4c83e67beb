#include "shim/rules/signature.h"

#include <stdlib.h>
#include <string.h>

/* The C++ ABI's demangler. GCC's is plain C, and the link takes nothing else from libsupc++. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
char *__cxa_demangle(const char *mangled, char *buffer, size_t *length, int *status);

static int depth_change(char character) {
    return !!strchr("(<[{", character) - !!strchr(")>]}", character);
}

/* From the end, because the function's own name may hold anything. */
static char *opening_of_list(const char *text, char *closing) {
    int depth = 0;
    for (char *next = closing; next > text; next--) {
        depth += depth_change(*next);
        if (depth == 0)
            return *next == '(' ? next : NULL;
    }
    return NULL;
}

static bool split_list(struct signature *signature, char *list) {
    int depth = 0;
    signature->count = 0;
    if (*list)
        signature->types[signature->count++] = list;
    for (char *next = list; *next; next++) {
        depth += depth_change(*next);
        if (depth != 0 || next[0] != ',' || next[1] != ' ')
            continue;
        if (signature->count == MOST_NAMED_PARAMETERS)
            return false;
        *next++ = '\0';
        signature->types[signature->count++] = next + 1;
    }
    return true;
}

bool signature_read(struct signature *signature, const char *mangled) {
    /* Without the prefix, the demangler would take a kernel named "f" for the type float. */
    char *text = strncmp(mangled, "_Z", 2) == 0 ? __cxa_demangle(mangled, NULL, NULL, NULL) : NULL;
    char *closing = text ? strrchr(text, ')') : NULL;
    char *opening = closing && !closing[1] ? opening_of_list(text, closing) : NULL;
    if (opening) {
        *opening = *closing = '\0';
        signature->function = text;
        if (split_list(signature, opening + 1))
            return true;
    }
    free(text);
    return false;
}
