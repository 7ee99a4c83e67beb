#include "shim/load/partial_page.h"

#include <string.h>

#include "shim/load/match.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/sync/process.h"

static struct page *page_of(const struct assembly *assembly) {
    return &assembly->allocation->pages[assembly->index];
}

static bool is_whole(const struct assembly *assembly) {
    return pieces_are_whole(&assembly->pieces, page_payload(assembly->allocation, assembly->index));
}

bool arrival_is_first(const struct allocation *allocation, uint32_t index, struct piece piece) {
    const struct page *page = &allocation->pages[index];
    return page->state == PAGE_BLANK ||
           (page->state == PAGE_PARTIAL && pieces_accept(&page->assembly->pieces, piece));
}

static CUresult realise(const struct assembly *assembly, int64_t deadline) {
    return backing_realise(assembly->allocation, assembly->index, assembly->index + 1, FOR_WEIGHTS,
                           deadline);
}

static CUresult complete(struct assembly *assembly, int64_t deadline) {
    struct allocation *allocation = assembly->allocation;
    const uint32_t index = assembly->index;
    CUresult result = CUDA_SUCCESS;
    if (!assembly->buffer) {
        result = realise(assembly, deadline);
        if (result == CUDA_SUCCESS)
            allocation_apply(allocation, index, PAGE_GETS_CLAIM);
        return result;
    }
    pieces_complete(&assembly->pieces, assembly->buffer, (uint32_t)arena.page_size);
    struct page_facts facts = page_examine(assembly->buffer, arena.page_size, client_seed());
    bool matched = false;
    if (page_is_absent(page_of(assembly)))
        result = match_page(allocation, index, facts, &matched, deadline);
    if (result == CUDA_SUCCESS && !matched)
        allocation_learn(allocation, index, facts);
    return result;
}

static CUresult spill(struct assembly *assembly, int64_t deadline) {
    CUresult result = realise(assembly, deadline);
    if (result == CUDA_SUCCESS)
        assembly_spill(assembly);
    return result;
}

/* The cheapest loss first: a page that is whole anyway, then one that is real anyway. */
static CUresult free_a_buffer(int64_t deadline) {
    struct assembly *real = NULL;
    for (struct assembly *assembly = buffered_assemblies; assembly; assembly = assembly->next) {
        if (is_whole(assembly))
            return complete(assembly, deadline);
        if (!real && !page_is_absent(page_of(assembly)))
            real = assembly;
    }
    return buffered_assemblies ? spill(real ? real : buffered_assemblies, deadline) : CUDA_SUCCESS;
}

static CUresult provide_buffer(struct assembly *assembly, int64_t deadline) {
    if (assembly->buffer || assembly->spilled || assembly_take_buffer(assembly, arena.page_size))
        return CUDA_SUCCESS;
    if (free_a_buffer(deadline) == CUDA_SUCCESS && assembly_take_buffer(assembly, arena.page_size))
        return CUDA_SUCCESS;
    return spill(assembly, deadline);
}

CUresult arrival_record(struct allocation *allocation, uint32_t index, struct piece piece,
                        const char *bytes, bool *absorbed, int64_t deadline) {
    struct page *page = &allocation->pages[index];
    struct assembly *assembly = allocation_obtain_assembly(allocation, index);
    if (!assembly)
        return CUDA_ERROR_OUT_OF_MEMORY;
    allocation_apply(allocation, index, PAGE_GETS_PIECE);
    CUresult result = bytes ? provide_buffer(assembly, deadline) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    if (!pieces_add(&assembly->pieces, piece))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (bytes && assembly->buffer)
        memcpy(assembly->buffer + piece.offset, bytes, piece.size);

    *absorbed = page_is_absent(page);
    if (!*absorbed)
        allocation->device->uploaded_bytes += piece.size;
    /* If completing fails, the page stays as it is, and the next call that needs it reports why. */
    bool done =
        assembly->pieces.bytes == page_payload(allocation, index) && !complete(assembly, deadline);
    if (!done && (*absorbed || is_whole(assembly)))
        core.unfinished = true;
    return CUDA_SUCCESS;
}

CUresult arrival_complete(struct allocation *allocation, uint32_t first, uint32_t end,
                          int64_t deadline) {
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = first; index < end && result == CUDA_SUCCESS; index++) {
        struct assembly *assembly = allocation->pages[index].assembly;
        if (assembly && is_whole(assembly))
            result = complete(assembly, deadline);
    }
    return result;
}

static bool is_begun(const struct page *page) {
    return page_is_absent(page) && page->state != PAGE_BLANK;
}

static CUresult flush(struct allocation *allocation, int64_t deadline) {
    CUresult result = arrival_complete(allocation, 0, allocation->page_count, deadline);
    for (uint32_t index = 0; index < allocation->page_count && allocation->absent_pages && !result;
         index++)
        if (is_begun(&allocation->pages[index]))
            result = backing_realise(allocation, index, index + 1, FOR_WEIGHTS, deadline);
    return result;
}

CUresult arrival_flush(int64_t deadline) {
    CUresult result = CUDA_SUCCESS;
    for (struct allocation *next = arena.allocations; next && core.unfinished && !result;
         next = next->next)
        if (next->life == ALLOCATION_LIVE)
            result = flush(next, deadline);
    if (result == CUDA_SUCCESS)
        core.unfinished = false;
    return result;
}

void arrival_rest(void) {
    for (struct assembly *assembly = buffered_assemblies, *next = NULL; assembly; assembly = next) {
        next = assembly->next;
        if (!page_is_absent(page_of(assembly)))
            assembly_spill(assembly);
    }
    assembly_trim(arena.page_size);
}
