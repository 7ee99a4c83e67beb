#include "shim/calls/memory/loads.h"

#include "shim/sync/process.h"

THREAD_LOCAL struct filling thread_filling;

/* Sizes that we served, and that were freed without having been shared. A wrong guess costs a
 * request a mapping, so it is made once for each size. */
static struct size_set scratch;
static _Atomic uint64_t largest_scratch;
static struct size_set not_in_pool;

/* A model may have a tensor of a request's size. */
static bool is_scratch(size_t size) {
    return size_set_has(&scratch, size) && !thread_filling.confirmed;
}

struct series *load_find_series(size_t size) {
    struct series *series = filling_series_for(&thread_filling, size);
    return series && (series->slab || !is_scratch(size)) ? series : NULL;
}

enum load_guess load_guess(size_t size) {
    if (process.loading)
        return GUESS_LOAD;
    if (is_scratch(size))
        return GUESS_REQUEST;
    /* Only its size can tell of a load's first tensor, which is often its largest. */
    if (filling_goes_on(&thread_filling) || size / 2 > largest_scratch)
        return GUESS_LOAD;
    return size_set_has(&not_in_pool, size) ? GUESS_REQUEST : GUESS_ASK_THE_POOL;
}

void load_note_not_in_pool(size_t size) {
    size_set_put(&not_in_pool, size, true);
}

void load_note_freed(const struct allocation *allocation, struct block block) {
    if (!allocation->stream_pool && !allocation->is_slab)
        return;
    for (uint32_t index = 0; index < allocation->page_count; index++)
        if (allocation->pages[index].in_model)
            return;
    size_set_put(&scratch, block.size, true);
    largest_scratch = MAX(largest_scratch, block.size);
}
