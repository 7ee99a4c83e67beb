#include "shim/space/tensors.h"

#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/sync/drain.h"

struct tensor_counts tensor_counts;

static uint64_t offset_of(CUdeviceptr address) {
    return address - arena.base;
}

static struct reach reach_of_tensor(struct object tensor) {
    const CUdeviceptr first = arena.base + tensor.offset;
    return (struct reach){first, first + tensor.size, true};
}

struct object tensor_last(const struct allocation *allocation, CUdeviceptr address) {
    return objects_last(arena.tensors, offset_of(allocation->base), offset_of(address));
}

struct object tensor_at(const struct allocation *allocation, CUdeviceptr address) {
    return objects_find(arena.tensors, offset_of(allocation->base), offset_of(address));
}

bool reach_holds_weights(struct reach reach) {
    return reach.first < reach.end &&
           bitmap_last(arena.weight_pages, offset_of(reach.first) >> arena.page_shift,
                       offset_of(reach.end - 1) >> arena.page_shift) != NO_BIT;
}

static void note_landing(struct allocation *allocation) {
    allocation->has_new_tensors = true;
    tensor_counts.landed++;
    process.epoch++;
}

/* What was uploaded there is no sign of weights any more. */
static void note_free(struct allocation *allocation, CUdeviceptr address, uint64_t bytes) {
    allocation->has_freed_tensor = true;
    for (uint32_t index = page_index(allocation, address);
         index < allocation->page_count && page_address(allocation, index) < address + bytes;
         index++)
        allocation->pages[index].reload = RELOAD_NONE;
}

void tensors_note(CUdeviceptr address, int64_t size) {
    if (UNLIKELY(!tensor_counts.any))
        tensor_counts.any = true;
    struct allocation *allocation = allocation_at(address);
    /* A slab's objects are its blocks, which stay whatever is cut out of them. */
    if (!allocation || allocation->block_size)
        return;
    if (size < 0 && UNLIKELY(!allocation->has_freed_tensor || allocation->has_reloads))
        note_free(allocation, address, -(uint64_t)size);
    if (allocation_is_tensor_block(allocation)) {
        if (UNLIKELY(size > 0 && allocation_holds_weights(allocation)))
            note_landing(allocation);
        return;
    }
    const uint64_t bytes = size < 0 ? -(uint64_t)size : (uint64_t)size;
    /* One tensor that cannot be recorded would make its pointers look stale. */
    if (UNLIKELY(bytes < OBJECT_GRANULE || !allocation_holds(allocation, address, bytes))) {
        if (atomic_exchange(&allocation->bounds, BOUNDS_LOST) == BOUNDS_TENSORS)
            process.epoch++;
        return;
    }
    const bool on_weights = address < allocation->weights_end &&
                            reach_holds_weights((struct reach){address, address + bytes, true});
    if (size < 0) {
        objects_remove(arena.tensors, offset_of(address));
        if (UNLIKELY(on_weights))
            tensor_counts.freed++;
        return;
    }
    objects_add(arena.tensors, (struct object){offset_of(address), bytes, on_weights, 0});
    if (UNLIKELY(allocation->bounds == BOUNDS_UNKNOWN))
        allocation->bounds = BOUNDS_TENSORS;
    if (UNLIKELY(on_weights))
        note_landing(allocation);
}

static CUdeviceptr next_tensor_after(const struct allocation *allocation, CUdeviceptr address) {
    CUdeviceptr next = allocation->base + allocation->size;
    for (struct object tensor;
         (tensor = objects_last(arena.tensors, offset_of(address), offset_of(next - 1))).size;)
        next = arena.base + tensor.offset;
    return next;
}

struct reach reach_of(const struct allocation *allocation, CUdeviceptr address, bool in_graph) {
    if (!tensors_are_known(allocation))
        return (struct reach){address, page_address(allocation, allocation->page_count), false};
    const struct object tensor = tensor_at(allocation, address);
    if (tensor.size || !in_graph)
        return reach_of_tensor(tensor);
    return (struct reach){address, next_tensor_after(allocation, address), true};
}

/* All that a pointer into the page of this address could reach. */
static struct reach reach_from_page(const struct allocation *allocation, CUdeviceptr address) {
    const CUdeviceptr first = arena.base + (offset_of(address) & ~(arena.page_size - 1));
    const CUdeviceptr end = first + arena.page_size;
    const struct object below = tensor_at(allocation, first);
    const struct reach above = reach_of_tensor(tensor_last(allocation, end - 1));
    return (struct reach){below.size ? reach_of_tensor(below).first : first, MAX(end, above.end),
                          true};
}

static bool page_is_plain(const struct allocation *allocation, CUdeviceptr address) {
    return !allocation || (!allocation->absent_pages &&
                           (address >= allocation->weights_end ||
                            (tensors_are_known(allocation) &&
                             !reach_holds_weights(reach_from_page(allocation, address)))));
}

/* Launches call this, so it leaves no call of its own. */
__attribute__((flatten)) bool address_is_harmless(CUdeviceptr address, bool only_read) {
    const uint64_t epoch = process.epoch;
    const struct allocation *allocation = arena_owner(address);
    if (only_read && allocation && !allocation->absent_pages)
        return true;
    if (page_is_plain(allocation, address)) {
        atomic_store_explicit(&arena.plain_in[offset_of(address) >> arena.page_shift], epoch,
                              memory_order_relaxed);
        return true;
    }
    if (!tensors_are_known(allocation))
        return false;
    const struct object tensor = tensor_at(allocation, address);
    return !tensor.size ||
           (!allocation->absent_pages && !reach_holds_weights(reach_of_tensor(tensor)));
}

bool page_is_unused(const struct allocation *allocation, uint32_t index) {
    return tensors_are_known(allocation) &&
           reach_of_tensor(tensor_last(allocation, page_address(allocation, index + 1) - 1)).end <=
               page_address(allocation, index);
}

static void set_routine(void) {
    tensor_counts.routine = tensor_counts.listening ? UINT64_MAX : tensor_counts.protected;
}

void tensors_listen(bool listening) {
    tensor_counts.listening = listening;
    set_routine();
}

bool tensors_hear(CUdeviceptr address, size_t size, enum object_note note) {
    const struct allocation *allocation = allocation_at(address);
    if (!allocation || !size)
        return false;
    bool any = false;
    const size_t room = excess(allocation->base + allocation->size, address);
    for (CUdeviceptr end = address + MIN(size, room); end > address;) {
        const struct object tensor = tensor_last(allocation, end - 1);
        if (reach_of_tensor(tensor).end <= address)
            break;
        if (tensor.notes & OBJECT_SEEN)
            objects_note(arena.tensors, tensor, note);
        any |= tensor.notes & OBJECT_SEEN;
        end = reach_of_tensor(tensor).first;
    }
    return any;
}

static CUresult protect_tensor(struct allocation *allocation, struct object tensor,
                               struct terms terms) {
    const struct reach reach = reach_of_tensor(tensor);
    const uint32_t first = page_index(allocation, reach.first);
    const uint32_t end = page_index(allocation, reach.end - 1) + 1;
    const CUresult result = reach_holds_weights(reach)
                                ? backing_make_mutable(allocation, first, end, REASON_REUSED, terms)
                                : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    /* Not even a commit takes these pages for weights, unless a copy writes them again. */
    for (uint32_t index = first; index < end; index++)
        if (allocation->pages[index].reason == REASON_REUSED)
            allocation_note_bulk_write(allocation, index, false);
    objects_clear_mark(arena.tensors, tensor);
    return CUDA_SUCCESS;
}

static CUresult protect_all(struct allocation *allocation, struct terms terms) {
    if (allocation_is_tensor_block(allocation))
        return backing_make_mutable(allocation, 0, allocation->page_count, REASON_REUSED, terms);
    CUresult result = CUDA_SUCCESS;
    for (struct object tensor = tensor_last(allocation, allocation->base + allocation->size - 1);
         tensor.size && result == CUDA_SUCCESS;
         tensor = tensor_last(allocation, arena.base + tensor.offset - 1))
        if (tensor.on_weights)
            result = protect_tensor(allocation, tensor, terms);
    return result;
}

CUresult tensors_protect_new(struct terms terms) {
    const uint64_t landed = tensor_counts.landed;
    bool busy = false;
    for (struct allocation *next = arena.allocations; next && landed != tensor_counts.protected;
         next = next->next) {
        if (next->life != ALLOCATION_LIVE || !atomic_exchange(&next->has_new_tensors, false))
            continue;
        const CUresult result = protect_all(next, terms);
        if (result != CUDA_SUCCESS)
            next->has_new_tensors = true;
        if (launch_tries_again(result, terms, true))
            return result;
        busy |= result == RESULT_BUSY;
    }
    /* Only now, or another thread's launch would go ahead while the pages are still shared. */
    if (!busy)
        tensor_counts.protected = landed;
    set_routine();
    return CUDA_SUCCESS;
}

void tensors_note_rewrite(const struct allocation *allocation, CUdeviceptr first, size_t size) {
    /* What this thread has uploaded without a gap. */
    static THREAD_LOCAL struct reach run;
    run = (struct reach){.first = first == run.end ? run.first : first, .end = first + size};
    const struct object tensor = tensor_last(allocation, run.end - 1);
    const struct reach reach = reach_of_tensor(tensor);
    /* PyTorch does not split off the rest of a block if that is a granule or less. */
    if (tensor.on_weights && run.first <= reach.first && reach.end - run.end <= OBJECT_GRANULE)
        objects_clear_mark(arena.tensors, tensor);
}
