#include "shim/space/usage.h"

#include "shim/base/text.h"
#include "shim/space/extent.h"
#include "shim/space/outside.h"
#include "shim/space/tensors.h"
#include "shim/sync/process.h"

static struct usage usages[MAX_DEVICES];
static uint64_t counted_version;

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
            for (uint32_t index = 0;
                 index < next->page_count && next->life == ALLOCATION_LIVE && !next->opened;
                 index++)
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

uint64_t usage_imported_bytes(const struct device *device) {
    uint64_t bytes = 0;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        for (uint32_t index = 0; next->device == device && index < next->page_count; index++) {
            const struct page *page = &next->pages[index];
            if (page_is_in_pool(page) && (page->extent->imported || page->matched))
                bytes += arena.page_size;
        }
    return bytes;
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

static bool is_counted_on(const struct allocation *allocation, const struct device *device) {
    return allocation->device == device && allocation->life == ALLOCATION_LIVE &&
           !allocation->opened;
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

/* What changes without a new usage_version. */
struct tally {
    uint64_t of_model, copied, on_card;
};

static struct tally tally_private_pages(const struct device *device) {
    struct tally tally = {0};
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        for (uint32_t index = 0; is_counted_on(next, device) && index < next->page_count; index++) {
            const struct page *page = &next->pages[index];
            if (!page_is_mapped(page) || page_is_in_pool(page))
                continue;
            tally.of_model += page->in_model || page->was_model ? arena.page_size : 0;
            tally.on_card += page->extent->stands_in_on ? 0 : arena.page_size;
            if (page_reason(page) == REASON_REWRITTEN && page->copied && !page->excluded)
                tally.copied += arena.page_size;
        }
    return tally;
}

uint64_t usage_own_bytes(const struct device *device) {
    uint64_t bytes = tally_private_pages(device).on_card + outside_of(device->ordinal)->small_bytes;
    /* The driver keeps managed memory wherever it likes. */
    for (int reason = 0; reason < REASON_COUNT; reason++)
        bytes += reason == REASON_MANAGED ? 0 : device->driver_bytes[reason];
    return bytes;
}

void usage_note_first_load(struct device *device) {
    device->strayed_bytes =
        excess(device->uploaded_bytes + device->skipped_bytes,
               usage_of(device)->shared_bytes + tally_private_pages(device).of_model);
}

struct holdings usage_holdings(const struct device *device) {
    const struct usage *usage = usage_of(device);
    const struct outside *outside = outside_of(device->ordinal);
    const struct tally tally = tally_private_pages(device);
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
        if (is_counted_on(next, device) && tensors_are_known(next)) {
            holdings.has_tensors = true;
            separate_unused(next, holdings.unshared);
        }
    return holdings;
}

bool usage_knows_bounds(const struct device *device) {
    bool any_tensors = false, all_bounded = true;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (is_counted_on(next, device)) {
            any_tensors |= tensors_are_known(next);
            all_bounded &= tensors_are_known(next) || allocation_is_tensor_block(next) ||
                           !allocation_holds_weights(next);
        }
    return any_tensors && all_bounded;
}
