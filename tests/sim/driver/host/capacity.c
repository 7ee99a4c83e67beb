#include "tests/sim/driver/host/capacity.h"

#include "tests/sim/driver/host/descriptor.h"
#include "tests/support/clock.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

// A block's state is one word: its serial, its owner's serial and two flags. Zero is a free row.
enum {
    CHARGED = 1,
    EXPORTED = 2,
    OWNER_SHIFT = 2,
    SERIAL_SHIFT = 28,
    OWNER_BITS = (1 << SERIAL_SHIFT) - (1 << OWNER_SHIFT),
    ALWAYS_SWEPT_BLOCKS = 1024,
};

#define HOST_BACKED_CAPACITY (UINT64_C(64) << 30)

static double next_optional_sweep;

static uint64_t self_as_owner(void) {
    return (uint64_t)host_self->serial << OWNER_SHIFT & OWNER_BITS;
}

static void raise_to(_Atomic uint64_t *highest, uint64_t value) {
    uint64_t seen = *highest;
    while (seen < value && !atomic_compare_exchange_weak(highest, &seen, value))
        continue;
}

static void row_free(uint32_t index, uint64_t state) {
    struct host_block *row = &host->blocks[index];
    struct host_gpu *gpu = &host->gpus[row->gpu % (HOST_OWN_MEMORY + 1)];
    uint64_t size = row->size;
    if (!atomic_compare_exchange_strong(&row->state, &state, 0))
        return;
    if (state & CHARGED) {
        gpu->used -= size;
        gpu->handles--;
    }
    if (index < host->free_block_hint)
        host->free_block_hint = index;
    if (state & EXPORTED) {
        struct sockaddr_un address = host_socket_address(BLOCK_SOCKET, state >> SERIAL_SHIFT);
        unlink(address.sun_path);
    }
}

static bool socket_is_held(uint64_t serial) {
    static int probe = -1;
    if (probe < 0)
        probe = descriptor_keep(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    struct sockaddr_un address = host_socket_address(BLOCK_SOCKET, serial);
    return connect(probe, (struct sockaddr *)&address, sizeof address) == 0 ||
           (errno != ECONNREFUSED && errno != ENOENT);
}

// For a block whose owner, if it had one, has let go or died.
static void row_review(uint32_t index, uint64_t state) {
    if (!(state & EXPORTED) || !socket_is_held(state >> SERIAL_SHIFT))
        row_free(index, state);
    else if (state & OWNER_BITS)
        atomic_compare_exchange_strong(&host->blocks[index].state, &state,
                                       state & ~(uint64_t)OWNER_BITS);
}

void capacity_sweep(void) {
    static struct {
        uint64_t sweep;
        uint32_t serial;
        bool alive;
    } asked[HOST_MAX_PROCESSES];
    static uint64_t sweep;
    sweep++;
    double start = clock_seconds();
    for (uint32_t index = 0, end = host->blocks_end; index < end; index++) {
        uint64_t state = host->blocks[index].state;
        if (!state)
            continue;
        uint32_t owner = (state & OWNER_BITS) >> OWNER_SHIFT, row = owner % HOST_MAX_PROCESSES;
        if (asked[row].sweep != sweep || asked[row].serial != owner) {
            asked[row].sweep = sweep;
            asked[row].serial = owner;
            asked[row].alive = host_process_alive(owner);
        }
        if (!asked[row].alive)
            row_review(index, state);
    }
    double now = clock_seconds();
    next_optional_sweep = now + 10 * (now - start);
}

static bool row_claim(uint64_t state, uint32_t *claimed) {
    uint32_t first = host->free_block_hint;
    for (uint32_t step = 0; step < HOST_MAX_BLOCKS; step++) {
        uint32_t index = (first + step) % HOST_MAX_BLOCKS, end = host->blocks_end;
        while (end <= index && !atomic_compare_exchange_weak(&host->blocks_end, &end, index + 1))
            continue;
        if (!host->blocks[index].state &&
            atomic_compare_exchange_strong(&host->blocks[index].state, &(uint64_t){0}, state)) {
            atomic_compare_exchange_strong(&host->free_block_hint, &first, index + 1);
            *claimed = index;
            return true;
        }
    }
    return false;
}

bool capacity_charge(unsigned gpu_index, uint64_t size, struct charge *charge) {
    struct host_gpu *gpu = &host->gpus[gpu_index];
    uint64_t capacity = gpu_index == HOST_OWN_MEMORY ? HOST_BACKED_CAPACITY : host_memory;
    if (size > capacity)
        return false;
    // A new peak must not count the dead. With many blocks that gets a tenth of the time at most,
    // and the peak may then be too high.
    uint64_t wanted = gpu->used + size;
    bool affordable =
        host->blocks_end <= ALWAYS_SWEPT_BLOCKS || clock_seconds() > next_optional_sweep;
    if (wanted > capacity || (wanted > gpu->peak && affordable))
        capacity_sweep();

    charge->serial = ++host->last_block;
    uint64_t state = charge->serial << SERIAL_SHIFT | self_as_owner();
    if (!row_claim(state, &charge->index))
        return false;
    struct host_block *row = &host->blocks[charge->index];
    row->size = size;
    row->gpu = gpu_index;
    uint64_t used = gpu->used;
    do {
        if (used + size > capacity) {
            row_free(charge->index, state);
            return false;
        }
    } while (!atomic_compare_exchange_weak(&gpu->used, &used, used + size));
    gpu->handles++;
    row->state |= CHARGED;
    raise_to(&gpu->peak, used + size);
    return true;
}

void capacity_mark_exported(struct charge charge) {
    host->blocks[charge.index].state |= EXPORTED;
}

bool capacity_adopt(struct charge charge) {
    uint64_t unowned = charge.serial << SERIAL_SHIFT | CHARGED | EXPORTED;
    return atomic_compare_exchange_strong(&host->blocks[charge.index].state, &unowned,
                                          unowned | self_as_owner());
}

void capacity_drop(struct charge charge, bool as_owner) {
    uint64_t state = host->blocks[charge.index].state;
    if (state >> SERIAL_SHIFT == charge.serial && (as_owner || !(state & OWNER_BITS)))
        row_review(charge.index, state);
}
