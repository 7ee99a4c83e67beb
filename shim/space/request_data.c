#include "shim/space/request_data.h"

#include "shim/rules/page.h"
#include "shim/space/detach.h"
#include "shim/space/extent.h"
#include "shim/space/tensors.h"
#include "shim/sync/process.h"

bool page_may_be_input(const struct allocation *allocation, uint32_t index) {
    const struct page *page = &allocation->pages[index];
    return page->state == PAGE_UPLOADED && page->came_while_serving && !page->found &&
           !page->was_shared && !allocation->marked && !allocation->is_slab &&
           tensors_are_known(allocation);
}

bool request_data_is_all_that_came(void) {
    if (!process.has_shared || !settings_find_weights())
        return false;
    unsigned count = 0;
    for (const struct allocation *next = arena.allocations; next; next = next->next) {
        if (next->life != ALLOCATION_LIVE || !tensors_are_known(next))
            continue;
        for (struct object tensor = tensor_last(next, next->base + next->size - 1); tensor.size;
             tensor = tensor_last(next, arena.base + tensor.offset - 1))
            count += page_may_be_input(
                next, page_index(next, arena.base + tensor.offset + tensor.size / 2));
    }
    return count <= MOST_LARGE_INPUTS;
}

static uint32_t round_of_oldest_weights(void) {
    uint32_t oldest = UINT32_MAX;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        for (uint32_t index = 0; next->life == ALLOCATION_LIVE && index < next->page_count; index++)
            if (page_is_read_only(&next->pages[index]) && next->pages[index].round < oldest &&
                !page_is_unused(next, index))
                oldest = next->pages[index].round;
    return oldest;
}

static bool came_and_went(const struct allocation *allocation, const struct extent *extent) {
    if (extent->state != EXTENT_SHARED || extent->imported || allocation->marked)
        return false;
    for (uint32_t index = extent->first; index < extent->end; index++)
        if (!allocation->pages[index].came_while_serving ||
            (allocation->life == ALLOCATION_LIVE && !page_is_unused(allocation, index)))
            return false;
    return true;
}

void request_data_withdraw_freed(struct allocation *allocation) {
    uint32_t oldest = 0;
    for (const struct extent *extent = extent_from(allocation, 0, allocation->page_count); extent;
         extent = extent_from(allocation, extent->end, allocation->page_count)) {
        if (!came_and_went(allocation, extent))
            continue;
        oldest = oldest ? oldest : round_of_oldest_weights();
        if (oldest < allocation->pages[extent->first].round)
            detach_withdraw((struct detachment){allocation, extent->first, extent->end, NULL});
    }
}

void request_data_withdraw_unused(void) {
    static uint64_t seen;
    const uint64_t freed = tensor_counts.freed;
    for (struct allocation *next = arena.allocations; next && freed != seen; next = next->next)
        if (next->life == ALLOCATION_LIVE && tensors_are_known(next))
            request_data_withdraw_freed(next);
    seen = freed;
}
