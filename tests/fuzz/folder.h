// A private folder, for the parsers that take a path. It is removed at exit.
#pragma once

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

static char folder[] = "/tmp/weightpool-fuzz-XXXXXX";

static inline int remove_entry(const char *path, const struct stat *status, int kind,
                               struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static inline void remove_tree(const char *path) {
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static inline void remove_folder(void) {
    remove_tree(folder);
}

static inline void make_folder(void) {
    assert(mkdtemp(folder) && atexit(remove_folder) == 0);
}

// Makes the folders on the way too. A name that no file can have is passed over.
static inline void put_file(char *path, const void *bytes, size_t size) {
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file >= 0)
        assert(write(file, bytes, size) == (ssize_t)size && close(file) == 0);
}
