#include "shim/load/partial_page.h"

#include "shim/load/match.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/driver_pools.h"
#include "shim/space/pressure.h"
#include "shim/space/tensors.h"
#include "shim/space/usage.h"
#include "shim/sync/process.h"

static struct page *page_of(const struct page_buffer *page_buffer) {
    return &page_buffer->allocation->pages[page_buffer->index];
}

static bool is_whole(const struct page_buffer *page_buffer) {
    return pieces_are_whole(&page_buffer->pieces,
                            page_payload(page_buffer->allocation, page_buffer->index));
}

bool partial_page_accepts(const struct allocation *allocation, uint32_t index, struct piece piece) {
    const struct page *page = &allocation->pages[index];
    return page->state == PAGE_BLANK ||
           (page->state == PAGE_PARTIAL && pieces_accept(&page->page_buffer->pieces, piece));
}

static CUresult realise(const struct page_buffer *page_buffer, struct terms terms) {
    return backing_realise(page_buffer->allocation, page_buffer->index, page_buffer->index + 1,
                           FOR_WEIGHTS, terms);
}

/* Without reading its borrowed pieces, if the page is known to be their lender's. */
static CUresult examine(struct page_buffer *page_buffer, struct page_facts *facts) {
    if (page_buffer->borrowed.count) {
        *facts = (struct page_facts){.digest = page_buffer->lender};
        if (page_buffer->borrowed.bytes == page_buffer->pieces.bytes ||
            digest_equal(recipe_recall(&page_buffer->recipe), page_buffer->lender))
            return CUDA_SUCCESS;
        const CUresult result =
            backing_fetch_borrowed(page_buffer->allocation, page_of(page_buffer)->extent);
        if (result != CUDA_SUCCESS)
            return result;
    }
    pieces_complete(&page_buffer->pieces, page_buffer->bytes, (uint32_t)arena.page_size);
    *facts = page_examine(page_buffer->bytes, arena.page_size, client_seed());
    recipe_teach(&page_buffer->recipe, *facts);
    return CUDA_SUCCESS;
}

static CUresult complete(struct page_buffer *page_buffer, struct terms terms) {
    struct allocation *allocation = page_buffer->allocation;
    const uint32_t index = page_buffer->index;
    CUresult result = CUDA_SUCCESS;
    if (!page_buffer->bytes) {
        result = realise(page_buffer, terms);
        if (result == CUDA_SUCCESS)
            allocation_apply(allocation, index, PAGE_GETS_CLAIM);
        return result;
    }
    struct page_facts facts;
    bool matched = false;
    result = examine(page_buffer, &facts);
    if (result == CUDA_SUCCESS && page_is_absent(page_of(page_buffer)))
        result = match_page(allocation, index, facts, page_buffer->bytes, &matched, terms);
    if (result == CUDA_SUCCESS && !matched)
        allocation_learn(allocation, index, facts);
    return result;
}

bool partial_page_equals_held(struct page_buffer *page_buffer) {
    const struct extent *held = page_of(page_buffer)->extent;
    struct page_facts facts;
    if (!page_buffer->bytes || !held || held->state != EXTENT_HELD)
        return false;
    /* That its pieces are the lender's does not show that the lender has no others. */
    if (page_buffer->borrowed.bytes == page_buffer->pieces.bytes)
        return digest_equal(recipe_recall(&page_buffer->recipe), page_buffer->lender);
    DEVICE_SCOPE(page_buffer->allocation->device);
    if (page_buffer->bytes_found_equal != page_buffer->pieces.bytes &&
        examine(page_buffer, &facts) == CUDA_SUCCESS &&
        digest_equal(facts.digest, held->expected[page_buffer->index - held->first]))
        page_buffer->bytes_found_equal = page_buffer->pieces.bytes;
    return page_buffer->bytes_found_equal == page_buffer->pieces.bytes;
}

static CUresult spill(struct page_buffer *page_buffer, struct terms terms) {
    CUresult result = realise(page_buffer, terms);
    if (result == CUDA_SUCCESS)
        page_buffer_spill(page_buffer);
    return result;
}

/* Takes the buffer whose loss costs least: that of a page that is whole, then of one that is backed
 * already. Spilling a deferred page gives it private memory. */
static CUresult free_a_buffer(struct terms terms) {
    struct page_buffer *real = NULL;
    for (struct page_buffer *page_buffer = page_buffers_with_memory; page_buffer;
         page_buffer = page_buffer->next) {
        if (is_whole(page_buffer))
            return complete(page_buffer, terms);
        if (!real && !page_is_absent(page_of(page_buffer)))
            real = page_buffer;
    }
    return page_buffers_with_memory ? spill(real ? real : page_buffers_with_memory, terms)
                                    : CUDA_SUCCESS;
}

static CUresult provide_buffer(struct page_buffer *page_buffer, struct terms terms) {
    if (page_buffer->bytes || page_buffer->spilled ||
        page_buffer_take_memory(page_buffer, arena.page_size))
        return CUDA_SUCCESS;
    const CUresult freed = free_a_buffer(terms);
    if (freed == RESULT_OFFERED ||
        (freed == CUDA_SUCCESS && page_buffer_take_memory(page_buffer, arena.page_size)))
        return freed;
    return spill(page_buffer, terms);
}

/* The piece need not be read if the held extent's page is known to have it. */
static bool borrow(struct page_buffer *page_buffer, const struct source *source) {
    const struct extent *held = page_of(page_buffer)->extent;
    if (!digest_known(source->page) || !held || held->state != EXTENT_HELD ||
        !digest_equal(held->expected[page_buffer->index - held->first], source->page) ||
        !pieces_add(&page_buffer->borrowed, source->piece))
        return false;
    page_buffer->lender = source->page;
    return true;
}

static void take_bytes(struct page_buffer *page_buffer, const struct source *source) {
    char *copy = NULL;
    if (source->bytes && !page_buffer->bytes)
        page_buffer->recipe.incomplete = true;
    else if (source->bytes && !borrow(page_buffer, source))
        copy = memcpy(page_buffer->bytes + source->piece.offset, source->bytes, source->piece.size);
    recipe_add(&page_buffer->recipe, source, copy);
}

static bool is_full(const struct page_buffer *page_buffer) {
    const struct allocation *allocation = page_buffer->allocation;
    return page_buffer->pieces.bytes ==
           (allocation->is_slab ? arena.page_size : page_payload(allocation, page_buffer->index));
}

CUresult partial_page_complete_if_full(struct allocation *allocation, uint32_t index,
                                       struct terms terms) {
    struct page_buffer *page_buffer = allocation->pages[index].page_buffer;
    return page_buffer && is_full(page_buffer) ? complete(page_buffer, terms) : CUDA_SUCCESS;
}

CUresult partial_page_record(struct allocation *allocation, uint32_t index,
                             const struct source *source, bool *absorbed, struct terms terms) {
    const struct piece piece = source->piece;
    struct page *page = &allocation->pages[index];
    struct page_buffer *page_buffer = allocation_obtain_page_buffer(allocation, index);
    if (!page_buffer)
        return CUDA_ERROR_OUT_OF_MEMORY;
    allocation_apply(allocation, index, PAGE_GETS_PIECE);
    CUresult result = source->bytes ? provide_buffer(page_buffer, terms) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    if (!pieces_add(&page_buffer->pieces, piece))
        return CUDA_ERROR_OUT_OF_MEMORY;
    take_bytes(page_buffer, source);

    *absorbed = page_is_absent(page);
    if (!*absorbed)
        allocation->device->uploaded_bytes += piece.size;
    /* If completing fails, the page stays as it is, and the next call that needs it reports why. */
    const bool done = is_full(page_buffer) && !complete(page_buffer, terms);
    if (!done && (*absorbed || is_whole(page_buffer)))
        process.has_pages_to_flush = true;
    return CUDA_SUCCESS;
}

CUresult partial_pages_complete(struct allocation *allocation, uint32_t first, uint32_t end,
                                struct terms terms) {
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = first; index < end && result == CUDA_SUCCESS; index++) {
        struct page_buffer *page_buffer = allocation->pages[index].page_buffer;
        if (page_buffer && is_whole(page_buffer))
            result = complete(page_buffer, terms);
    }
    return result;
}

static bool has_only_uploaded_tensors(const struct page_buffer *page_buffer) {
    const struct allocation *allocation = page_buffer->allocation;
    const CUdeviceptr start = page_address(allocation, page_buffer->index);
    for (CUdeviceptr end = start + arena.page_size; end > start;) {
        const struct object tensor = tensor_at(allocation, end - 1);
        const CUdeviceptr first = MAX(arena.base + tensor.offset, start);
        if (!tensor.size || !pieces_overlap(&page_buffer->pieces, (uint32_t)(first - start),
                                            (uint32_t)(end - first)))
            return false;
        end = first;
    }
    return true;
}

bool partial_page_may_stay_so(const struct page_buffer *page_buffer) {
    const struct allocation *allocation = page_buffer->allocation;
    /* After a free, the pieces may be those of a tensor that is gone. */
    return page_buffer->pieces.bytes >= arena.page_size / 2 && !allocation->has_freed_tensor &&
           (allocation_is_tensor_block(allocation) ||
            (tensors_are_known(allocation) && !allocation->is_slab &&
             has_only_uploaded_tensors(page_buffer)));
}

static CUresult complete_with_gaps(struct allocation *allocation, struct terms terms) {
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = 0; tensor_counts.any && index < allocation->page_count && !result;
         index++) {
        struct page_buffer *page_buffer = allocation->pages[index].page_buffer;
        if (page_buffer && partial_page_may_stay_so(page_buffer))
            result = complete(page_buffer, terms);
    }
    return result;
}

static bool is_begun(const struct page *page) {
    return page_is_absent(page) && page->state != PAGE_BLANK;
}

static bool is_half_loaded(const struct allocation *allocation) {
    bool begun = false, blank = false;
    for (uint32_t index = 0; index < allocation->page_count && allocation->absent_pages; index++) {
        begun |= is_begun(&allocation->pages[index]);
        blank |= page_is_absent(&allocation->pages[index]) && !is_begun(&allocation->pages[index]);
    }
    return allocation->predicted_parts && begun && blank;
}

/* Deferred for its size alone. A kernel may reach it through a pointer that the guard cannot see,
 * so only a load of the same model, or one that has no room, stays deferred under a launch. */
static bool may_be_a_buffer(const struct allocation *allocation) {
    if (!allocation_awaits_uploads(allocation))
        return allocation->deferred_again && allocation->absent_pages;
    const struct part *part = allocation->pages[allocation->page_count - 1].part;
    return !process.loading ||
           (part && !part->of_own_model &&
            device_has_room(allocation->device, pages_bytes(allocation->absent_pages)));
}

/* If it is a model after all, a settle merges it, so it must not fill the card meanwhile. Without
 * any memory it stays deferred, and only a launch that points into it fails. */
static CUresult back_at_once(struct allocation *allocation, struct terms terms) {
    const size_t bytes = pages_bytes(allocation->absent_pages);
    if (bytes > usage_headroom(allocation->device, COUNT_UNWRITTEN))
        return CUDA_SUCCESS;
    if (bytes > device_free_bytes(allocation->device))
        driver_pools_cached(allocation->device, true);
    if (!device_has_room(allocation->device, bytes)) {
        if (pressure_prefers_turn(allocation->device, bytes, terms))
            return CUDA_ERROR_OUT_OF_MEMORY;
        if (terms.host == HOST_NEVER || !host_memory_has_room(allocation->device, bytes))
            return CUDA_SUCCESS;
        allocation_overdraw(allocation, bytes);
    }
    const CUresult result = backing_realise_all(allocation, terms);
    return result == CUDA_ERROR_OUT_OF_MEMORY && host_memory_is_due(terms) ? CUDA_SUCCESS : result;
}

CUresult partial_pages_realise_all(struct allocation *allocation, struct terms terms) {
    const CUresult result = partial_pages_complete(allocation, 0, allocation->page_count, terms);
    return result ? result : backing_realise_all(allocation, terms);
}

/* A page that is backed in the middle of an upload keeps the rest of its extent from matching, so
 * a load that launches keep interrupting ends as a second copy. Without room for that, the load is
 * left alone, and only a launch that points into it gets it backed. */
static CUresult flush(struct allocation *allocation, struct terms terms) {
    if (may_be_a_buffer(allocation)) {
        const CUresult result =
            partial_pages_complete(allocation, 0, allocation->page_count, terms);
        return result || !allocation->absent_pages ? result : back_at_once(allocation, terms);
    }
    allocation_put_off_flush(allocation, is_half_loaded(allocation) &&
                                             pages_bytes(allocation->absent_pages) >
                                                 device_free_bytes(allocation->device));
    if (allocation->flush_put_off)
        return CUDA_SUCCESS;
    CUresult result = partial_pages_complete(allocation, 0, allocation->page_count, terms);
    for (uint32_t index = 0; index < allocation->page_count && allocation->absent_pages && !result;
         index++)
        if (is_begun(&allocation->pages[index]))
            result = backing_realise(allocation, index, index + 1, FOR_WEIGHTS, terms);
    return result;
}

static CUresult flush_all(bool for_launch, struct terms terms) {
    CUresult result = CUDA_SUCCESS;
    bool any_left = false;
    for (struct allocation *next = arena.allocations; next && process.has_pages_to_flush && !result;
         next = next->next)
        if (next->life == ALLOCATION_LIVE) {
            DEVICE_SCOPE(next->device);
            if (next->absent_pages)
                result = complete_with_gaps(next, terms);
            if (result == CUDA_SUCCESS && (for_launch || !allocation_awaits_uploads(next)))
                result = flush(next, terms);
            else
                any_left = true;
        }
    if (result == CUDA_SUCCESS)
        process.has_pages_to_flush = any_left;
    return result;
}

CUresult partial_pages_flush(struct terms terms) {
    return flush_all(true, terms);
}

CUresult partial_pages_flush_begun(struct terms terms) {
    for (struct allocation *next = arena.allocations; next; next = next->next)
        if (next->life == ALLOCATION_LIVE)
            complete_with_gaps(next, terms);
    return flush_all(false, terms);
}

void partial_pages_free_buffers(void) {
    for (struct page_buffer *page_buffer = page_buffers_with_memory, *next = NULL; page_buffer;
         page_buffer = next) {
        next = page_buffer->next;
        if (!page_is_absent(page_of(page_buffer)))
            page_buffer_spill(page_buffer);
    }
    page_buffer_trim(arena.page_size);
}
