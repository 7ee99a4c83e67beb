/* A network card or a disk writes to physical pages, whatever the GPU's mapping allows, and keeps
 * those that it was given. So memory becomes private for good before their libraries get it. */
#include <errno.h>
#include <sys/uio.h>

#include "preload/binding.h"
#include "preload/original.h"
#include "shim/calls/calls.h"
#include "shim/calls/pointers/pointers.h"

/* What we need of the libraries' headers. */
enum {
    VERBS_CHANGES_ADDRESS = 1,
    VERBS_HAS_ADDRESS = 2,
    VERBS_REGION_UNCHANGED = -1,
    CUFILE_READ = 0,
    CUFILE_DRIVER_ERROR = 5011,
};

struct verbs_region {
    size_t size;
    int access;
    uint64_t fields, remote;
    void *address;
};

struct cufile_status {
    int error;
    CUresult cause;
};

struct cufile_transfer {
    int mode;
    uintptr_t base;
    off_t file_offset, offset;
    size_t size;
    void *file;
    int operation;
    void *cookie;
};

enum {
#define DMA(library, type, name, ...) HOOK_##name,
#include "preload/dma.def"
#undef DMA
};

#define DMA(library, type, name, parameters, ...) EXPORTED type name parameters;
#include "preload/dma.def"
#undef DMA

static struct original originals[] = {
#define DMA(files, type, name, ...)                                                                \
    {.symbol = #name, .library = (files), .hook = (name), .when_bypassed = memory_dma_unseen},
#include "preload/dma.def"
#undef DMA
};

static THREAD_LOCAL const struct original *active;

#define PIN(address, size) memory_before_dma(symbol, (uintptr_t)(address), size)

static bool pin_ranges(const char *symbol, const struct iovec *ranges, size_t count) {
    for (size_t i = 0; ranges && i < count; i++)
        if (!PIN(ranges[i].iov_base, ranges[i].iov_len))
            return false;
    return true;
}

static bool pin_reads(const char *symbol, const struct cufile_transfer *transfers, size_t count) {
    for (size_t i = 0; transfers && i < count; i++)
        if (transfers[i].operation == CUFILE_READ &&
            !PIN(transfers[i].base + transfers[i].offset, transfers[i].size))
            return false;
    return true;
}

#define DMA(library, type, name, parameters, arguments, prepare, refusal)                          \
    type name parameters {                                                                         \
        const char *symbol = #name;                                                                \
        const struct original *outer = active;                                                     \
        __typeof__(name) *next =                                                                   \
            original_past(&originals[HOOK_##name], outer, __builtin_return_address(0));            \
        if (!next || !(prepare)) {                                                                 \
            errno = next ? ENOMEM : ENOSYS;                                                        \
            return refusal;                                                                        \
        }                                                                                          \
        active = &originals[HOOK_##name];                                                          \
        type result = next arguments;                                                              \
        active = outer;                                                                            \
        return result;                                                                             \
    }
#include "preload/dma.def"
#undef DMA

struct original *original_in_dma(const char *symbol) {
    return original_among(originals, LENGTH(originals), symbol);
}
