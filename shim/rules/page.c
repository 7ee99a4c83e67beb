#include "shim/rules/page.h"

enum page_state page_after(enum page_state state, enum page_event event) {
    /* clang-format off */
    static const uint8_t next[PAGE_HOLE][PAGE_GETS_HOLE] = {
        /*                 piece         upload         digest         claim          write         room */
        [PAGE_BLANK]    = {PAGE_PARTIAL, PAGE_ARRIVING, PAGE_BLANK,    PAGE_CLAIMED,  PAGE_MUTABLE, PAGE_BLANK},
        [PAGE_PARTIAL]  = {PAGE_PARTIAL, PAGE_MUTABLE,  PAGE_UPLOADED, PAGE_CLAIMED,  PAGE_MUTABLE, PAGE_PARTIAL},
        [PAGE_ARRIVING] = {PAGE_MUTABLE, PAGE_MUTABLE,  PAGE_UPLOADED, PAGE_ARRIVING, PAGE_MUTABLE, PAGE_ARRIVING},
        [PAGE_CLAIMED]  = {PAGE_MUTABLE, PAGE_MUTABLE,  PAGE_UPLOADED, PAGE_CLAIMED,  PAGE_MUTABLE, PAGE_PARTIAL},
        [PAGE_UPLOADED] = {PAGE_MUTABLE, PAGE_MUTABLE,  PAGE_UPLOADED, PAGE_CLAIMED,  PAGE_MUTABLE, PAGE_PARTIAL},
        [PAGE_MUTABLE]  = {PAGE_MUTABLE, PAGE_MUTABLE,  PAGE_MUTABLE,  PAGE_CLAIMED,  PAGE_MUTABLE, PAGE_MUTABLE},
    };
    /* clang-format on */
    if (event == PAGE_GETS_HOLE || event == PAGE_GETS_FOREIGN)
        return event == PAGE_GETS_HOLE ? PAGE_HOLE : PAGE_FOREIGN;
    if (event == PAGE_GETS_PART)
        return state >= PAGE_HOLE ? PAGE_BLANK : state;
    return state >= PAGE_HOLE ? state : next[state][event];
}

bool page_holds_weights(const struct page *page) {
    enum page_state state = page->state;
    return state == PAGE_ARRIVING || state == PAGE_CLAIMED || state == PAGE_UPLOADED;
}

enum reason page_reason(const struct page *page) {
    const enum page_state state = page->state;
    if (state == PAGE_BLANK)
        return REASON_NOT_UPLOADED;
    return state == PAGE_PARTIAL ? REASON_PARTLY_UPLOADED : page->reason;
}

struct page_facts page_examine(const void *bytes, size_t size, uint64_t seed) {
    const size_t word = sizeof(uint64_t);
    return (struct page_facts){
        .digest = digest_bytes(bytes, size, seed),
        .constant = memcmp(bytes, (const char *)bytes + word, size - word) == 0,
    };
}

#define NEVER EXTENT_FORBIDDEN

enum extent_state extent_after(enum extent_state state, enum extent_event event) {
    /* clang-format off */
    static const uint8_t next[EXTENT_STATE_COUNT][EXTENT_EVENT_COUNT] = {
        /*                  attach         take            seal           unseal          commit         withdraw       loan */
        [EXTENT_HELD]    = {EXTENT_SHARED, EXTENT_PRIVATE, NEVER,         NEVER,          NEVER,         NEVER,         NEVER},
        [EXTENT_PRIVATE] = {NEVER,         EXTENT_PRIVATE, EXTENT_SEALED, NEVER,          NEVER,         NEVER,         NEVER},
        [EXTENT_SEALED]  = {NEVER,         NEVER,          EXTENT_SEALED, EXTENT_PRIVATE, EXTENT_SHARED, NEVER,         NEVER},
        [EXTENT_SHARED]  = {NEVER,         NEVER,          NEVER,         NEVER,          EXTENT_SHARED, EXTENT_SEALED, EXTENT_HELD},
    };
    /* clang-format on */
    return next[state][event];
}

/* -- Pieces -- */

struct piece piece_of_write(uint64_t offset, uint64_t size, uint64_t page_size, uint64_t index) {
    const uint64_t page_start = index * page_size, start = MAX(offset, page_start);
    const uint64_t end = MIN(offset + size, page_start + page_size);
    return (struct piece){.offset = (uint32_t)(start - page_start),
                          .size = (uint32_t)(end - start)};
}

static uint32_t end_of(const struct piece *piece) {
    return piece->offset + piece->size;
}

/* From the back, since uploads mostly go forwards. */
static uint32_t count_ending_by(const struct pieces *pieces, uint32_t offset) {
    uint32_t count = pieces->count;
    while (count > 0 && end_of(&pieces->items[count - 1]) > offset)
        count--;
    return count;
}

bool pieces_overlap(const struct pieces *pieces, uint32_t offset, uint32_t size) {
    uint32_t next = count_ending_by(pieces, offset);
    return next < pieces->count && pieces->items[next].offset < offset + size;
}

bool pieces_accept(const struct pieces *pieces, struct piece piece) {
    return pieces->count < MOST_PIECES && !pieces_overlap(pieces, piece.offset, piece.size);
}

static bool can_join(const struct piece *left, const struct piece *right) {
    return !left->is_fill && !right->is_fill && end_of(left) == right->offset;
}

static bool insert(struct pieces *pieces, uint32_t index, struct piece piece) {
    if (pieces->count == MOST_PIECES ||
        !array_make_room(&pieces->items, pieces->count, &pieces->capacity, sizeof piece))
        return false;
    struct piece *place = pieces->items + index;
    memmove(place + 1, place, (pieces->count++ - index) * sizeof *place);
    *place = piece;
    return true;
}

bool pieces_add(struct pieces *pieces, struct piece piece) {
    uint32_t index = count_ending_by(pieces, piece.offset);
    if (index > 0 && can_join(&pieces->items[index - 1], &piece))
        pieces->items[--index].size += piece.size;
    else if (!insert(pieces, index, piece))
        return false;
    struct piece *added = pieces->items + index;
    if (index + 1 < pieces->count && can_join(added, added + 1)) {
        added->size += added[1].size;
        memmove(added + 1, added + 2, (--pieces->count - index - 1) * sizeof *added);
    }
    pieces->bytes += piece.size;
    return true;
}

bool pieces_are_whole(const struct pieces *pieces, uint32_t size) {
    uint32_t reached = 0;
    for (uint32_t i = 0; i < pieces->count; i++) {
        if (pieces->items[i].offset - reached >= SMALLEST_HOLE)
            return false;
        reached = end_of(&pieces->items[i]);
    }
    return pieces->count > 0 && size - reached < SMALLEST_HOLE;
}

struct piece pieces_span_of_gaps(const struct pieces *pieces, uint32_t size) {
    struct piece span = {0};
    for (uint32_t i = 0; i <= pieces->count; i++) {
        const uint32_t first = i ? end_of(&pieces->items[i - 1]) : 0;
        const uint32_t end = i < pieces->count ? pieces->items[i].offset : size;
        if (end - first < ALLOCATOR_ALIGNMENT)
            continue;
        span.offset = span.size ? span.offset : first;
        span.size = end - span.offset;
    }
    return span;
}

void piece_render(const struct piece *piece, char *out) {
    char pattern[sizeof piece->pattern];
    memcpy(pattern, &piece->pattern, sizeof pattern);
    for (uint32_t i = 0; i < piece->size; i++)
        out[i] = pattern[(piece->offset + i) % sizeof pattern];
}

void pieces_complete(const struct pieces *pieces, char *page, uint32_t size) {
    uint32_t reached = 0;
    for (uint32_t i = 0; i < pieces->count; i++) {
        const struct piece *piece = &pieces->items[i];
        memset(page + reached, 0, piece->offset - reached);
        if (piece->is_fill)
            piece_render(piece, page + piece->offset);
        reached = end_of(piece);
    }
    memset(page + reached, 0, size - reached);
}

void pieces_finish(struct pieces *pieces) {
    free(pieces->items);
    *pieces = (struct pieces){0};
}
