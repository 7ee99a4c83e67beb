#include "shim/guard/uses.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "shim/load/access.h"
#include "shim/load/partial_page.h"
#include "shim/space/backing.h"
#include "shim/space/detach.h"
#include "shim/space/usage.h"
#include "shim/sync/drain.h"

struct collection {
    struct uses *uses;
    struct kernel *kernel;
    const void *node;
    size_t first;
};

static void append(struct uses *uses, struct use use) {
    if (uses->count == uses->capacity) {
        size_t capacity = MAX(16, 2 * uses->capacity);
        struct use *grown = realloc(uses->items, capacity * sizeof *grown);
        uses->starved |= !grown;
        if (!grown)
            return;
        uses->items = grown;
        uses->capacity = capacity;
    }
    uses->items[uses->count++] = use;
}

static bool collect(void *argument, uint16_t word, CUdeviceptr address) {
    const struct collection *collection = argument;
    struct uses *uses = collection->uses;
    bool twice = false;
    for (size_t i = collection->first; i < uses->count; i++)
        if (uses->items[i].span.address == address)
            twice = uses->items[i].suspect.doubtful = true;
    append(uses,
           (struct use){{collection->kernel, word, twice}, {.address = address}, collection->node});
    return true;
}

void uses_add(struct uses *uses, const struct node_work *work, const void *node) {
    uses->opaque |= work->opaque;
    for (size_t i = 0; i < work->spans.count; i++) {
        struct span span = work->spans.at(work->spans.source, i);
        if (arena_contains(span.address))
            append(uses, (struct use){.span = span, .node = node});
    }
    if (!work->function)
        return;
    struct collection collection = {uses, kernel_of(work->function), node, uses->count};
    uses->starved |= !collection.kernel;
    if (!collection.kernel)
        return;
    uses->opaque |= collection.kernel->opaque;
    kernel_scan(collection.kernel, work->parameters, work->extra, collect, &collection);
}

void uses_remove(struct uses *uses, const void *node) {
    const size_t before = uses->count;
    uses->count = 0;
    for (size_t i = 0; i < before; i++)
        if (uses->items[i].node != node)
            uses->items[uses->count++] = uses->items[i];
}

void uses_finish(struct uses *uses) {
    free(uses->items);
    *uses = (struct uses){0};
}

static CUresult detach_reach(struct detachment reach, int64_t deadline) {
    const uint64_t detaches = process.detaches;
    DRAIN_SCOPE(drained);
    if (drained != CUDA_SUCCESS)
        return drained;
    detach_in_place(reach);
    const struct device *device = reach.allocation->device;
    const uint64_t headroom = usage_headroom(device, COUNT_UNWRITTEN);
    reach.end = trial_reach(&reach.allocation->pages[reach.first], reach.first, reach.end,
                            detach_bytes(reach), device_free_bytes(device), headroom);
    const size_t needed = detach_bytes(reach);
    const CUresult result = needed <= headroom && device_has_room(device, needed)
                                ? detach_by_copy(reach, deadline)
                                : CUDA_ERROR_OUT_OF_MEMORY;
    process.trials += process.detaches != detaches;
    return result;
}

static bool is_suspect(const struct use *use) {
    return use->suspect.kernel &&
           !pointer_is_harmless(use->suspect.kernel, use->suspect.word, use->span.address);
}

static CUresult prepare_pointer(const struct use *use, bool last, int64_t deadline) {
    struct allocation *allocation = allocation_at(use->span.address);
    CUresult result = backing_realise_all(allocation, deadline);
    if (result != CUDA_SUCCESS)
        return result;
    struct kernel *kernel = use->suspect.kernel;
    if (is_suspect(use) && atomic_compare_exchange_strong(&kernel->slots[use->suspect.word],
                                                          &(uint8_t){SLOT_UNKNOWN}, SLOT_ON_TRIAL))
        kernel_fetch_trusted(kernel);
    const struct detachment reach = {allocation, page_index(allocation, use->span.address),
                                     page_index(allocation, allocation->weights_end), kernel->name};
    if (!is_suspect(use) || trial_is_open(allocation, reach.first, use->suspect) ||
        !detach_bytes(reach))
        return CUDA_SUCCESS;
    result = detach_reach(reach, deadline);
    /* Most kernels only read, and those succeed on shared pages. */
    return last ? CUDA_SUCCESS : result;
}

static CUresult realise_everything(int64_t deadline) {
    CUresult result = CUDA_SUCCESS;
    for (struct allocation *next = arena.allocations; next && process.absent_pages && !result;
         next = next->next)
        if (next->life == ALLOCATION_LIVE)
            result = backing_realise_all(next, deadline);
    return result;
}

CUresult uses_enforce(const struct uses *uses, bool last, bool *began_trial, int64_t deadline) {
    if (uses->starved)
        return CUDA_ERROR_OUT_OF_MEMORY;
    trial_forget_freed();
    CUresult result = partial_pages_flush(deadline);
    /* Without room for all of it, what the launch points to is what matters. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY && last && !uses->opaque) {
        result = CUDA_SUCCESS;
        process.has_open_pages = false;
    }
    if (result == CUDA_SUCCESS && uses->opaque)
        result = realise_everything(deadline);
    const struct use *end = uses->items + uses->count;
    for (const struct use *use = uses->items; use < end && result == CUDA_SUCCESS; use++)
        if (!use->suspect.kernel)
            result = access_prepare(use->span, deadline);
        else if (is_suspect(use))
            result = prepare_pointer(use, last, deadline);

    /* Trials are opened last: one whose launch we then refused would earn trust without running. */
    for (const struct use *use = uses->items; use < end && result == CUDA_SUCCESS; use++)
        if (is_suspect(use)) {
            struct allocation *allocation = allocation_at(use->span.address);
            *began_trial = true;
            if (!trial_open(allocation, page_index(allocation, use->span.address), use->suspect))
                result = CUDA_ERROR_OUT_OF_MEMORY;
        }
    uses_note_launch();
    return result;
}
