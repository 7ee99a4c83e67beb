#include "tests/loader/probe.h"

#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void observe(const char *name, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("%s=", name);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

const char *owner_of(const void *address) {
    Dl_info found;
    return address && dladdr(address, &found) ? basename(found.dli_fname) : "none";
}

void *open_library(const char *name, int flags) {
    void *library = dlopen(name, RTLD_LAZY | flags);
    if (!library)
        errx(1, "%s", dlerror());
    return library;
}

void *symbol_in(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    if (!symbol)
        errx(1, "%s", dlerror());
    return symbol;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (const struct probe_case *at = PROBE_CASES; argc > 1 && at->name; at++)
        if (strcmp(at->name, argv[1]) == 0) {
            at->run(argv + 2);
            return 0;
        }
    errx(1, "usage: %s CASE [ARGUMENT...]", argv[0]);
}
