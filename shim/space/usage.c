#include "shim/space/usage.h"

#include "shim/base/log.h"
#include "shim/base/table.h"
#include "shim/base/thread.h"
#include "shim/space/extent.h"
#include "shim/space/tensors.h"
#include "shim/sync/process.h"

/* -- Outside the arena -- */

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

/* -- In the arena -- */

static struct usage usages[MAX_DEVICES];
static uint64_t counted_version;

static bool is_counted(const struct allocation *allocation) {
    return allocation->life == ALLOCATION_LIVE && !allocation->opened;
}

static void count_page(struct usage *usage, const struct page *page, uint32_t index) {
    if (page_is_hole(page))
        return;
    if (page_is_absent(page)) {
        usage->deferred_bytes += arena.page_size;
        usage->unbacked_bytes += page->extent ? 0 : arena.page_size;
    } else if (page_is_in_pool(page)) {
        usage->shared_bytes += arena.page_size;
        usage->mappings += !index || page[-1].extent != page->extent || !page_is_in_pool(page - 1);
    } else {
        usage->private_bytes += arena.page_size;
        usage->unshared[page_reason(page)] += arena.page_size;
        if (page_holds_weights(page)) {
            usage->candidate_bytes += arena.page_size;
            usage->detached_bytes += page->was_shared ? arena.page_size : 0;
        }
    }
}

const struct usage *usage_of(const struct device *device) {
    if (counted_version != process.usage_version) {
        for (const struct device *other = devices; other; other = other->next)
            usages[other->ordinal] = (struct usage){0};
        for (const struct allocation *next = arena.allocations; next; next = next->next)
            for (uint32_t index = 0; is_counted(next) && index < next->page_count; index++)
                count_page(&usages[next->device->ordinal], &next->pages[index], index);
        counted_version = process.usage_version;
    }
    return &usages[device->ordinal];
}

struct usage usage_total(void) {
    struct usage total = {0};
    for (const struct device *device = devices; device; device = device->next) {
        const struct usage *usage = usage_of(device);
        total.shared_bytes += usage->shared_bytes;
        total.private_bytes += usage->private_bytes;
        total.deferred_bytes += usage->deferred_bytes;
        total.mappings += usage->mappings;
        for (int reason = 0; reason < REASON_COUNT; reason++)
            total.unshared[reason] += usage->unshared[reason];
    }
    return total;
}

uint64_t usage_headroom(const struct device *device, enum counting counting) {
    if (!device->limit)
        return UINT64_MAX;
    const struct usage *usage = usage_of(device);
    uint64_t spared = usage->unshared[REASON_PENDING];
    if (process.loading) {
        spared = usage->candidate_bytes;
        if (counting == SPARE_UNWRITTEN)
            spared +=
                usage->unshared[REASON_NOT_UPLOADED] + usage->unshared[REASON_PARTLY_UPLOADED];
    }
    spared = excess(spared, usage->detached_bytes);
    return excess(device->limit,
                  excess(usage->private_bytes, spared) + device->driver_bytes_charged);
}

CUresult usage_refuse(struct device *device, uint64_t bytes) {
    if (!device->limit_explained)
        log_warn("refused %s on GPU %d: private memory would pass the limit of %s "
                 "(WEIGHTPOOL_MEMORY_LIMIT)",
                 text_gib(bytes).text, device->ordinal, text_gib(device->limit).text);
    device->limit_explained = true;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Tensors come and go without the lock, so usage_of() can know nothing of them. */
static void separate_unused(const struct allocation *allocation, uint64_t *unshared) {
    for (uint32_t index = 0; index < allocation->page_count; index++) {
        const struct page *page = &allocation->pages[index];
        if (page_is_mapped(page) && !page_is_in_pool(page) && page_is_unused(allocation, index)) {
            unshared[page_reason(page)] -= arena.page_size;
            unshared[REASON_UNUSED] += arena.page_size;
        }
    }
}

static void tally_page(struct tally *tally, const struct page *page) {
    const size_t size = arena.page_size;
    if (page_is_in_pool(page)) {
        tally->imported += page->extent->imported || page->matched ? size : 0;
        tally->lasting += page->origin != ORIGIN_SENT || page_is_read_only(page) ? size : 0;
    } else if (page_is_mapped(page)) {
        tally->of_model += page->in_model || page->was_model ? size : 0;
        tally->on_card += page->extent->stands_in_on ? 0 : size;
        if (page_reason(page) == REASON_REWRITTEN && page->copied && !page->excluded)
            tally->copied += size;
    }
}

struct tally usage_tally(const struct device *device) {
    struct tally tally = {0};
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (next->device == device && is_counted(next))
            for (uint32_t index = 0; index < next->page_count; index++)
                tally_page(&tally, &next->pages[index]);
    return tally;
}

uint64_t usage_own_bytes(const struct device *device) {
    uint64_t bytes = usage_tally(device).on_card + outside_of(device->ordinal)->small_bytes;
    /* The driver keeps managed memory wherever it likes. */
    for (int reason = 0; reason < REASON_COUNT; reason++)
        bytes += reason == REASON_MANAGED ? 0 : device->driver_bytes[reason];
    return bytes;
}

void usage_note_first_load(struct device *device) {
    device->strayed_bytes = excess(device->uploaded_bytes + device->skipped_bytes,
                                   usage_of(device)->shared_bytes + usage_tally(device).of_model);
}

struct holdings usage_holdings(const struct device *device) {
    const struct usage *usage = usage_of(device);
    const struct outside *outside = outside_of(device->ordinal);
    const struct tally tally = usage_tally(device);
    uint64_t sent = device->uploaded_bytes + device->skipped_bytes;
    if (process.has_model)
        sent = MIN(sent, usage->shared_bytes + tally.of_model + device->strayed_bytes);
    struct holdings holdings = {.pooled = usage->shared_bytes,
                                .sent = sent + outside->uploaded_bytes,
                                .copied = tally.copied,
                                .finds_weights = settings_find_weights()};
    for (int reason = 0; reason < REASON_COUNT; reason++)
        holdings.unshared[reason] = usage->unshared[reason] + device->driver_bytes[reason];
    holdings.unshared[REASON_SMALL_ALLOCATION] += outside->small_bytes;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (next->device == device && is_counted(next) && tensors_are_known(next)) {
            holdings.has_tensors = true;
            separate_unused(next, holdings.unshared);
        }
    return holdings;
}

bool usage_knows_bounds(const struct device *device) {
    bool any_tensors = false, all_bounded = true;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (next->device == device && is_counted(next)) {
            any_tensors |= tensors_are_known(next);
            all_bounded &= tensors_are_known(next) || allocation_is_tensor_block(next) ||
                           !allocation_holds_weights(next);
        }
    return any_tensors && all_bounded;
}
