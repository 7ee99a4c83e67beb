/* Changes what is recorded of pages' contents. rules/page.h has the states and events. */
#pragma once

#include "shim/space/allocation.h"
#include "shim/sync/process.h"

/* The only way that a page changes state. */
void allocation_apply(struct allocation *allocation, uint32_t index, enum page_event event);

void allocation_learn(struct allocation *allocation, uint32_t index, struct page_facts facts);

/* The same from a settle's own look at the page, which is no reason for another settle.
 * Returns whether it has become weights. */
bool allocation_learn_in_settle(struct allocation *allocation, uint32_t index,
                                struct page_facts facts);

/* For a commit: takes the pages that bulk copies rewrote for weights, in the running settle.
 * None of its pages counts as request data after that. */
void allocation_claim_rewritten(struct allocation *allocation);

/* The page must be backed and private. A page that is mutable already keeps its reason. */
void allocation_keep_private(struct allocation *allocation, uint32_t index, enum reason reason);

/* Why these pages are private, until their state changes. */
void allocation_set_reason(struct allocation *allocation, uint32_t first, uint32_t end,
                           enum reason reason);

/* weightpool_mark_weights(): claims those of these pages that are writable and not excluded. */
void allocation_mark_weights(struct allocation *allocation, uint32_t first, uint32_t end);

/* Takes a writable page for weights that kernels made, and forgets an earlier tensor's cut. */
void allocation_claim_found(struct allocation *allocation, uint32_t index);

/* Whether a mutable page's last bulk write was a copy. Inside the gate it needs no lock. */
void allocation_note_bulk_write(struct allocation *allocation, uint32_t index, bool is_copy);

/* Takes pages of a model for weights again, when bulk copies have rewritten them and ceased.
 * Returns when to call again. */
int64_t allocation_claim_reloaded(struct allocation *allocation, int64_t now);

/* The buffer for a page's pieces, made at the first call. NULL without host memory. */
struct page_buffer *allocation_obtain_page_buffer(struct allocation *allocation, uint32_t index);

/* Whether a kernel may have run since its first upload. */
static inline bool allocation_has_seen_launch(const struct allocation *allocation) {
    return process.launched || allocation->launch_era != process.launch_era;
}
/* Before its first upload, in a process that has its model. A later load comes from a file, or
 * follows the first with no pause. */
void allocation_note_late_source(struct allocation *allocation, bool in_later_load);
/* The page's upload was skipped, since the pool has its bytes. */
void allocation_note_match(struct allocation *allocation, uint32_t index);
void allocation_note_escape(struct allocation *allocation, uint32_t index);
/* This many bytes of the allocation got their first contents. */
void allocation_note_upload(struct allocation *allocation, size_t bytes);

/* While it is put off, each upload has the next launch look at the allocation again. */
void allocation_put_off_flush(struct allocation *allocation, bool put_off);

/* The guard's notes on a page. rules/page.h describes them. */
void allocation_note_doubt(struct allocation *allocation, uint32_t index);
void allocation_note_crowded(struct allocation *allocation, uint32_t index, uint32_t room);

/* The driver's copy has returned. The quiet time counts from the end of a long one. */
void allocation_note_upload_end(struct allocation *allocation);

/* A writable page that counted as whole is partial again, with its first `used` bytes written. */
void allocation_reopen_page(struct allocation *allocation, uint32_t index, uint32_t used);

/* Sets `follows_cut`. The allocation's end will do too. */
void allocation_note_cut(struct allocation *allocation, uint32_t index);

/* Host buffers in which pages that arrive in pieces are put together. Their number is bounded. */

/* What WEIGHTPOOL_VERIFY=file knows of a page's pieces. load/recall.h has the names. */
struct recipe {
    struct digest sum;      /* of all their names */
    struct digest files[8]; /* the names of those that the keeper did not know */
    uint32_t file_count;
    bool incomplete; /* one has no name */
};

struct page_buffer {
    struct pieces pieces;
    char *bytes;  /* holds the pieces that are not fills */
    bool spilled; /* it gave up `bytes`, so only the GPU has those pieces */
    /* Pieces that are not in `bytes` yet, since the held extent's page has them, and its digest. */
    struct pieces borrowed;
    struct digest lender;
    uint32_t bytes_found_equal; /* of its pieces, when it was last seen to equal that page */
    struct recipe recipe;
    struct allocation *allocation;
    uint32_t index;
    struct page_buffer *prev, *next;
};

/* Oldest first. */
extern struct page_buffer *page_buffers_with_memory;

void page_buffer_destroy(struct page_buffer *page_buffer);

/* Fails when all buffers are in use. */
bool page_buffer_take_memory(struct page_buffer *page_buffer, size_t page_size);

/* The page must be backed. */
void page_buffer_spill(struct page_buffer *page_buffer);

/* Gives the memory of unused buffers back to the system. */
void page_buffer_trim(size_t page_size);
