// What the random programs run on a stream: a kernel's host twin, and a host function. And the
// hash of what they read.
#include <stdint.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct host_copy {
    void *to;
    const void *from;
    size_t size;
};

void cusim_kernel_mix(void **params);
void copy_on_host(void *job);
uint64_t hash_bytes(const void *bytes, size_t size);

// Changes its target whatever the data: a slot that only sometimes writes is beyond the guard.
void cusim_kernel_mix(void **params) {
    uint64_t *target = *(uint64_t **)params[0];
    const uint64_t *source = *(const uint64_t **)params[1];
    const uint64_t words = *(uint64_t *)params[2], salt = *(uint64_t *)params[3];
    for (uint64_t i = 0; i < words; i++)
        target[i] = 5 * target[i] + source[i] + salt;
}

void copy_on_host(void *job) {
    const struct host_copy *copy = job;
    memcpy(copy->to, copy->from, copy->size);
}

uint64_t hash_bytes(const void *bytes, size_t size) {
    return XXH3_64bits(bytes, size);
}
