#include "shim/swap/candidates.h"

#include <stdlib.h>

#include "shim/client/requests.h"
#include "shim/space/swap/swapped.h"
#include "shim/swap/idleness.h"

/* With NULL it only counts. */
static size_t collect(const struct device *device, struct candidate *items) {
    size_t count = 0;
    for (struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next) {
            if (next->device != device || !extent_may_swap(next, extent))
                continue;
            if (items)
                items[count] = (struct candidate){next, extent, 1};
            count++;
        }
    return count;
}

/* Where no keeper can tell, the weights go as if they had no other user. That frees nothing while
 * they have, and harms nobody. */
static void count_users(struct candidate *items, size_t count, int64_t by) {
    const struct idle_users_request request = {idleness_read().ready_at, by};
    for (const struct candidate *end = items + count; items < end;) {
        struct candidate *asked[MAX_ITEMS];
        uint64_t ids[MAX_ITEMS];
        uint8_t users[MAX_ITEMS];
        size_t shared = 0;
        for (; items < end && shared < MAX_ITEMS; items++)
            if (items->extent->state == EXTENT_SHARED && !extent_is_orphan(items->extent)) {
                asked[shared] = items;
                ids[shared++] = items->extent->reference.extent;
            }
        if (shared && request_idle_users(request, ids, shared, users))
            for (size_t i = 0; i < shared; i++)
                asked[i]->users = users[i];
    }
}

static int rank_of(const struct candidate *candidate) {
    if (!extent_is_in_pool(candidate->allocation, candidate->extent))
        return 1;
    return candidate->users == 1 ? 0 : candidate->users ? 2 : 3;
}

static int by_rank_and_address(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;
    const CUdeviceptr first = page_address(a->allocation, a->extent->first);
    const CUdeviceptr second = page_address(b->allocation, b->extent->first);
    return rank_of(a) != rank_of(b) ? rank_of(a) - rank_of(b) : (first > second) - (first < second);
}

struct candidates candidates_list(const struct device *device, int64_t by) {
    size_t count = device_has_context(device) ? collect(device, NULL) : 0;
    struct candidate *items = count ? calloc(count, sizeof *items) : NULL;
    if (!items)
        return (struct candidates){0};
    count = collect(device, items);
    count_users(items, count, by);
    qsort(items, count, sizeof *items, by_rank_and_address);
    return (struct candidates){items, count};
}

void candidates_free(const struct candidates *candidates) {
    free(candidates->items);
}
