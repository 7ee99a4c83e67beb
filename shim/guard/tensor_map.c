#include "shim/guard/tensor_map.h"

#include <pthread.h>
#include <string.h>

#include "shim/base/table.h"
#include "shim/base/thread.h"
#include "shim/guard/handle_map.h"

struct hidden {
    struct table_node node;
    char map[sizeof(CUtensorMap)];
    CUdeviceptr address;
};

_Atomic bool tensor_maps_hide;

/* Engines make maps for each launch, so this neither locks nor grows. Forgetting an address only
 * makes the guard more wary. */
static _Atomic CUdeviceptr recent[1 << 14];

/* These are never forgotten: a store through one would fault. */
static struct table hidden_maps;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static _Atomic CUdeviceptr *place_of(CUdeviceptr address) {
    return &recent[handle_hash((const void *)address) % LENGTH(recent)];
}

bool tensor_map_note(const void *map, CUdeviceptr address) {
    atomic_store_explicit(place_of(address), address, memory_order_relaxed);
    if (LIKELY(memcmp(map, &address, WORD) == 0))
        return true;
    MUTEX_SCOPE(&mutex);
    struct hidden *hidden = table_obtain(&hidden_maps, map, sizeof hidden->map, sizeof *hidden);
    if (hidden)
        hidden->address = address;
    tensor_maps_hide = true;
    return hidden;
}

bool tensor_map_has(CUdeviceptr address) {
    return *place_of(address) == address;
}

CUdeviceptr tensor_map_reveal(const char *bytes) {
    MUTEX_SCOPE(&mutex);
    const struct hidden *hidden = table_find(&hidden_maps, bytes, sizeof hidden->map);
    return hidden ? hidden->address : 0;
}
