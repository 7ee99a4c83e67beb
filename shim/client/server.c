#include "shim/client/server.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/base/thread.h"
#include "shim/client/requests.h"

static struct visible_gpus visible;
static uint64_t name;

/* Numbers that stand for processes, and are unique across pid namespaces. */
static struct { uint64_t self, parent, grandparent; } lineage;

/* -1 if /proc does not tell. */
static long parent_of(int pid) {
    static const char field[] = "\nPPid:";
    char path[32], status[512] = "";
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    descriptor_read_file(path, status, sizeof status);
    const char *line = strstr(status, field);
    return line ? strtol(line + strlen(field), NULL, 10) : -1;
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

/* A parent in another namespace is 0, and its children cannot be told from strangers. */
static uint64_t number_of(long pid) {
    struct stat namespace = {0};
    (void)stat("/proc/self/ns/pid", &namespace); /* without /proc, the pid has to do */
    return pid > 0 ? digest_bytes(&pid, sizeof pid, namespace.st_ino).low : digest_unique_id();
}

void server_note_gpus(const struct visible_gpus *gpus) {
    visible = *gpus;
    lineage.self = number_of(getpid());
    lineage.parent = number_of(getppid());
    lineage.grandparent = number_of(parent_of(getppid()));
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

/* A GPU's reservations are a range of the lock file, with a stretch for each parent and in that a
 * byte for each child. */
#define FAMILY_BYTES ((int64_t)LEDGER_ROWS)
#define RESERVATION_BYTES (FAMILY_BYTES << 24)

_Atomic int failover_parked;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* For each visible GPU. The process has all that it uses, or none. */
static struct post {
    bool is_used;
    struct lock active, reservation;
} posts[MOST_VISIBLE_GPUS];

static int64_t byte_for(size_t index, uint64_t kind) {
    const struct digest group[] = {digest_bytes(settings.failover, strlen(settings.failover), 0),
                                   {.low = kind}};
    const struct gpu_id *gpu = &visible.ids[index];
    return lock_byte(digest_extend(digest_bytes(gpu, sizeof *gpu, 0), group, sizeof group));
}

static int64_t active_byte(size_t index) {
    return byte_for(index, 0);
}

/* Below all named locks. */
static int64_t first_reservation(size_t index) {
    return byte_for(index, 1) / 2 / RESERVATION_BYTES * RESERVATION_BYTES;
}

struct stretch {
    int64_t first, end;
};

static struct stretch children_of(size_t index, uint64_t parent) {
    const int64_t first = first_reservation(index) +
                          (int64_t)(parent % (RESERVATION_BYTES / FAMILY_BYTES)) * FAMILY_BYTES;
    return (struct stretch){first, first + FAMILY_BYTES};
}

static int64_t byte_of_child(size_t index, uint64_t parent, uint64_t child) {
    return children_of(index, parent).first + (int64_t)(child % (FAMILY_BYTES / 2));
}

static int by_start(const void *left, const void *right) {
    const struct stretch *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

/* In some engines the first rank starts the others, so a parent and a child are no rivals either.
 */
static bool has_rival_on(int file, size_t index) {
    const int64_t parent = byte_of_child(index, lineage.grandparent, lineage.parent);
    const int64_t end = first_reservation(index) + RESERVATION_BYTES;
    struct stretch ours[] = {children_of(index, lineage.parent),
                             children_of(index, lineage.self),
                             {parent, parent + 1},
                             {end, end}};
    qsort(ours, LENGTH(ours), sizeof *ours, by_start);
    int64_t from = first_reservation(index);
    for (const struct stretch *next = ours; next < ours + LENGTH(ours); next++) {
        if (next->first > from && lock_is_busy(file, from, next->first - from))
            return true;
        from = MAX(from, next->end);
    }
    return false;
}

static bool has_rival(const struct directory *directory) {
    const int file = directory_open_file(directory, LOCK_NAME, O_RDONLY, FAILURE_IGNORED);
    bool found = false;
    for (size_t i = 0; file >= 0 && i < visible.count && !found; i++)
        found = has_rival_on(file, i);
    if (file >= 0)
        close(file);
    return found;
}

static enum lock_outcome hold_all(const struct directory *directory, struct failure *failure) {
    enum lock_outcome outcome = LOCK_TAKEN;
    for (size_t i = 0; i < visible.count && outcome == LOCK_TAKEN; i++)
        if (posts[i].is_used)
            outcome = lock_hold(&posts[i].active, directory, active_byte(i), 1, failure);
    for (size_t i = 0; i < visible.count && outcome == LOCK_TAKEN; i++)
        outcome =
            lock_hold(&posts[i].reservation, directory,
                      byte_of_child(i, lineage.parent, lineage.self), FAMILY_BYTES / 2, failure);
    return outcome;
}

static bool is_active(void) {
    return posts[0].reservation.mapping;
}

static void resign(void) {
    for (struct post *post = posts; post < posts + LENGTH(posts); post++) {
        lock_release(&post->active);
        lock_release(&post->reservation);
    }
}

/* Of two servers that try at once, at least one sees the other afterwards. Looking first keeps a
 * standby's tries out of the way of the active server's later ranks. */
static enum lock_outcome become_active(const struct directory *directory, struct failure *failure) {
    enum lock_outcome outcome = has_rival(directory) ? LOCK_BUSY : hold_all(directory, failure);
    if (outcome == LOCK_TAKEN && has_rival(directory))
        outcome = LOCK_BUSY;
    if (outcome != LOCK_TAKEN)
        resign();
    return outcome;
}

static enum lock_outcome claim(struct gpu_id gpu, struct failure *failure) {
    size_t index = 0;
    while (index + 1 < visible.count && !gpu_id_equal(visible.ids[index], gpu))
        index++;
    struct post *post = &posts[index];
    MUTEX_SCOPE(&mutex);
    if (post->active.mapping)
        return LOCK_TAKEN;
    DIRECTORY_SCOPE(directory, settings.directory, true, failure);
    if (directory.descriptor < 0)
        return LOCK_FAILED;
    post->is_used = true;
    return is_active() ? lock_hold(&post->active, &directory, active_byte(index), 1, failure)
                       : become_active(&directory, failure);
}

bool failover_claim(struct gpu_id gpu) {
    struct failure failure;
    const enum lock_outcome outcome = settings.failover[0] ? claim(gpu, &failure) : LOCK_TAKEN;
    if (outcome == LOCK_FAILED && FIRST_TIME())
        log_warn("%s; without that lock the group %s could have two active processes, so this one "
                 "waits",
                 failure.text, settings.failover);
    return outcome == LOCK_TAKEN;
}

/* The process that has the missing GPU may be waiting for one of ours. */
static void resign_unless_whole(void) {
    MUTEX_SCOPE(&mutex);
    for (const struct post *post = posts; post < posts + LENGTH(posts); post++)
        if (post->is_used && !post->active.mapping)
            resign();
}

static ino_t lock_file_now(void) {
    DIRECTORY_SCOPE(directory, settings.directory, false, FAILURE_IGNORED);
    return directory_inode(&directory, LOCK_NAME);
}

void failover_stand_by(const struct election *election, uint64_t size, uint64_t known) {
    const int64_t start = clock_now();
    bool active = false, announced = false;
    failover_parked++;
    ino_t lock_file = lock_file_now();
    for (int64_t now = start, next_look = start, not_before = start; !active; now = clock_now()) {
        if (now >= next_look) {
            if (!election_has_writer(election) &&
                request_predict(election->gpu, size, UINT64_MAX).allocations > known)
                break;
            next_look = now + HEARTBEAT_INTERVAL;
        }
        if (!announced) {
            resign_unless_whole();
            log_info("parked as a standby of the group %s on GPU %d", settings.failover,
                     election->ordinal);
        }
        announced = true;
        clock_sleep(POLL_INTERVAL / 2);
        const ino_t current = lock_file_now();
        if (current != lock_file)
            not_before = now + RELOCK_GRACE;
        lock_file = current;
        active = now >= not_before && claim(election->gpu, FAILURE_IGNORED) == LOCK_TAKEN;
    }
    failover_parked--;
    if (active)
        log_info("now the active process of the group %s on GPU %d", settings.failover,
                 election->ordinal);
    if (announced)
        election_trace_wait(election, "active", 0, start);
}

void failover_renew(void) {
    MUTEX_SCOPE(&mutex);
    if (!is_active())
        return;
    DIRECTORY_SCOPE(directory, settings.directory, true, FAILURE_IGNORED);
    hold_all(&directory, FAILURE_IGNORED);
}
