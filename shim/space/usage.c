#include "shim/space/usage.h"

#include "shim/base/text.h"
#include "shim/space/extent.h"
#include "shim/sync/process.h"

static struct tally tallies[MAX_DEVICES];
static uint64_t counted_changes;

static void count_page(struct tally *tally, const struct page *page, uint32_t index) {
    if (page_is_absent(page)) {
        tally->deferred_bytes += arena.page_size;
        tally->unbacked_bytes += page->extent ? 0 : arena.page_size;
    } else if (page->extent->state == EXTENT_SHARED) {
        tally->shared_bytes += arena.page_size;
        tally->mappings += index == page->extent->first;
    } else {
        tally->private_bytes += arena.page_size;
        tally->unshared[page_reason(page)] += arena.page_size;
        if (page_holds_weights(page)) {
            tally->candidate_bytes += arena.page_size;
            tally->detached_bytes += page->was_shared ? arena.page_size : 0;
        }
    }
}

const struct tally *tally_of(const struct device *device) {
    if (counted_changes != core.changes) {
        for (const struct device *other = devices; other; other = other->next)
            tallies[other->ordinal] = (struct tally){0};
        for (const struct allocation *next = arena.allocations; next; next = next->next)
            for (uint32_t index = 0;
                 index < next->page_count && next->life == ALLOCATION_LIVE && !next->opened;
                 index++)
                count_page(&tallies[next->device->ordinal], &next->pages[index], index);
        counted_changes = core.changes;
    }
    return &tallies[device->ordinal];
}

struct tally tally_total(void) {
    struct tally total = {0};
    for (const struct device *device = devices; device; device = device->next) {
        const struct tally *tally = tally_of(device);
        total.shared_bytes += tally->shared_bytes;
        total.private_bytes += tally->private_bytes;
        total.deferred_bytes += tally->deferred_bytes;
        total.mappings += tally->mappings;

        for (int reason = 0; reason < REASON_COUNT; reason++)
            total.unshared[reason] += tally->unshared[reason];
    }
    return total;
}

uint64_t tally_headroom(const struct device *device, enum counting counting) {
    if (!device->limit)
        return UINT64_MAX;
    const struct tally *tally = tally_of(device);
    uint64_t spared = tally->unshared[REASON_PENDING];
    if (core.loading) {
        spared = tally->candidate_bytes;
        if (counting == SPARE_UNWRITTEN)
            spared +=
                tally->unshared[REASON_NOT_UPLOADED] + tally->unshared[REASON_PARTLY_UPLOADED];
    }
    spared = excess(spared, tally->detached_bytes);
    return excess(device->limit, excess(tally->private_bytes, spared) + device->foreign_charged);
}

CUresult tally_refuse(struct device *device, uint64_t bytes) {
    if (!device->limit_explained)
        log_warn("refused %s on GPU %d: private memory would pass the limit of %s "
                 "(WEIGHTPOOL_MEMORY_LIMIT)",
                 text_gib(bytes).text, device->ordinal, text_gib(device->limit).text);
    device->limit_explained = true;
    return CUDA_ERROR_OUT_OF_MEMORY;
}
