#include "shim/guard/sample.h"

#include <stdlib.h>

#include "shim/space/contents.h"
#include "shim/space/extent.h"
#include "shim/space/readback.h"
#include "shim/sync/process.h"

static struct page *page_at(const struct allocation *allocation, CUdeviceptr address) {
    return &allocation->pages[page_index(allocation, address)];
}

static CUresult add_one(struct samples *samples, struct allocation *allocation, CUdeviceptr address,
                        uint32_t size) {
    if (!array_make_room(&samples->items, samples->count, &samples->capacity,
                         sizeof *samples->items))
        return CUDA_ERROR_OUT_OF_MEMORY;
    const struct page *page = page_at(allocation, address);
    struct sample *sample = &samples->items[samples->count++];
    *sample = (struct sample){allocation,
                              allocation->serial,
                              address,
                              size,
                              page_holds_weights(page),
                              .is_fresh = page->round == process.round,
                              .digest = page->digest};
    return CUDA_SUCCESS;
}

static bool is_gone(const struct sample *sample) {
    return sample->allocation->serial != sample->serial ||
           sample->allocation->life != ALLOCATION_LIVE ||
           page_holds_weights(page_at(sample->allocation, sample->address)) != sample->in_weights;
}

/* Nothing can change a read-only page. */
static bool needs_a_look(const struct sample *sample) {
    return !is_gone(sample) && page_is_writable(page_at(sample->allocation, sample->address));
}

/* Looks at the sample, and at as many after it as make one batch. Moves *next past them. */
static CUresult look_at_next(struct sample **next, const struct sample *end) {
    struct sample *first = *next;
    if (first->size < arena.page_size) {
        ++*next;
        return readback_digest_part(first->allocation, first->address, first->size, &first->latest);
    }
    CUdeviceptr addresses[MAX_ITEMS] = {0};
    struct page_facts facts[MAX_ITEMS];
    size_t count = 0;
    for (; *next < end && count < MAX_ITEMS && (*next)->allocation == first->allocation &&
           (*next)->size == arena.page_size && needs_a_look(*next);
         ++*next)
        addresses[count++] = (*next)->address;
    const CUresult result = readback_digest(first->allocation->device, addresses, count, facts);
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        first[i].latest = facts[i].digest;
    return result;
}

CUresult samples_look(const struct samples *samples) {
    CUresult result = CUDA_SUCCESS;
    const struct sample *end = samples->items + samples->count;
    for (struct sample *next = samples->items; next < end && result == CUDA_SUCCESS;) {
        if (needs_a_look(next)) {
            result = look_at_next(&next, end);
        } else {
            next->latest = next->digest;
            next++;
        }
    }
    return result;
}

/* Without bounds, spare rows behind the weights cannot be told from other buffers. They end where
 * the launch has another pointer, since any change from there on would be blamed on that one. */
static CUdeviceptr end_of_spare(struct targets targets, const struct target *target) {
    for (const struct target *next = target; next < targets.items + targets.count; next++)
        if (next->allocation == target->allocation &&
            next->address >= target->allocation->weights_end)
            return next->address;
    return target->reach.end;
}

/* A copy replaces a whole extent, and is dropped only if none of it has changed. */
static struct reach widened(const struct allocation *allocation, struct reach reach) {
    const struct page *first = page_at(allocation, reach.first);
    const struct page *last = page_at(allocation, reach.end - 1);
    if (page_is_read_only(first))
        reach.first = page_address(allocation, first->extent->first);
    if (page_is_read_only(last))
        reach.end = page_address(allocation, last->extent->end);
    return reach;
}

CUresult samples_plan(struct samples *samples, struct targets targets, struct witness *witnesses) {
    CUresult result = CUDA_SUCCESS;
    CUdeviceptr next = 0;
    for (size_t i = 0; i < targets.count && result == CUDA_SUCCESS; i++) {
        const struct target *target = &targets.items[i];
        if (!target_is_compared(target))
            continue;
        struct allocation *allocation = target->allocation;
        struct reach reach = target->reach;
        if (!reach.bounded)
            reach.end = end_of_spare(targets, target);
        if (target->treatment == TREAT_EXAMINE) {
            reach.end = MIN(reach.end, reach.first + DIGESTED_AT_ONCE);
        } else if (excess(reach.end, allocation->weights_end) > MOST_SPARE_BYTES_COMPARED) {
            reach.end = allocation->weights_end;
            witnesses[i].verdict = VERDICT_NONE;
        }
        if (target->treatment == TREAT_TRY)
            reach = widened(allocation, reach);
        for (next = MAX(next, reach.first); next < reach.end && result == CUDA_SUCCESS;) {
            const CUdeviceptr end =
                MIN(reach.end, page_address(allocation, page_index(allocation, next) + 1));
            if (page_at(allocation, next)->state == PAGE_FOREIGN)
                verdict_withhold(witnesses, targets.count, (struct change){next, end, false});
            if (!page_is_hole(page_at(allocation, next)))
                result = add_one(samples, allocation, next, (uint32_t)(end - next));
            next = end;
        }
    }
    return result;
}

CUresult samples_take(struct samples *samples) {
    /* A writable page may no longer equal its upload, which would not be this kernel's doing. */
    const CUresult result = samples_look(samples);
    for (size_t i = 0; i < samples->count; i++)
        samples->items[i].digest = samples->items[i].latest;
    return result;
}

/* Then the change may be the upload's, in another stream. */
static bool was_arriving(const struct sample *sample) {
    return sample->is_fresh &&
           !digest_equal(sample->digest, page_at(sample->allocation, sample->address)->digest);
}

void samples_compare(const struct samples *samples, struct witness *witnesses, size_t count,
                     bool alone) {
    for (struct sample *next = samples->items; next < samples->items + samples->count; next++) {
        const struct change change = {next->address, next->address + next->size, next->in_weights};
        if (is_gone(next)) {
            verdict_withhold(witnesses, count, change);
            continue;
        }
        next->unchanged = digest_equal(next->latest, next->digest);
        if (next->unchanged)
            continue;
        /* Any launch may write to memory that holds no weights. */
        if (!alone && (!next->in_weights || was_arriving(next))) {
            verdict_withhold(witnesses, count, change);
            continue;
        }
        verdict_blame(witnesses, count, change);
        /* It may have been sealed since. That seal's own digest has then seen the change. */
        if (next->in_weights && needs_a_look(next))
            allocation_keep_private(next->allocation, page_index(next->allocation, next->address),
                                    REASON_KERNEL_WROTE);
    }
}

static int by_address(const void *key, const void *item) {
    const CUdeviceptr address = *(const CUdeviceptr *)key;
    const struct sample *sample = item;
    return (address > sample->address) - (address < sample->address);
}

bool samples_clear_pages(const struct samples *samples, struct detachment pages) {
    for (uint32_t index = pages.first; index < pages.end; index++) {
        const CUdeviceptr address = page_address(pages.allocation, index);
        const struct sample *sample =
            bsearch(&address, samples->items, samples->count, sizeof *sample, by_address);
        const struct page *page = &pages.allocation->pages[index];
        if (!sample || !sample->unchanged || sample->size != arena.page_size ||
            page->state != PAGE_UPLOADED || !digest_equal(page->digest, sample->digest))
            return false;
    }
    return true;
}
