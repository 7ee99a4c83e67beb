#include "shim/client/server.h"

#include <sys/stat.h>
#include <unistd.h>

#include "shim/client/sibling.h"

static struct visible_gpus visible;
static struct lineage lineage;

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
