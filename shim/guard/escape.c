#include "shim/guard/escape.h"

#include <string.h>

#include "shim/load/partial_page.h"
#include "shim/rules/thresholds.h"
#include "shim/rules/words.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/tensors.h"

static struct pages pages_reached(CUdeviceptr address) {
    struct allocation *allocation = allocation_at(address);
    const struct reach reach = allocation && allocation->life == ALLOCATION_LIVE
                                   ? reach_of(allocation, address, false)
                                   : (struct reach){0};
    if (reach.first >= reach.end)
        return (struct pages){0};
    return (struct pages){allocation, page_index(allocation, reach.first),
                          page_index(allocation, reach.end - 1) + 1};
}

static bool is_new(CUdeviceptr address) {
    const struct pages pages = pages_reached(address);
    return pages.allocation &&
           !bitmap_is_full(arena.escaped_pages, page_in_arena(pages.allocation, pages.first),
                           page_in_arena(pages.allocation, pages.end - 1));
}

enum sign {
    SIGN_NONE,
    SIGN_WEAK,
    SIGN_SURE /* as much as two weak ones */
};

/* That the upload holds addresses. Token ids and positions are 32-bit integers, and near each
 * multiple of 4 GiB a pair of them equals an address. */
static enum sign sign_of(CUdeviceptr word) {
    const struct allocation *allocation = allocation_at(word);
    if (!allocation)
        return SIGN_NONE;
    if (block_at(allocation, word).base == word ||
        arena.base + tensor_at(allocation, word).offset == word)
        return SIGN_SURE;
    return (uint32_t)word + LARGEST_INDEX > 2 * LARGEST_INDEX ? SIGN_WEAK : SIGN_NONE;
}

/* The next word from *next on that lies in the arena, or 0. Weights have none, so the search ends
 * after a long stretch without any. */
static CUdeviceptr next_address(struct host_copy copy, size_t *next) {
    const size_t end = MIN(*next + SMALLEST_HOLE / WORD, copy.size / WORD);
    while (*next < end) {
        const size_t length = MIN(end - *next, WORDS_AT_ONCE);
        const uint64_t found = words_in_range((const char *)copy.from + *next * WORD, length,
                                              arena.base, arena.size_shift);
        *next += found ? (size_t)__builtin_ctzll(found) + 1 : length;
        if (found) {
            CUdeviceptr address = 0;
            memcpy(&address, (const char *)copy.from + (*next - 1) * WORD, WORD);
            return address;
        }
    }
    return 0;
}

bool escape_is_in(struct host_copy copy) {
    if (!arena.size || copy.size < WORD || !settings.guard || !host_source_is_upload(copy))
        return false;
    /* Among the millions of words of a quantised model, one may be an address by chance. */
    const size_t needed = copy.size < SMALLEST_BLOCK ? SIGN_WEAK : SIGN_SURE;
    size_t signs = 0, next = 0;
    bool has_news = false;
    for (CUdeviceptr address = 0; (address = next_address(copy, &next));) {
        signs += sign_of(address);
        has_news = has_news || is_new(address);
        if (has_news && signs >= needed)
            return true;
    }
    return false;
}

static CUresult make_private(struct pages pages, struct terms terms) {
    struct allocation *allocation = pages.allocation;
    if (!allocation)
        return CUDA_SUCCESS;
    CUresult result = partial_pages_realise_all(allocation, terms);
    if (result == CUDA_SUCCESS)
        result = backing_make_mutable(allocation, pages.first, pages.end, REASON_KERNEL_MAY_WRITE,
                                      terms);
    for (uint32_t index = pages.first; index < pages.end && result == CUDA_SUCCESS; index++)
        allocation_note_escape(allocation, index);
    return result;
}

CUresult escape_make_private(struct host_copy copy, struct terms terms) {
    CUresult result = CUDA_SUCCESS;
    size_t next = 0;
    for (CUdeviceptr address = 0; result == CUDA_SUCCESS && (address = next_address(copy, &next));)
        if (is_new(address))
            result = make_private(pages_reached(address), terms);
    return result;
}
