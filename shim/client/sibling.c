#include "shim/client/sibling.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim/arbiter/ledger.h"
#include "shim/base/descriptor.h"

struct search {
    struct digest model;
    bool found;
};

static long parent_of(int pid) {
    static const char field[] = "\nPPid:";
    char path[32], status[512] = "";
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    descriptor_read_file(path, status, sizeof status);
    const char *line = strstr(status, field);
    return line ? strtol(line + strlen(field), NULL, 10) : -1;
}

static void note_if_sibling(const struct ledger_row *row, void *argument) {
    struct search *search = argument;
    search->found |= digest_equal(row->model, search->model) && row->pid != getpid() &&
                     parent_of(row->pid) == getppid();
}

bool sibling_has_model(const char *path, struct digest model) {
    struct search search = {.model = model};
    struct directory directory;
    if (directory_open(&directory, path, false, &(struct failure){""})) {
        ledger_visit(&directory, note_if_sibling, &search);
        directory_close(&directory);
    }
    return search.found;
}
