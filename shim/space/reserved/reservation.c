#include "shim/space/reserved/reservation.h"

#include "shim/space/contents.h"
#include "shim/space/move.h"
#include "shim/space/offers.h"
#include "shim/space/readback.h"
#include "shim/space/swap/swapped.h"
#include "shim/space/tensors.h"

static uint64_t reserved_bytes;

struct allocation *reservation_create(struct device *device, size_t size) {
    if (size > arena.size / RESERVED_PART_OF_ARENA - reserved_bytes)
        return NULL;
    struct stand_in *_Atomic *pages = calloc(size >> arena.page_shift, sizeof *pages);
    struct allocation *reservation = pages ? allocation_create(device, NULL, size) : NULL;
    if (!reservation) {
        free(pages);
        return NULL;
    }
    reservation->mapped = pages;
    /* It keeps its addresses, and has no pages yet. */
    reservation->reserved = size;
    allocation_resize(reservation, 0, 0);
    reserved_bytes += size;
    return reservation;
}

void reservation_destroy(struct allocation *reservation) {
    struct stand_in *_Atomic *pages = reservation->mapped;
    reserved_bytes -= reservation->reserved;
    allocation_destroy(reservation);
    free(pages);
}

struct allocation *reservation_around(CUdeviceptr address) {
    struct allocation *found = allocation_at(address);
    if (found)
        return found->reserved ? found : NULL;
    for (found = arena.allocations; found && address - found->base >= found->reserved;)
        found = found->next;
    return found;
}

static bool is_empty(const struct allocation *reservation, uint32_t index) {
    return reservation->pages[index].state == PAGE_HOLE && !reservation->mapped[index];
}

bool reservation_any_fits(size_t size) {
    for (const struct allocation *next = arena.allocations; next; next = next->next) {
        if (next->reserved < size)
            continue;
        size_t gap = next->reserved - next->size;
        for (uint32_t index = next->page_count; index > 0 && gap < size; index--)
            gap = is_empty(next, index - 1) ? gap + arena.page_size : 0;
        if (gap >= size)
            return true;
    }
    return false;
}

bool reservation_is_empty(const struct allocation *reservation, uint32_t first, uint32_t end) {
    for (uint32_t index = first; index < MIN(end, reservation->page_count); index++)
        if (!is_empty(reservation, index))
            return false;
    return true;
}

/* A pointer that the program has stored is good again after a wake, unless its tensor has gone. */
static void make_hole(struct allocation *reservation, uint32_t index) {
    const bool keeps_marks = !page_is_unused(reservation, index);
    allocation_apply(reservation, index, PAGE_GETS_HOLE);
    reservation->pages[index] = (struct page){
        .state = PAGE_HOLE, .excluded = keeps_marks && reservation->pages[index].excluded};
    if (!keeps_marks)
        bitmap_put(arena.escaped_pages, page_in_arena(reservation, index), false);
}

void reservation_note(struct allocation *reservation, uint32_t first, uint32_t end,
                      struct stand_in *stand_in, enum page_event hole) {
    for (uint32_t index = reservation->page_count; index < end; index++)
        make_hole(reservation, index);
    for (uint32_t index = first; index < end; index++) {
        allocation_apply(reservation, index, hole);
        reservation->mapped[index] = stand_in;
    }
    if (end > reservation->page_count)
        allocation_resize(reservation, pages_bytes(end), end);
}

bool reservation_accepts(const struct allocation *reservation, const struct device *device) {
    for (uint32_t index = 0; reservation->device != device && index < reservation->page_count;
         index++)
        if (!page_is_hole(&reservation->pages[index]))
            return false;
    return !reservation->pinned;
}

void reservation_add_part(struct allocation *reservation, struct device *device, struct part *part,
                          bool deferred) {
    reservation->device = device;
    allocation_note_unmapped(reservation, part->end - part->first);
    for (uint32_t index = part->first; index < part->end; index++)
        reservation->pages[index] =
            (struct page){.part = part, .excluded = reservation->pages[index].excluded};
    part->serial = allocation_new_serial();
    reservation->provisional |= deferred;
    part->allocation = reservation;
    reservation->predicted_parts += part->predicted;
    /* A size is weak evidence, so the next launch looks at it. */
    if (part->predicted && (!process.loading || !part->of_own_model)) {
        reservation->uploaded_bytes = 0;
        process.has_pages_to_flush = true;
    }
    activity_allocate(&process.activity, arena.allocated_bytes, deferred, process.loading,
                      clock_now());
    process.epoch++;
}

/* Its extents are gone. The new serial stops all that was begun on them without the lock. */
static void leave_holes(struct allocation *reservation, struct part *part) {
    for (uint32_t index = part->first; index < part->end; index++)
        make_hole(reservation, index);
    reservation->predicted_parts -= part->predicted;
    part->allocation = NULL;
    reservation->serial = allocation_new_serial();
    if (reservation->settle.chosen)
        allocation_note_settle(reservation, SETTLE_SEES_CHANGE);
    process.activity.wants_finish |= reservation->settle.chosen;
    process.usage_version++;
}

void reservation_remove_part(struct allocation *reservation, struct part *part) {
    DEVICE_SCOPE(reservation->device);
    const struct pages pages = {reservation, part->first, part->end};
    readback_await(pages);
    offers_note_free(pages, MIN(part->size, reservation->uploaded_bytes));
    offers_leave(pages);
    uint32_t absent = 0;
    for (uint32_t index = part->first; index < part->end; index++)
        absent += page_is_absent(&reservation->pages[index]);
    for (struct extent *extent = NULL; (extent = extent_from(reservation, part->first, part->end));)
        extent_remove(reservation, extent);
    allocation_note_mapped(reservation, absent);
    leave_holes(reservation, part);
    request_flush_releases();
}

bool reservation_give_away(struct allocation *reservation, struct part *part, vmm_handle *handle) {
    struct extent *extent = reservation->pages[part->first].extent;
    if (!extent || extent->end != part->end || extent->state != EXTENT_PRIVATE ||
        extent->imported || extent->stands_in_on)
        return false;
    readback_await((struct pages){reservation, part->first, part->end});
    *handle = extent->handle;
    backup_drop(extent);
    extent_end_offer(extent);
    request_flush_releases();
    free(extent);
    leave_holes(reservation, part);
    return true;
}

CUresult reservation_move_part_to_host(struct allocation *reservation, const struct part *part,
                                       struct terms terms) {
    terms.host = HOST_FIRST;
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = part->first, end = 0; index < part->end && !result; index = end) {
        end = reservation->pages[index].extent->end;
        if (!reservation->pages[index].extent->stands_in_on)
            result = move_to_copy((struct pages){reservation, index, end}, terms);
    }
    allocation_note_settle(reservation, SETTLE_SEES_CHANGE);
    activity_change(&process.activity, clock_now());
    return result;
}

CUresult reservation_replace_part(struct allocation *reservation, const struct part *part,
                                  vmm_handle handle, bool in_use) {
    DEVICE_SCOPE(reservation->device);
    const struct pages pages = {reservation, part->first, part->end};
    readback_await(pages);
    struct extent *extent = extent_of_handle(pages, handle);
    if (!extent) {
        driver.cuMemRelease(handle);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    extent->programs_handle = true;
    struct moves moves = {0};
    CUresult result = moves_add(&moves, reservation, extent, false);
    if (result == CUDA_SUCCESS)
        result = in_use ? moves_drain_and_apply(&moves) : moves_apply(&moves);
    moves_finish(&moves);
    return result;
}
