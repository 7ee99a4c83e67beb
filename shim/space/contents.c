#include "shim/space/contents.h"

#include <sys/mman.h>
#include <utlist.h>

#include "shim/space/extent.h"
#include "shim/space/tensors.h"

/* -- Page buffers -- */

struct spare {
    struct spare *next;
};

struct page_buffer *page_buffers_with_memory;

static struct spare *spares;
static size_t buffer_count;

void page_buffer_destroy(struct page_buffer *page_buffer) {
    if (!page_buffer)
        return;
    page_buffer_spill(page_buffer);
    pieces_finish(&page_buffer->pieces);
    pieces_finish(&page_buffer->borrowed);
    free(page_buffer);
}

bool page_buffer_take_memory(struct page_buffer *page_buffer, size_t page_size) {
    void *buffer = spares;
    if (spares) {
        spares = spares->next;
    } else if (buffer_count < MAX(FEWEST_PAGE_BUFFERS, PAGE_BUFFER_BUDGET / page_size)) {
        /* Not malloc, which would tune itself to these sizes for the whole program. */
        buffer = mmap(NULL, page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        buffer_count += buffer != MAP_FAILED;
    }
    if (!buffer || buffer == MAP_FAILED)
        return false;
    page_buffer->bytes = buffer;
    DL_APPEND(page_buffers_with_memory, page_buffer);
    return true;
}

void page_buffer_spill(struct page_buffer *page_buffer) {
    page_buffer->spilled = true;
    if (!page_buffer->bytes)
        return;
    struct spare *spare = (struct spare *)(void *)page_buffer->bytes;
    LL_PREPEND(spares, spare);
    page_buffer->bytes = NULL;
    DL_DELETE(page_buffers_with_memory, page_buffer);
}

void page_buffer_trim(size_t page_size) {
    while (spares) {
        struct spare *spare = spares;
        spares = spare->next;
        munmap(spare, page_size);
        buffer_count--;
    }
}

/* -- Pages -- */

static void find_weights_end(struct allocation *allocation, uint32_t changed) {
    uint32_t end = MAX(page_index(allocation, allocation->weights_end), changed + 1);
    while (end > 0 && !page_holds_weights(&allocation->pages[end - 1]))
        end--;
    allocation->weights_end = page_address(allocation, end);
}

/* A load that pauses goes on in the same allocation, with no launch in between. */
static bool is_sent(const struct allocation *allocation) {
    return process.has_model && (allocation->is_late || (!allocation->in_later_load &&
                                                         allocation_has_seen_launch(allocation)));
}

/* Only PyTorch's allocator is known to put other tensors between those that are uploaded. */
static struct piece gaps_of(const struct allocation *allocation, uint32_t index) {
    const struct page_buffer *page_buffer = allocation->pages[index].page_buffer;
    return page_buffer && tensor_counts.any && !allocation->is_slab
               ? pieces_span_of_gaps(&page_buffer->pieces, page_payload(allocation, index))
               : (struct piece){0};
}

/* Returns whether the page has new contents that count as weights. */
static bool change_state(struct allocation *allocation, uint32_t index, enum page_event event) {
    struct page *page = &allocation->pages[index];
    const bool held_weights = page_holds_weights(page);
    const enum page_state before = page->state, after = page_after(before, event);
    if (after == before)
        return false;
    page->was_model = page->was_model && after < PAGE_HOLE;
    page->reason = after == PAGE_MUTABLE ? REASON_REWRITTEN : REASON_PENDING;
    page->state = after;
    if (page->offered || after == PAGE_UPLOADED)
        allocation_note_offers_due(allocation);
    page->offered = false;
    if (page->extent && after == PAGE_UPLOADED)
        page->extent->refuses = false;
    process.usage_version++;
    const struct piece gaps = gaps_of(allocation, index);
    if (after != PAGE_PARTIAL) {
        page_buffer_destroy(page->page_buffer);
        page->page_buffer = NULL;
    }
    if (page_holds_weights(page)) {
        page->copied = !page_was_found(page);
        page->round = process.round;
    }
    if (page_holds_weights(page) != held_weights) {
        page->doubted_in = 0;
        page->gaps_first = gaps.offset;
        page->gaps_end = gaps.offset + gaps.size;
        page->was_model =
            page->was_model || (page->in_model && after == PAGE_MUTABLE &&
                                (page->origin != ORIGIN_SENT ||
                                 (allocation->bounds == BOUNDS_TENSORS && !allocation->is_slab)));
        page->reload = RELOAD_NONE;
        page->in_model = page->matched = false;
        page->origin = !held_weights && is_sent(allocation) ? ORIGIN_SENT : ORIGIN_LOADED;
        bitmap_put(arena.weight_pages, page_in_arena(allocation, index), !held_weights);
        find_weights_end(allocation, index);
    }
    if (page_holds_weights(page))
        process.epoch++;
    return page_holds_weights(page);
}

void allocation_apply(struct allocation *allocation, uint32_t index, enum page_event event) {
    if (change_state(allocation, index, event))
        allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
}

bool allocation_learn_in_settle(struct allocation *allocation, uint32_t index,
                                struct page_facts facts) {
    allocation->pages[index].digest = facts.digest;
    allocation->pages[index].constant = facts.constant;
    return change_state(allocation, index, PAGE_GETS_DIGEST);
}

void allocation_learn(struct allocation *allocation, uint32_t index, struct page_facts facts) {
    if (allocation_learn_in_settle(allocation, index, facts))
        allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
}

void allocation_claim_rewritten(struct allocation *allocation) {
    for (uint32_t index = 0; index < allocation->page_count; index++) {
        struct page *page = &allocation->pages[index];
        if (page->state == PAGE_MUTABLE && page->copied && !page->excluded &&
            !page_has_escaped(allocation, index)) {
            change_state(allocation, index, PAGE_GETS_CLAIM);
            page->round = 0; /* its copies ran before this round's drain */
        }
        if (page_holds_weights(page) && !page_was_found(page))
            page->origin = ORIGIN_DECLARED;
        page->in_model |= page_holds_weights(page);
    }
}

void allocation_keep_private(struct allocation *allocation, uint32_t index, enum reason reason) {
    if (allocation->pages[index].state == PAGE_MUTABLE)
        return;
    allocation_apply(allocation, index, PAGE_GETS_WRITE);
    allocation->pages[index].reason = reason;
}

void allocation_set_reason(struct allocation *allocation, uint32_t first, uint32_t end,
                           enum reason reason) {
    for (uint32_t index = first; index < end; index++)
        allocation->pages[index].reason = reason;
    process.usage_version++;
    allocation_note_offers_due(allocation);
}

void allocation_mark_weights(struct allocation *allocation, uint32_t first, uint32_t end) {
    for (uint32_t index = first; index < end; index++)
        if (page_is_writable(&allocation->pages[index]) && !allocation->pages[index].excluded) {
            allocation_apply(allocation, index, PAGE_GETS_CLAIM);
            allocation->pages[index].origin = ORIGIN_DECLARED;
        }
}

void allocation_claim_found(struct allocation *allocation, uint32_t index) {
    allocation_apply(allocation, index, PAGE_GETS_CLAIM);
    allocation->pages[index].origin = ORIGIN_FOUND;
    allocation->pages[index].follows_cut = false;
}

void allocation_note_bulk_write(struct allocation *allocation, uint32_t index, bool is_copy) {
    struct page *page = &allocation->pages[index];
    atomic_store_explicit(&page->copied, is_copy, memory_order_relaxed);
    if (UNLIKELY(page->was_model)) {
        page->reload = is_copy ? RELOAD_FRESH : RELOAD_NONE;
        allocation->has_reloads = true;
    }
}

/* The guard will see such a writer again. One that only a digest has shown could fault. */
static bool writers_were_seen(const struct page *page) {
    return page->reason == REASON_REWRITTEN || page->reason == REASON_KERNEL_MAY_WRITE;
}

/* Returns whether it took the page for weights. */
static bool age_reload(struct allocation *allocation, uint32_t index) {
    struct page *page = &allocation->pages[index];
    uint8_t before = RELOAD_FRESH;
    if (atomic_compare_exchange_strong(&page->reload, &before, RELOAD_AGED)) {
        allocation->has_reloads = true;
        return false;
    }
    if (before != RELOAD_AGED || page->state != PAGE_MUTABLE || !writers_were_seen(page) ||
        !page_is_writable(page) || page->excluded || page_has_escaped(allocation, index)) {
        if (before == RELOAD_AGED)
            atomic_compare_exchange_strong(&page->reload, &before, RELOAD_NONE);
        return false;
    }
    allocation_apply(allocation, index, PAGE_GETS_CLAIM);
    return true;
}

int64_t allocation_claim_reloaded(struct allocation *allocation, int64_t now) {
    const int64_t patience = MAX(allocation->reload_patience, QUIET_TIME);
    if (!allocation->has_reloads || allocation->pinned)
        return FOREVER;
    if (now < allocation->reloads_aged_at + patience)
        return allocation->reloads_aged_at + patience;
    allocation->has_reloads = false;
    allocation->reloads_aged_at = now;
    bool any = false;
    for (uint32_t index = 0; index < allocation->page_count; index++)
        any |= age_reload(allocation, index);
    if (any && !allocation->has_reloads) {
        /* An input that was loaded with the model is written again at every request. */
        const bool is_often = now - allocation->reloaded_at < LONGEST_TRIAL + patience;
        allocation->reload_patience = is_often ? 2 * patience : QUIET_TIME;
        allocation->reloaded_at = now;
    }
    process.activity.wants_finish |= any;
    return allocation->has_reloads ? now + patience : FOREVER;
}

struct page_buffer *allocation_obtain_page_buffer(struct allocation *allocation, uint32_t index) {
    struct page *page = &allocation->pages[index];
    if (page->page_buffer)
        return page->page_buffer;
    struct page_buffer *page_buffer = malloc(sizeof *page_buffer);
    if (page_buffer)
        *page_buffer = (struct page_buffer){.allocation = allocation, .index = index};
    page->page_buffer = page_buffer;
    return page_buffer;
}

void allocation_reopen_page(struct allocation *allocation, uint32_t index, uint32_t used) {
    allocation_apply(allocation, index, PAGE_GETS_ROOM);
    struct page_buffer *page_buffer = allocation->pages[index].state == PAGE_PARTIAL
                                          ? allocation_obtain_page_buffer(allocation, index)
                                          : NULL;
    if (page_buffer && pieces_add(&page_buffer->pieces, (struct piece){.size = used}))
        page_buffer_spill(page_buffer);
    else
        allocation_keep_private(allocation, index, REASON_REWRITTEN);
}

void allocation_note_cut(struct allocation *allocation, uint32_t index) {
    if (index < allocation->page_count)
        allocation->pages[index].follows_cut = true;
}

void allocation_note_upload(struct allocation *allocation, size_t bytes) {
    const bool launched = atomic_exchange(&process.launched, false);
    process.launch_era += launched;
    process.activity.computes |= launched;
    if (!allocation->uploaded_bytes)
        allocation->launch_era = process.launch_era;
    if (allocation->flush_put_off)
        process.has_pages_to_flush = true;
    allocation->uploaded_bytes += bytes;
    allocation->uploaded_at = clock_now();
    activity_upload(&process.activity, bytes, allocation->uploaded_at);
    process.progress++;
}

void allocation_put_off_flush(struct allocation *allocation, bool put_off) {
    allocation->flush_put_off = put_off;
}

void allocation_note_doubt(struct allocation *allocation, uint32_t index) {
    allocation->pages[index].doubted_in = process.round;
    /* A settle begins the next round. */
    allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
    activity_trial(&process.activity, clock_now());
}

void allocation_note_crowded(struct allocation *allocation, uint32_t index, uint32_t room) {
    allocation->pages[index].free_pages_at_failed_copy = room;
}

void allocation_note_upload_end(struct allocation *allocation) {
    if (process.activity.last_change >= allocation->uploaded_at)
        activity_change(&process.activity, clock_now());
    allocation->uploaded_at = clock_now();
}

void allocation_note_late_source(struct allocation *allocation, bool in_later_load) {
    allocation->is_late = !in_later_load;
    allocation->in_later_load = in_later_load;
}

void allocation_note_match(struct allocation *allocation, uint32_t index) {
    allocation->pages[index].matched = allocation->pages[index].in_model = true;
    allocation->pages[index].was_shared = false;
    allocation->pages[index].origin = ORIGIN_LOADED;
}

void allocation_note_escape(struct allocation *allocation, uint32_t index) {
    bitmap_put(arena.escaped_pages, page_in_arena(allocation, index), true);
}
