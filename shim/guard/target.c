#include "shim/guard/target.h"

#include "shim/space/contents.h"
#include "shim/space/pressure.h"
#include "shim/space/usage.h"
#include "shim/sync/drain.h"

struct detachment target_pages(const struct target *target) {
    struct allocation *allocation = target->allocation;
    const uint32_t first = page_index(allocation, target->reach.first);
    const CUdeviceptr end = MIN(target->reach.end, allocation->weights_end);
    return (struct detachment){
        allocation, first, end > target->reach.first ? page_index(allocation, end - 1) + 1 : first,
        target->kernel->name};
}

static bool is_varied_weights(const struct page *page) {
    return page_holds_weights(page) && !(page->state == PAGE_UPLOADED && page->constant);
}

static uint64_t overlap(struct reach reach, CUdeviceptr first, CUdeviceptr end) {
    return excess(MIN(reach.end, end), MAX(reach.first, first));
}

static uint64_t uploaded_bytes(const struct allocation *allocation, uint32_t index,
                               struct reach reach) {
    const struct page *page = &allocation->pages[index];
    const CUdeviceptr start = page_address(allocation, index);
    return overlap(reach, start, start + arena.page_size) -
           overlap(reach, start + page->gaps_first, start + page->gaps_end);
}

bool target_shows_writes(const struct target *target, enum claim claim) {
    const bool may_have_made_them =
        verdict_use(EVIDENCE_NONE, claim, target_slot(target)->first_use,
                    target->kernel->outputs_named) == USE_MAY_WRITE;
    const struct allocation *allocation = target->allocation;
    const struct detachment pages = target_pages(target);
    if (!target->reach.bounded)
        return is_varied_weights(&allocation->pages[pages.first]) &&
               uploaded_bytes(allocation, pages.first,
                              (struct reach){.first = target->address, .end = target->address + 1});
    /* Any tensor may start or end in the gap that a page of weights is allowed to have. */
    uint64_t bytes = 0;
    for (uint32_t index = pages.first; index < pages.end && bytes < 2 * SMALLEST_HOLE; index++)
        /* Found weights are an earlier result, and this may be the kernel that made them. */
        if (is_varied_weights(&allocation->pages[index]) &&
            (!page_was_found(&allocation->pages[index]) || !may_have_made_them))
            bytes += uploaded_bytes(allocation, index, target->reach);
    return bytes >= 2 * SMALLEST_HOLE;
}

/* In pages, and one more, so that it is never 0. */
static uint32_t room_mark(const struct device *device) {
    const uint64_t room = device_free_bytes(device),
                   limit = usage_headroom(device, COUNT_UNWRITTEN);
    return (uint32_t)(MIN(room, limit) >> arena.page_shift) + 1;
}

/* Whether it is left on shared pages: it has found no room, and there is no more now. */
static bool lacks_room(const struct target *target) {
    const uint32_t mark =
        target->allocation->pages[target_pages(target).first].free_pages_at_failed_copy;
    return mark && room_mark(target->allocation->device) <= mark;
}

static bool fits(const struct device *device, size_t bytes, struct terms terms) {
    return bytes <= detach_headroom(device) &&
           (device_may_have_room(device, bytes) ||
            (host_memory_is_due(terms) && host_memory_has_room(device, bytes)));
}

static bool is_meant(const struct target *target, bool tried) {
    return tried ? target->treatment == TREAT_TRY : target->treatment > TREAT_TRY;
}

struct device *targets_device_to_detach_on(struct targets targets, bool tried) {
    for (const struct target *next = targets.items; next < targets.items + targets.count; next++)
        if (is_meant(next, tried) && detach_is_due(target_pages(next)) &&
            (tried || !lacks_room(next)))
            return next->allocation->device;
    return NULL;
}

/* Reaches overlap, and an extent is copied once. */
static bool all_fit(struct targets targets, bool tried, struct terms terms) {
    size_t bytes[MAX_DEVICES] = {0};
    const struct allocation *counted = NULL;
    uint32_t counted_end = 0;
    for (const struct target *next = targets.items; next < targets.items + targets.count; next++) {
        struct detachment pages = target_pages(next);
        if (next->allocation == counted)
            pages.first = MAX(pages.first, counted_end);
        if (!is_meant(next, tried) || pages.first >= pages.end)
            continue;
        bytes[next->allocation->device->ordinal] += detach_bytes(pages);
        counted = next->allocation;
        const struct extent *last = counted->pages[pages.end - 1].extent;
        counted_end = last ? last->end : pages.end;
    }
    for (struct device *device = devices; device; device = device->next)
        if (bytes[device->ordinal] && !fits(device, bytes[device->ordinal], terms)) {
            /* A trial's copies are gone in a moment, and not worth a neighbour's swap. */
            if (!tried && bytes[device->ordinal] <= detach_headroom(device))
                pressure_prefers_turn(device, bytes[device->ordinal], terms);
            return false;
        }
    return true;
}

/* One extent for each target in turn, so that a long reach cannot take the room of a short one. */
static CUresult copy_what_fits(struct targets targets, bool tried, struct terms terms) {
    for (bool copied = true; copied;) {
        copied = false;
        for (const struct target *next = targets.items; next < targets.items + targets.count;
             next++) {
            const struct detachment pages = target_pages(next);
            const size_t bytes = is_meant(next, tried) ? detach_next_bytes(pages) : 0;
            if (!bytes || !fits(next->allocation->device, bytes, terms))
                continue;
            const CUresult result = detach_prepare_next(pages, terms);
            if (result != CUDA_SUCCESS)
                return result;
            copied = true;
        }
    }
    return CUDA_SUCCESS;
}

CUresult targets_prepare(struct targets targets, bool tried, struct terms terms) {
    for (const struct target *next = targets.items; next < targets.items + targets.count; next++)
        if (is_meant(next, tried))
            detach_prepare_in_place(target_pages(next));
    return terms.last || all_fit(targets, tried, terms) ? copy_what_fits(targets, tried, terms)
                                                        : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult targets_apply(struct targets targets, bool tried, struct extent **loans) {
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < targets.count && result == CUDA_SUCCESS; i++)
        if (is_meant(&targets.items[i], tried))
            result = detach_apply_in_place(target_pages(&targets.items[i]));
    return result == CUDA_SUCCESS ? detach_apply_copies(loans) : result;
}

static bool any_writer_is_prepared(struct targets targets) {
    for (const struct target *next = targets.items; next < targets.items + targets.count; next++)
        if (is_meant(next, false) && detach_is_prepared(target_pages(next)))
            return true;
    return false;
}

static CUresult apply_at_rest(struct targets targets) {
    DRAIN_SCOPE(drained);
    return drained == CUDA_SUCCESS ? targets_apply(targets, false, NULL) : drained;
}

CUresult targets_detach_writers(struct targets targets, struct terms terms) {
    CUresult result = CUDA_SUCCESS;
    /* What one round gives up may make room for the next. */
    while (((result = targets_prepare(targets, false, terms)) == CUDA_SUCCESS || terms.last) &&
           any_writer_is_prepared(targets)) {
        result = apply_at_rest(targets);
        detach_tidy();
        if (result != CUDA_SUCCESS)
            return result;
    }
    for (const struct target *next = targets.items; next < targets.items + targets.count; next++)
        if (!result && is_meant(next, false) && detach_is_due(target_pages(next)))
            allocation_note_crowded(next->allocation, target_pages(next).first,
                                    room_mark(next->allocation->device));
    return result;
}

void target_keep_private(const struct target *target) {
    /* A reach that did not fit has all the free memory of the card, and should not keep it. */
    target_doubt(target, !detach_is_due(target_pages(target)));
}

void target_doubt(const struct target *target, bool once_is_enough) {
    const struct detachment pages = target_pages(target);
    for (uint32_t index = pages.first; index < pages.end; index++) {
        const struct page *page = &pages.allocation->pages[index];
        if (!page_holds_weights(page) || !page_is_writable(page))
            continue;
        if (once_is_enough || (page->doubted_in && page->doubted_in != process.round))
            allocation_keep_private(pages.allocation, index, REASON_KERNEL_MAY_WRITE);
        else
            allocation_note_doubt(pages.allocation, index);
    }
}
