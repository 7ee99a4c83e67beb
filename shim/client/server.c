#include "shim/client/server.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/arbiter/ledger.h"
#include "shim/arbiter/model.h"

static struct visible_gpus visible;
static struct lineage lineage;
static uint64_t name;

/* -1 if /proc does not tell. */
static long parent_of(int pid) {
    static const char field[] = "\nPPid:";
    char path[32], status[512] = "";
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    descriptor_read_file(path, status, sizeof status);
    const char *line = strstr(status, field);
    return line ? strtol(line + strlen(field), NULL, 10) : -1;
}

/* A parent in another namespace is 0, and its children cannot be told from strangers. */
static uint64_t number_of(long pid) {
    struct stat namespace = {0};
    (void)stat("/proc/self/ns/pid", &namespace); /* without /proc, the pid has to do */
    return pid > 0 ? digest_bytes(&pid, sizeof pid, namespace.st_ino).low : digest_unique_id();
}

void server_note_gpus(const struct visible_gpus *gpus) {
    visible = *gpus;
    lineage = (struct lineage){number_of(getpid()), number_of(getppid()),
                               number_of(parent_of(getppid()))};
}

const struct visible_gpus *server_gpus(void) {
    return &visible;
}

const struct lineage *server_lineage(void) {
    return &lineage;
}

static bool parent_has_preload(void) {
    char path[32], *line = NULL;
    snprintf(path, sizeof path, "/proc/%d/maps", getppid());
    FILE *maps = fopen(path, "re");
    bool found = false;
    for (size_t capacity = 0; maps && !found && getline(&line, &capacity, maps) > 0;)
        found = strstr(line, "/libweightpool.so");
    free(line);
    if (maps)
        fclose(maps);
    return found;
}

static void find_name(void) {
    name = lineage.parent ^ (parent_has_preload() ? 0 : model_own()->key.low);
    /* A sum, since each rank may list its own GPU first. */
    for (size_t i = 0; i < visible.count; i++)
        name += digest_bytes(&visible.ids[i], sizeof visible.ids[i], 0).low;
}

uint64_t server_name(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_name);
    return name;
}

bool sibling_under_ollama(int pid) {
    char path[32], command[32] = "";
    snprintf(path, sizeof path, "/proc/%d/comm", getppid());
    descriptor_read_file(path, command, sizeof command);
    return strcmp(command, "ollama\n") == 0 && parent_of(pid) == getppid();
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
