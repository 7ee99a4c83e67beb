#include "shim/cli/report/buffer.h"

#include "shim/cli/cli.h"
#include "shim/rules/page.h"

struct partial_page {
    struct table_node node;
    uint64_t index;
    struct pieces pieces;
};

static uint64_t footprint_of(const struct partial_page *page) {
    return sizeof *page + page->pieces.capacity * sizeof(struct piece);
}

void buffer_init(struct buffer *buffer, uint64_t size, uint64_t page_size, uint64_t *bytes,
                 uint64_t *footprint) {
    uint64_t count = howmany(size, page_size);
    *buffer = (struct buffer){.size = size,
                              .page_size = page_size,
                              .page_count = count,
                              .fates = cli_allocate(count),
                              .bytes = bytes,
                              .footprint = footprint};
    bytes[FATE_BLANK] += count * page_size;
    *footprint += count;
}

static struct partial_page *partial_page_at(const struct buffer *buffer, uint64_t index) {
    return table_find(&buffer->partial_pages, &index, sizeof index);
}

static void drop_pieces(struct buffer *buffer, uint64_t index) {
    struct partial_page *page = partial_page_at(buffer, index);
    if (!page)
        return;
    *buffer->footprint -= footprint_of(page);
    pieces_finish(&page->pieces);
    table_delete(&buffer->partial_pages, page);
}

/* A fresh page keeps its pieces while it has gaps. As in the library, the next tensor may still
 * start in its last bytes. */
static void set_fate(struct buffer *buffer, uint64_t index, enum fate fate) {
    if (fate != FATE_PARTIAL && fate != FATE_FRESH)
        drop_pieces(buffer, index);
    buffer->bytes[buffer->fates[index]] -= buffer->page_size;
    buffer->bytes[fate] += buffer->page_size;
    buffer->fates[index] = (uint8_t)fate;
    if (fate == FATE_FRESH) {
        buffer->fresh_first = buffer->fresh_end ? MIN(buffer->fresh_first, index) : index;
        buffer->fresh_end = MAX(buffer->fresh_end, index + 1);
    }
}

void buffer_finish(struct buffer *buffer) {
    for (uint64_t index = 0; index < buffer->page_count; index++)
        set_fate(buffer, index, FATE_BLANK);
    buffer->bytes[FATE_BLANK] -= buffer->page_count * buffer->page_size;
    *buffer->footprint -= buffer->page_count;
    free(buffer->fates);
    *buffer = (struct buffer){0};
}

static void add_piece(struct buffer *buffer, uint64_t index, struct piece piece) {
    struct partial_page *page =
        table_obtain(&buffer->partial_pages, &index, sizeof index, sizeof *page);
    if (!page)
        cli_die("out of memory");
    if (buffer->fates[index] == FATE_BLANK)
        set_fate(buffer, index, FATE_PARTIAL);
    else
        *buffer->footprint -= footprint_of(page);
    bool added = pieces_accept(&page->pieces, piece) && pieces_add(&page->pieces, piece);
    *buffer->footprint += footprint_of(page);
    uint64_t used = MIN(buffer->page_size, buffer->size - index * buffer->page_size);
    if (!added) {
        set_fate(buffer, index, FATE_REWRITTEN);
    } else if (pieces_are_whole(&page->pieces, (uint32_t)used) ||
               (buffer->allows_gaps && page->pieces.bytes >= buffer->page_size / 2)) {
        set_fate(buffer, index, FATE_FRESH);
        if (page->pieces.bytes == used)
            drop_pieces(buffer, index);
    }
}

bool buffer_write(struct buffer *buffer, uint64_t offset, uint64_t size, enum write_kind kind) {
    bool uploads = kind == WRITE_UPLOAD || (kind == WRITE_FILL && fill_is_padding(size));
    bool arrived = false;
    for (uint64_t end = offset + MIN(size, buffer->size - offset); offset < end;) {
        const uint64_t index = offset / buffer->page_size;
        struct piece piece = piece_of_write(offset, end - offset, buffer->page_size, index);
        piece.is_fill = kind == WRITE_FILL;
        if (uploads && (buffer->fates[index] == FATE_BLANK || partial_page_at(buffer, index))) {
            add_piece(buffer, index, piece);
            arrived = true;
        } else {
            set_fate(buffer, index, FATE_REWRITTEN);
        }
        offset += piece.size;
    }
    return arrived;
}

void buffer_note_found(struct buffer *buffer, uint64_t offset, uint64_t size) {
    const uint64_t end = howmany(offset + MIN(size, buffer->size - offset), buffer->page_size);
    for (uint64_t index = offset / buffer->page_size; index < end; index++)
        set_fate(buffer, index, FATE_SHAREABLE);
}

void buffer_end_burst(struct buffer *buffer) {
    for (uint64_t index = buffer->fresh_first; index < buffer->fresh_end; index++)
        if (buffer->fates[index] == FATE_FRESH)
            set_fate(buffer, index, FATE_SHAREABLE);
    buffer->fresh_first = buffer->fresh_end = 0;
}

uint64_t buffer_draw(const struct buffer *buffer, enum fate of_fresh, char bar[BAR_WIDTH + 1]) {
    static const char marks[FATE_COUNT] = {[FATE_BLANK] = '.',
                                           [FATE_PARTIAL] = '-',
                                           [FATE_SHAREABLE] = '#',
                                           [FATE_SMALL] = 's',
                                           [FATE_REWRITTEN] = 'w'};
    uint64_t shareable = 0;
    for (uint64_t column = 0; column < BAR_WIDTH; column++) {
        uint64_t first = column * buffer->page_count / BAR_WIDTH;
        uint64_t end = (column + 1) * buffer->page_count / BAR_WIDTH, counts[FATE_COUNT] = {0};
        enum fate commonest = FATE_BLANK;
        /* With fewer pages than columns, a page fills several. */
        for (uint64_t index = first; index < MAX(end, first + 1); index++) {
            enum fate fate = buffer->fates[index] == FATE_FRESH ? of_fresh : buffer->fates[index];
            commonest = ++counts[fate] > counts[commonest] ? fate : commonest;
        }
        shareable += end > first ? counts[FATE_SHAREABLE] * buffer->page_size : 0;
        bar[column] = marks[commonest];
    }
    bar[BAR_WIDTH] = '\0';
    return shareable;
}
