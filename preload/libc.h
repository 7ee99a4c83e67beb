/* We export both dlsym and dlvsym, so neither name leads to libc's. */
#pragma once

/* Reads one of the two from libc's own symbol table. All their versions are one function. */
void *libc_lookup_function(const char *name);
