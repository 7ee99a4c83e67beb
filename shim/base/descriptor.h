/* File descriptors inside somebody else's process, which may close, reuse or inherit them. */
#pragma once

#include <sys/syscall.h>
#include <sys/types.h>

#include "shim/base/common.h"

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

/* A descriptor that stays open between calls. All zero means none. */
struct kept_descriptor {
    int number;
    dev_t device;
    ino_t inode;
};

/* Moves a descriptor off 0, 1 and 2, where the program's output would reach it. Passes -1 on. */
int descriptor_raise(int descriptor);

/* Takes ownership of `descriptor`, even if it fails. */
bool descriptor_keep(struct kept_descriptor *kept, int descriptor);

/* The descriptor, or -1 if the program has closed or replaced it. */
int descriptor_of(const struct kept_descriptor *kept);

void descriptor_drop(struct kept_descriptor *kept);

/* Writes all of it, without raising SIGPIPE or SIGXFSZ. Sets errno on failure. */
bool descriptor_write(int descriptor, const void *bytes, size_t size);

/* Whether the process is so near its limit that this is the likely cause of a failure. */
bool descriptors_are_scarce(void);

/* Reads the start of a file as a string. Returns its length, or 0 on failure. */
size_t descriptor_read_file(const char *path, char *text, size_t capacity);

/* Holds back fork() while a descriptor is open that a child must not inherit, because it would keep
 * a lock or GPU memory alive. Nests. */
void descriptor_hold_forks(void);
void descriptor_allow_forks(void);
