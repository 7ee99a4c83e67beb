#include "shim/keeper/index.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

/* A run of pages that at least one extent has as its place. */
struct span {
    uint32_t first, end;
    uint64_t extents;
    struct cell *cell;
    struct span *prev, *next;
};

/* The same cell of every allocation of one size. */
struct cell {
    struct table_node node;
    struct cell_key {
        struct gpu_id gpu;
        uint64_t allocation_size, page_size, number;
    } key;
    struct span *spans; /* longest first */
};

/* The extents of one span that agree in one page. */
struct posting {
    struct table_node node;
    struct posting_key {
        const struct span *span;
        uint64_t offset;
        struct digest digest;
    } key;
    uint64_t length;
    struct extent_page *pages;
};

bool place_is_valid(const struct place *place) {
    uint64_t page_size = place->page_size;
    if (!page_size_is_valid(page_size) || place->first >= place->end)
        return false;
    uint64_t start = place->first * page_size, last_start = (place->end - 1) * page_size;
    return last_start < place->allocation_size && start / CELL_SIZE == last_start / CELL_SIZE;
}

static struct cell_key cell_key_of(const struct place *place) {
    return (struct cell_key){place->gpu, place->allocation_size, place->page_size,
                             place->first * place->page_size / CELL_SIZE};
}

static struct span *spans_around(const struct index *index, const struct place *place) {
    struct cell_key key = cell_key_of(place);
    const struct cell *cell = table_find(&index->cells, &key, sizeof key);
    return cell ? cell->spans : NULL;
}

static struct span *find_span(struct span *spans, const struct place *place) {
    while (spans && (spans->first != place->first || spans->end != place->end))
        spans = spans->next;
    return spans;
}

static struct posting *find_posting(const struct index *index, const struct span *span,
                                    uint32_t offset, struct digest digest) {
    struct posting_key key = {span, offset, digest};
    return table_find(&index->postings, &key, sizeof key);
}

static int longer_first(const struct span *a, const struct span *b) {
    return (int)(b->end - b->first) - (int)(a->end - a->first);
}

static struct span *obtain_span(struct index *index, const struct place *place) {
    struct cell_key key = cell_key_of(place);
    struct cell *cell = table_obtain(&index->cells, &key, sizeof key, sizeof *cell);
    if (!cell)
        return NULL;
    struct span *span = find_span(cell->spans, place);
    if (span)
        return span;
    span = malloc(sizeof *span);
    if (span) {
        *span = (struct span){.first = place->first, .end = place->end, .cell = cell};
        DL_INSERT_INORDER(cell->spans, span, longer_first);
    } else if (!cell->spans) {
        table_delete(&index->cells, cell);
    }
    return span;
}

static void remove_first_pages(struct index *index, struct extent *extent, uint32_t count) {
    struct span *span = extent->span;
    for (uint32_t offset = 0; offset < count; offset++) {
        struct extent_page *page = &extent->pages[offset];
        struct posting *posting = find_posting(index, span, offset, page->digest);
        DL_DELETE(posting->pages, page);
        if (--posting->length == 0)
            table_delete(&index->postings, posting);
    }
    extent->span = NULL;
    if (--span->extents)
        return;
    struct cell *cell = span->cell;
    DL_DELETE(cell->spans, span);
    free(span);
    if (!cell->spans)
        table_delete(&index->cells, cell);
}

bool index_add(struct index *index, struct extent *extent, const struct digest *digests) {
    extent->span = obtain_span(index, &extent->place);
    if (!extent->span)
        return false;
    extent->span->extents++;
    for (uint32_t offset = 0; offset < place_pages(&extent->place); offset++) {
        struct posting_key key = {extent->span, offset, digests[offset]};
        struct posting *posting = table_obtain(&index->postings, &key, sizeof key, sizeof *posting);
        if (!posting) {
            remove_first_pages(index, extent, offset);
            return false;
        }
        struct extent_page *page = &extent->pages[offset];
        *page = (struct extent_page){.digest = digests[offset], .extent = extent};
        DL_APPEND(posting->pages, page);
        posting->length++;
    }
    return true;
}

void index_remove(struct index *index, struct extent *extent) {
    remove_first_pages(index, extent, place_pages(&extent->place));
}

static bool agrees(const struct extent *extent, const struct digest *digests) {
    for (uint32_t offset = 0; offset < place_pages(&extent->place); offset++)
        if (digest_known(digests[offset]) &&
            !digest_equal(digests[offset], extent->pages[offset].digest))
            return false;
    return true;
}

/* An extent of the span that equals every known digest. The search goes by the rarest page, since
 * thousands of tensors may have a page of zeros in common. */
static struct extent *match(const struct index *index, const struct span *span,
                            const struct digest *digests) {
    const struct posting *rarest = NULL;
    for (uint32_t offset = 0; offset < span->end - span->first; offset++) {
        if (!digest_known(digests[offset]))
            continue;
        const struct posting *posting = find_posting(index, span, offset, digests[offset]);
        if (!posting)
            return NULL;
        if (!rarest || posting->length < rarest->length)
            rarest = posting;
        if (rarest->length == 1)
            break;
    }
    for (const struct extent_page *page = rarest ? rarest->pages : NULL; page; page = page->next)
        if (agrees(page->extent, digests))
            return page->extent;
    return NULL;
}

struct extent *index_find_equal(const struct index *index, const struct place *place,
                                const struct digest *digests) {
    const struct span *span = find_span(spans_around(index, place), place);
    return span ? match(index, span, digests) : NULL;
}

static void narrow_to_edge(struct find_reply *reply, uint64_t anchor, uint32_t edge) {
    if (edge <= anchor)
        reply->first = MAX(reply->first, edge);
    else
        reply->end = MIN(reply->end, edge);
}

struct extent *index_find(const struct index *index, const struct find_request *request,
                          const struct digest *digests, struct find_reply *reply) {
    const struct place *window = &request->window;
    *reply = (struct find_reply){.first = window->first, .end = window->end};
    for (const struct span *span = spans_around(index, window); span; span = span->next) {
        bool fits = window->first <= span->first && span->first <= request->need_first &&
                    request->need_end <= span->end && span->end <= window->end;
        struct extent *extent =
            fits ? match(index, span, digests + (span->first - window->first)) : NULL;
        if (extent) {
            *reply = (struct find_reply){extent->id, span->first, span->end};
            return extent;
        }
        narrow_to_edge(reply, request->anchor, span->first);
        narrow_to_edge(reply, request->anchor, span->end);
    }
    return NULL;
}

void index_cover(const struct index *index, const struct place *place, const struct digest *digests,
                 uint8_t *marks) {
    const struct span *spans = spans_around(index, place);
    memset(marks, COVER_NONE, place_pages(place));
    uint32_t known_end = place->first;
    for (uint32_t page = place->first; page < place->end;) {
        known_end = MAX(known_end, page);
        while (known_end < place->end && digest_known(digests[known_end - place->first]))
            known_end++;
        uint32_t offset = page - place->first;
        const struct span *span = spans;
        while (span && (span->first != page || span->end > known_end ||
                        !match(index, span, digests + offset)))
            span = span->next;
        if (span) {
            memset(marks + offset, COVER_MORE, span->end - page);
            marks[offset] = COVER_START;
        }
        page = span ? span->end : page + 1;
    }
}
