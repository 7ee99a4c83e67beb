#include "shim/load/layout.h"

#include "shim/rules/page.h"
#include "shim/settings.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/detach.h"
#include "shim/space/move.h"
#include "shim/space/offers.h"
#include "shim/space/readback.h"
#include "shim/space/tensors.h"
#include "shim/space/usage.h"
#include "shim/sync/drain.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

static bool was_deferred_and_is_blank(const struct allocation *allocation,
                                      const struct extent *extent) {
    if (!extent || extent->state != EXTENT_PRIVATE ||
        !(extent_is_uncut(extent) || allocation->pages[extent->first].part->in_use))
        return false;
    for (uint32_t index = extent->first; index < extent->end; index++)
        if (allocation->pages[index].state != PAGE_BLANK)
            return false;
    return true;
}

/* Between the launches of a process that serves, it is undone at once and has cost a drain. */
static bool may_last(void) {
    static int64_t tried_after_launch;
    if (!process.launched)
        return true;
    if (tried_after_launch && clock_now() - tried_after_launch < QUIET_TIME)
        return false;
    tried_after_launch = clock_now();
    return true;
}

static void unmap_blank_extents(struct pages pages, struct digest zeros) {
    struct allocation *allocation = pages.allocation;
    DRAIN_SCOPE(drained);
    for (uint32_t next = pages.first; next < pages.end && drained == CUDA_SUCCESS;) {
        struct extent *extent = allocation->pages[next].extent;
        next = extent ? extent->end : next + 1;
        /* No page's state tells what a kernel has written. */
        if (was_deferred_and_is_blank(allocation, extent) &&
            readback_confirms(allocation, extent, &zeros))
            backing_defer_again(allocation, extent);
    }
}

static void give_up_blank_extents(struct pages pages) {
    void *page = drain_backs_off() ? NULL : calloc(1, arena.page_size);
    if (!page)
        return;
    const struct digest zeros = digest_bytes(page, arena.page_size, client_seed());
    free(page);
    RELAXED_CAPTURE_SCOPE;
    DEVICE_SCOPE(pages.allocation->device);
    unmap_blank_extents(pages, zeros);
    detach_tidy();
    readback_free_buffer();
}

/* Extents take its room at once, since the program was granted that. If they cannot, the pages stay
 * deferred for the next call that needs them. */
static void replace_programs_handle(struct allocation *allocation, uint32_t index, size_t size) {
    const struct extent *extent = allocation->pages[index].extent;
    if (!extent || !extent_is_uncut(extent) || size < SMALLEST_BLOCK ||
        !was_deferred_and_is_blank(allocation, extent))
        return;
    const struct pages pages = {allocation, extent->first, extent->end};
    give_up_blank_extents(pages);
    RELAXED_CAPTURE_SCOPE;
    if (!allocation->pages[index].part->predicted)
        backing_realise(allocation, pages.first, pages.end, FOR_WEIGHTS,
                        terms_until(clock_now() + CALL_PATIENCE));
}

/* A load that has stalled halfway goes on with tensors, and no kernel has run in between. */
static bool begins_or_resumes(const struct allocation *allocation, size_t size) {
    return !allocation->uploaded_bytes || (size >= SMALLEST_BLOCK && !process.launched &&
                                           allocation->launch_era == process.launch_era);
}

/* Its first page may lie in an extent that earlier uploads have begun. */
static void defer_again(struct allocation *allocation, CUdeviceptr address, size_t size) {
    const struct page *first = &allocation->pages[page_index(allocation, address)];
    const struct page *last = &allocation->pages[page_index(allocation, address + size - 1)];
    if (!allocation->provisional || !begins_or_resumes(allocation, size) ||
        (!was_deferred_and_is_blank(allocation, first->extent) &&
         !was_deferred_and_is_blank(allocation, last->extent)) ||
        !may_last())
        return;
    give_up_blank_extents(pages_of_all(allocation));
}

/* A settle has taken the stall for the end, and has committed the start of one of the pool's
 * extents. Left like that, it would stay a second copy. */
static void take_back_cut_short(struct allocation *allocation, uint32_t index, size_t size) {
    if (!allocation->provisional || !allocation->uploaded_bytes ||
        !begins_or_resumes(allocation, size) || page_holds_weights(&allocation->pages[index]) ||
        allocation->pages[index].state == PAGE_MUTABLE)
        return;
    const uint32_t end = MIN(cell_end(allocation, index), allocation->page_count);
    EACH_EXTENT_IN (extent, allocation, cell_start(allocation, index), end)
        if (extent->state == EXTENT_SHARED && !extent->imported)
            detach_prepare_in_place(
                (struct detachment){allocation, extent->first, extent->end, NULL});
}

/* A page that two tensors share differs if either does, so it gets an extent of its own. */
static void cut_at(struct allocation *allocation, CUdeviceptr bound) {
    const uint32_t index = page_index(allocation, bound);
    if (index == 0 || index + 1 >= allocation->page_count)
        return;
    allocation_note_cut(allocation, index);
    allocation_note_cut(allocation, index + (bound != page_address(allocation, index)));
}

static void cut_around(struct allocation *allocation, CUdeviceptr address) {
    if (!tensors_are_known(allocation) || allocation->reserved || process.launched)
        return;
    const struct reach tensor = reach_of(allocation, address, false);
    if (tensor.first != address || tensor.end - tensor.first < SMALLEST_TENSOR_CUT_OUT)
        return;
    cut_at(allocation, tensor.first);
    cut_at(allocation, tensor.end);
}

void layout_prepare(struct allocation *allocation, CUdeviceptr address, size_t size) {
    take_back_cut_short(allocation, page_index(allocation, address), size);
    replace_programs_handle(allocation, page_index(allocation, address), size);
    replace_programs_handle(allocation, page_index(allocation, address + size - 1), size);
    defer_again(allocation, address, size);
    cut_around(allocation, address);
}

bool meeting_is_due(const struct allocation *allocation, size_t size, bool is_deferred) {
    struct activity *activity = &process.activity;
    if (burst_is_model(activity->load_bytes) || (is_deferred && activity->has_followed))
        return false;
    activity->load_bytes += size;
    if (!burst_is_model(activity->load_bytes))
        return false;
    /* If only its start is in the pool, the rest is a load to meet others for. */
    if (is_deferred) {
        activity->has_followed = true;
        activity->load_bytes = 0;
    }
    return settings.mode == MODE_AUTO && !offers_size_is_of_loop(allocation->size);
}

/* The name only brings processes together, so the start of a page will do. */
bool meeting_attend(struct pages pages, uint64_t serial, const char *bytes, bool is_deferred) {
    struct election *election = &pages.allocation->device->election;
    const struct page_facts start = page_examine(bytes, SMALLEST_PAGE, 0);
    const bool waits = !start.constant &&
                       (is_deferred || !election_announce_content(election, start.digest)) &&
                       !election->gave_up && settings.timeout;
    {
        DRIVER_LOCK_SCOPE;
        /* The finish that this schedules ends the announcement. */
        activity_change(&process.activity, clock_now());
        if (waits && !is_deferred && pages.allocation->serial == serial &&
            pages.allocation->life == ALLOCATION_LIVE) {
            allocation_expect_neighbours(pages);
            give_up_blank_extents(pages_of_all(pages.allocation));
        }
    }
    if (waits)
        election_await_content(election, start.digest);
    return waits;
}
