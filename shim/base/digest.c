#include "shim/base/digest.h"

#include <sys/auxv.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "shim/base/descriptor.h"
#include "shim/base/digest_variant.h"

DEFINE_DIGEST_VARIANT(digest_portable)

struct digest digest_bytes(const void *bytes, size_t size, uint64_t seed) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return digest_avx512(bytes, size, seed);
    if (__builtin_cpu_supports("avx2"))
        return digest_avx2(bytes, size, seed);
#endif
    return digest_portable(bytes, size, seed);
}

void digest_secret(uint64_t seed, unsigned char secret[DIGEST_SECRET_SIZE]) {
    XXH3_generateSecret_fromSeed(secret, seed);
}

struct digest digest_extend(struct digest earlier, const void *bytes, size_t size) {
    struct digest both[] = {earlier, digest_bytes(bytes, size, 0)};
    return digest_bytes(both, sizeof both, 0);
}

uint64_t digest_host_seed(void) {
    char boot[64];
    size_t length = descriptor_read_file("/proc/sys/kernel/random/boot_id", boot, sizeof boot);
    return digest_bytes(boot, length, 0).low;
}

struct digest digest_unique(void) {
    static _Atomic uint64_t calls;
    uint64_t material[6] = {0};
    /* Where the call is filtered out, the bytes that the kernel gave this program stand in. */
    const void *given = (const void *)getauxval(AT_RANDOM);
    if (getrandom(material, 16, GRND_NONBLOCK) != 16 && given)
        memcpy(material, given, 16);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    material[2] = (uint64_t)now.tv_sec;
    material[3] = (uint64_t)now.tv_nsec;
    material[4] = (uint64_t)getpid();
    material[5] = calls++;
    return digest_bytes(material, sizeof material, 0);
}
