#include "tests/sim/driver/host/host.h"

#include "tests/sim/driver/host/descriptor.h"
#include "tests/sim/driver/host/setting.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define STATE_FILE "state-2" // the number is the layout's version

static struct host_process unjoined;
static int state_file = -1;
static char socket_folder[80];

struct host *host;
uint64_t host_gpu_count, host_memory;
struct host_process *_Atomic host_self = &unjoined;

uint64_t mix_word(uint64_t word) {
    word = (word ^ word >> 31) * UINT64_C(0x9e3779b97f4a7c15);
    word = (word ^ word >> 29) * UINT64_C(0xd1342543de82ef95);
    return word ^ word >> 32;
}

uint64_t random_word(void) {
    uint64_t word;
    if (TEMP_FAILURE_RETRY(getrandom(&word, sizeof word, 0)) != sizeof word) {
        complain("getrandom: %m");
        abort();
    }
    return word;
}

// Whoever can reach the directory can use the GPU, as with /dev/nvidia0.
static int folder_open(int parent, const char *name, mode_t mode) {
    if (mkdirat(parent, name, mode) == 0)
        fchmodat(parent, name, mode, 0);
    return openat(parent, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static bool sockets_open(int directory, const char *path) {
    int folder = folder_open(directory, "sockets", 0777);
    if (folder < 0)
        return false;
    int length = snprintf(socket_folder, sizeof socket_folder, "%s/sockets", path);
    if (path[0] == '/' && length < (int)sizeof socket_folder)
        close(folder);
    else // a socket's path is short, and the working directory may change
        snprintf(socket_folder, sizeof socket_folder, "/proc/self/fd/%d", descriptor_keep(folder));
    return true;
}

static bool state_map(int directory) {
    int file = openat(directory, STATE_FILE, O_RDWR | O_CLOEXEC);
    if (file < 0 && errno == ENOENT) {
        file = openat(directory, STATE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (file >= 0)
            fchmod(file, 0666);
    }
    if (file < 0)
        return false;
    void *mapping = MAP_FAILED;
    if (lseek(file, 0, SEEK_END) == sizeof *host || ftruncate(file, sizeof *host) == 0)
        mapping = mmap(NULL, sizeof *host, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (mapping == MAP_FAILED)
        return false;
    madvise(mapping, sizeof *host, MADV_RANDOM); // most of it is never touched
    host = mapping;
    // Opened again for the lock, which a mapping in a forked child would otherwise keep.
    state_file = descriptor_keep(openat(directory, STATE_FILE, O_RDWR | O_CLOEXEC));
    return state_file >= 0;
}

bool host_open(void) {
    char usual[64];
    snprintf(usual, sizeof usual, "/dev/shm/cusim-%u", (unsigned)getuid());
    const char *chosen = setting_text("CUSIM_DIR"), *path = chosen ? chosen : usual;
    int directory = folder_open(AT_FDCWD, path, chosen ? 0755 : 0700);
    bool opened = directory >= 0 && sockets_open(directory, path) && state_map(directory);
    if (!opened)
        complain("cannot use %s as CUSIM_DIR: %m", path);
    if (directory >= 0)
        close(directory);
    if (!opened)
        return false;

    atomic_compare_exchange_strong(&host->identity, &(uint64_t){0}, random_word() | 1);
    bool sized = chosen && host->memory;
    host_gpu_count = sized ? host->gpu_count : 1;
    host_memory = sized ? host->memory : UINT64_C(8) << 30;
    return setting_number("CUSIM_GPUS", 0, HOST_MAX_GPUS, &host_gpu_count) &&
           setting_number("CUSIM_MEMORY", 1, UINT64_C(1) << 46, &host_memory);
}

static struct flock lock_for(uint32_t serial) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = serial, .l_len = 1};
}

bool host_process_alive(uint32_t serial) {
    if (serial == 0)
        return false;
    struct flock lock = lock_for(serial);
    return serial == host_self->serial || fcntl(state_file, F_OFD_GETLK, &lock) != 0 ||
           lock.l_type != F_UNLCK;
}

// Without persistence mode a GPU that nobody has open is shut down, and its exports die with it.
static void note_shutdowns(uint32_t gpus) {
    uint64_t last_block = host->last_block;
    uint32_t rows = host->last_process + 1;
    for (uint32_t i = 0; gpus && i < rows && i < HOST_MAX_PROCESSES; i++) {
        struct host_process *other = &host->processes[i];
        if (other != host_self && (other->gpus & gpus) && host_process_alive(other->serial))
            gpus &= ~other->gpus;
    }
    for (unsigned gpu = 0; gpu < HOST_MAX_GPUS; gpu++)
        if (gpus >> gpu & 1)
            host->gpus[gpu].stale_until = last_block;
}

bool host_join(uint32_t gpus, bool persistence) {
    host->gpu_count = host_gpu_count;
    host->memory = host_memory;
    for (unsigned tries = 0; tries < HOST_MAX_PROCESSES; tries++) {
        uint32_t serial = ++host->last_process;
        struct host_process *row = &host->processes[serial % HOST_MAX_PROCESSES];
        if (host_process_alive(row->serial))
            continue;
        struct flock lock = lock_for(serial);
        if (fcntl(state_file, F_OFD_SETLK, &lock) != 0) {
            complain("cannot lock the state file in CUSIM_DIR: %m");
            return false;
        }
        *row = unjoined;
        row->pid = getpid();
        row->gpus = gpus;
        row->serial = serial;
        host_self = row;
        if (!persistence)
            note_shutdowns(gpus);
        return true;
    }
    complain("the simulated host already has %d processes", HOST_MAX_PROCESSES);
    return false;
}

void host_leave_in_child(void) {
    unjoined = (struct host_process){0};
    host_self = &unjoined;
}

void host_gpu_uuid(unsigned gpu, unsigned char uuid[16]) {
    uint64_t first = mix_word(host->identity + gpu), halves[] = {first, mix_word(first)};
    memcpy(uuid, halves, sizeof halves);
}

void host_gpu_uuid_text(unsigned gpu, char text[UUID_TEXT_SIZE]) {
    unsigned char uuid[16];
    host_gpu_uuid(gpu, uuid);
    text = stpcpy(text, "GPU");
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        text += sprintf(text, "%s%02x", starts_group ? "-" : "", uuid[i]);
    }
}

struct sockaddr_un host_socket_address(char kind, uint64_t number) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/%c%" PRIx64, socket_folder, kind,
             number);
    return address;
}

bool host_socket_bind(int socket, const struct sockaddr_un *address) {
    return bind(socket, (const struct sockaddr *)address, sizeof *address) == 0 &&
           chmod(address->sun_path, 0666) == 0;
}
