#include "shim/client/sibling.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim/arbiter/ledger.h"
#include "shim/base/descriptor.h"

long parent_of(int pid) {
    static const char field[] = "\nPPid:";
    char path[32], status[512] = "";
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    descriptor_read_file(path, status, sizeof status);
    const char *line = strstr(status, field);
    return line ? strtol(line + strlen(field), NULL, 10) : -1;
}

bool sibling_under_ollama(int pid) {
    char path[32], name[32] = "";
    snprintf(path, sizeof path, "/proc/%d/comm", getppid());
    descriptor_read_file(path, name, sizeof name);
    return strcmp(name, "ollama\n") == 0 && parent_of(pid) == getppid();
}

bool sibling_has_model(const char *path, struct digest model) {
    LEDGER_SCOPE(ledger, path);
    struct ledger_row row;
    EACH_ROW (seat, &ledger, &row)
        if (digest_equal(row.model, model) && row.pid != getpid() &&
            parent_of(row.pid) == getppid())
            return true;
    return false;
}
