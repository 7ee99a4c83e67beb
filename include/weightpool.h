/* SPDX-License-Identifier: Apache-2.0
 *
 * For programs that want a say in what weightpool shares. Nothing here is needed to share weights.
 *
 * The functions live in the preloaded library and are declared weak, so a program links against
 * nothing. Call them through the WEIGHTPOOL_* macros, which do nothing without the preload.
 * They are thread-safe. Failures are negative errno values, and errno itself is left alone.
 */
#ifndef WEIGHTPOOL_H
#define WEIGHTPOOL_H

#include <stddef.h>
#include <stdint.h>
#ifndef __PIC__
#include <dlfcn.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifndef WEIGHTPOOL_API
#define WEIGHTPOOL_API __attribute__((weak))
#endif

/* Totals over all GPUs of this process. Later releases add fields at the end only. */
struct weightpool_counters {
    uint64_t shared_bytes;   /* mapped read-only from the pool */
    uint64_t private_bytes;  /* in large allocations, and this process's alone */
    uint64_t deferred_bytes; /* allocated, and not backed by memory yet */
    uint64_t uploaded_bytes; /* first uploads that were copied to the GPU */
    uint64_t skipped_bytes;  /* first uploads that the pool already had */
    uint64_t mappings;       /* shared extents */
    uint64_t settles;        /* times that uploads were examined for sharing */
    uint64_t detaches;       /* shared extents that were made private again */
    uint64_t trials;         /* launches that cost a detach, because their kernel was new */
};

/* Shares what can be shared now, rewritten pages included, and declares the model ready. Waits for
 * queued GPU work. Returns the bytes that the process then shares, or -EBUSY if a stream capture or
 * a kernel that did not end was in the way. */
WEIGHTPOOL_API int64_t weightpool_commit(void);

/* Keeps a range private until it is freed, with every page that it touches. Use it for memory that
 * a kernel writes through a pointer stored on the device. Memory that weightpool does not manage is
 * private anyway. Returns 0, -EINVAL if the range runs past its allocation, or -ENOMEM or -EBUSY if
 * it is shared and cannot be made private. */
WEIGHTPOOL_API int weightpool_exclude(uint64_t address, size_t bytes);

/* Declares that a range holds finished weights, although kernels produced them. The pages wholly
 * inside it are read back and shared at the next settle. Returns 0, -EINVAL if the range runs past
 * its allocation, or -ENOENT if weightpool does not manage that memory. */
WEIGHTPOOL_API int weightpool_mark_weights(uint64_t address, size_t bytes);

/* Fills the first `size` bytes of `counters`. Returns 0, or -EINVAL for a null pointer. */
WEIGHTPOOL_API int weightpool_read_counters(struct weightpool_counters *counters, size_t size);

/* In code that is not position-independent, the linker makes a weak reference null for good. */
#ifdef __PIC__
#define WEIGHTPOOL_FIND(name) (&weightpool_##name)
#else
#define WEIGHTPOOL_FIND(name)                                                                      \
    (__extension__(__typeof__(&weightpool_##name)) dlsym(NULL, "weightpool_" #name))
#endif

#define WEIGHTPOOL_PRESENT() (WEIGHTPOOL_FIND(commit) != NULL)
#define WEIGHTPOOL_COMMIT() (WEIGHTPOOL_PRESENT() ? WEIGHTPOOL_FIND(commit)() : 0)
#define WEIGHTPOOL_EXCLUDE(address, bytes)                                                         \
    (WEIGHTPOOL_PRESENT() ? WEIGHTPOOL_FIND(exclude)((uint64_t)(address), (bytes)) : 0)
#define WEIGHTPOOL_MARK_WEIGHTS(address, bytes)                                                    \
    (WEIGHTPOOL_PRESENT() ? WEIGHTPOOL_FIND(mark_weights)((uint64_t)(address), (bytes)) : 0)
/* Leaves `counters` as it is without the preload. */
#define WEIGHTPOOL_READ_COUNTERS(counters)                                                         \
    (WEIGHTPOOL_PRESENT() ? WEIGHTPOOL_FIND(read_counters)((counters), sizeof *(counters)) : 0)

#ifdef __cplusplus
}
#endif

#endif
