#include "shim/space/outside.h"

#include "shim/base/table.h"
#include "shim/base/thread.h"
#include "shim/rules/page.h"
#include "shim/sync/process.h"

#define HASH_BITS 12

struct small_allocation {
    struct table_node node;
    CUdeviceptr base;
    CUcontext context;
    CUdevice ordinal;
    uint64_t uploaded_bytes;
};

static struct outside totals[MAX_DEVICES];
static _Atomic int64_t uploaded_at;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct table allocations;
/* How many of them have a base of each hash, so that most frees need no lock. */
static _Atomic uint32_t counts[1 << HASH_BITS];

/* Destinations of recent uploads, by hash. `forgotten` is mixed into them, since an address that
 * was freed may come back as another allocation. */
static _Atomic uint64_t recent[1 << HASH_BITS], forgotten;

static size_t hash_of(CUdeviceptr address) {
    return address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - HASH_BITS);
}

const struct outside *outside_of(CUdevice ordinal) {
    return &totals[ordinal];
}

int64_t outside_uploaded_at(void) {
    return uploaded_at;
}

bool outside_wants_upload(CUdeviceptr to) {
    if (LIKELY(process.launched && !process.loading) || settings.mode == MODE_TRACE)
        return false;
    _Atomic uint64_t *entry = &recent[hash_of(to)];
    const uint64_t mark = to ^ forgotten << 48;
    if (*entry == mark)
        return false;
    *entry = mark;
    return true;
}

/* Returns how much of the upload is new, which is at most the allocation's size in all. */
static uint64_t add_to_small(struct small_allocation found, size_t allocation_size, size_t size) {
    MUTEX_SCOPE(&mutex);
    struct small_allocation *allocation =
        table_obtain(&allocations, &found.base, sizeof found.base, sizeof *allocation);
    if (!allocation)
        return 0;
    if (!allocation->uploaded_bytes) {
        allocation->context = found.context;
        allocation->ordinal = found.ordinal;
        counts[hash_of(found.base)]++;
    }
    const uint64_t added = MIN(size, excess(allocation_size, allocation->uploaded_bytes));
    allocation->uploaded_bytes += added;
    totals[allocation->ordinal].small_bytes += added;
    return added;
}

CUdevice outside_note_upload(CUdeviceptr to, size_t size) {
    struct small_allocation found = {.ordinal = -1};
    size_t allocation_size = 0;
    unsigned type = 0;
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_CONTEXT,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&type, &found.context, &found.ordinal, &found.base, &allocation_size};
    if (driver.cuPointerGetAttributes(LENGTH(names), names, values, to) != CUDA_SUCCESS ||
        type != CU_MEMORYTYPE_DEVICE || found.ordinal < 0 || found.ordinal >= MAX_DEVICES ||
        !size || size > excess(allocation_size, to - found.base))
        return -1;
    const uint64_t added =
        size_gets_pages(allocation_size) ? size : add_to_small(found, allocation_size, size);
    totals[found.ordinal].uploaded_bytes += added;
    if (added)
        uploaded_at = clock_now();
    return found.ordinal;
}

static void forget(struct small_allocation *allocation) {
    totals[allocation->ordinal].small_bytes -= allocation->uploaded_bytes;
    counts[hash_of(allocation->base)]--;
    table_delete(&allocations, allocation);
    forgotten++;
}

void outside_forget(CUdeviceptr base) {
    if (LIKELY(!counts[hash_of(base)]))
        return;
    MUTEX_SCOPE(&mutex);
    struct small_allocation *allocation = table_find(&allocations, &base, sizeof base);
    if (allocation)
        forget(allocation);
}

void outside_forget_context(CUcontext context) {
    MUTEX_SCOPE(&mutex);
    for (struct small_allocation *each = table_first(&allocations), *next; each; each = next) {
        next = table_next(each);
        if (each->context == context)
            forget(each);
    }
}
