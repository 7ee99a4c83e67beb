#pragma once

/* Defines `symbol` as the text of the file at `path` (from the repository's root), with a final
 * NUL. The compiler does not report the dependency, so name it in the makefile. */
#define EMBED_TEXT(symbol, path)                                                                   \
    __asm__(".pushsection .rodata\n" #symbol ":\n.incbin \"" path "\"\n.byte 0\n.popsection");     \
    extern const char symbol[] __attribute__((visibility("hidden"))) // NOLINT: a declarator
