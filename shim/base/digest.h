/* XXH3-128, on the widest vector unit that the processor has. */
#pragma once

#include "shim/base/common.h"

/* All zero means "not known". */
struct digest {
    uint64_t low, high;
};

struct digest digest_bytes(const void *bytes, size_t size, uint64_t seed);

/* The secret that XXH3 derives from the seed, for an input of over 240 bytes. */
#define DIGEST_SECRET_SIZE 192
void digest_secret(uint64_t seed, unsigned char secret[DIGEST_SECRET_SIZE]);

/* The digest of whatever `earlier` stands for, followed by these bytes. */
struct digest digest_extend(struct digest earlier, const void *bytes, size_t size);

/* Differs from boot to boot, so nobody can prepare two model files that collide, and is the same in
 * every container, so a new keeper understands the digests of live clients. */
uint64_t digest_host_seed(void);

/* Differs from call to call and from process to process. */
struct digest digest_unique(void);

/* Random, and never 0, which stands for none. */
static inline uint64_t digest_unique_id(void) {
    return digest_unique().low | 1;
}

static inline uint64_t digest_fold(struct digest digest) {
    return digest.low ^ digest.high;
}

static inline bool digest_equal(struct digest a, struct digest b) {
    return a.low == b.low && a.high == b.high;
}

static inline bool digest_known(struct digest digest) {
    return digest.low || digest.high;
}
