#pragma once

/* Prints one line on stderr, for a limit of the stand-ins that a status code cannot explain. */
void report(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Defines an entry point that only says that it is missing. An engine opened with RTLD_NOW needs
 * every symbol that it imports, used or not. The label keeps clear of the header's prototype. */
#define UNIMPLEMENTED(name, status)                                                                \
    int unimplemented_##name(void) __asm__(#name);                                                 \
    int unimplemented_##name(void) {                                                               \
        report("%s is not implemented", #name);                                                    \
        return status;                                                                             \
    }
