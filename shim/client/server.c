#include "shim/client/server.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/arbiter/model.h"
#include "shim/client/sibling.h"

static struct visible_gpus visible;
static struct lineage lineage;
static uint64_t name;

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
