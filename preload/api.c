/* The exported functions of weightpool.h. */
#include "preload/binding.h"

#define WEIGHTPOOL_API EXPORTED
#include <weightpool.h>

#include "shim/calls/api.h"

int64_t weightpool_commit(void) {
    return api_commit();
}

int weightpool_exclude(uint64_t address, size_t bytes) {
    return api_exclude(address, bytes);
}

int weightpool_mark_weights(uint64_t address, size_t bytes) {
    return api_mark_weights(address, bytes);
}

int weightpool_read_counters(struct weightpool_counters *counters, size_t size) {
    return api_read_counters(counters, size);
}
