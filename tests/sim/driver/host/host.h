// One simulated host: a file that all of its processes map. All zeros is a valid state, and there
// is no lock between processes, so one that is stopped or killed holds up no other. Nothing in it
// depends on a pid or a uid.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/un.h>

enum {
    HOST_MAX_GPUS = 16,
    HOST_OWN_MEMORY = HOST_MAX_GPUS, // the account of host-backed handles, after those of the GPUs
    HOST_MAX_PROCESSES = 4096,
    HOST_MAX_BLOCKS = 1 << 19, // a real host's limit on exported objects
    HOST_MAX_EVENTS = 1 << 16,
    HOST_MAX_CALLS = 384,
    HOST_CALL_NAME_SIZE = 64,
    UUID_TEXT_SIZE = 41,
};

struct host_gpu {
    _Atomic uint64_t used, peak, handles;
    _Atomic uint64_t stale_until; // blocks up to this serial date from before the GPU was shut down
};

// A process is alive while it holds the lock on the file's byte whose offset is its serial.
struct host_process {
    _Atomic uint32_t serial;
    _Atomic uint32_t gpus; // those that it keeps up, as bits
    int pid;
    _Atomic uint32_t contexts[HOST_MAX_GPUS];
    _Atomic uint64_t htod_bytes, dtoh_bytes, dtod_bytes, launches, faults;
    _Atomic uint64_t calls[HOST_MAX_CALLS];
};

struct host_block {
    _Atomic uint64_t state; // see capacity.c
    _Atomic uint64_t size;
    _Atomic uint32_t gpu;
};

struct host_event {
    _Atomic uint64_t recorded, completed;
    _Atomic uint32_t recorder;
};

struct host {
    _Atomic uint64_t identity, gpu_count, memory;
    _Atomic uint64_t last_block;
    _Atomic uint32_t last_process, last_event;
    _Atomic uint32_t blocks_end, free_block_hint;
    struct host_gpu gpus[HOST_OWN_MEMORY + 1];
    char call_names[HOST_MAX_CALLS][HOST_CALL_NAME_SIZE];
    struct host_process processes[HOST_MAX_PROCESSES];
    struct host_event events[HOST_MAX_EVENTS];
    struct host_block blocks[HOST_MAX_BLOCKS];
};

extern struct host *host;
extern uint64_t host_gpu_count, host_memory;

// This process's row. Until it joins, a private one.
extern struct host_process *_Atomic host_self;

// These two say on stderr why they fail.
bool host_open(void);
bool host_join(uint32_t gpus, bool persistence);
void host_leave_in_child(void);

bool host_process_alive(uint32_t serial);
void host_gpu_uuid(unsigned gpu, unsigned char uuid[16]);
void host_gpu_uuid_text(unsigned gpu, char text[UUID_TEXT_SIZE]);

// Sockets in the host's directory are named by a letter and a number.
struct sockaddr_un host_socket_address(char kind, uint64_t number);
bool host_socket_bind(int socket, const struct sockaddr_un *address);

uint64_t random_word(void);
uint64_t mix_word(uint64_t word);
