/* An extent is one physical handle, behind a run of pages that is no longer than a cell.
 * rules/page.h has its life. */
#pragma once

#include "shim/client/requests.h"
#include "shim/space/allocation.h"

struct extent {
    enum extent_state state;
    uint32_t first, end;
    bool imported;
    bool swapped;         /* its handle is its backup's */
    bool programs_handle; /* made by the program's own cuMemCreate, and longer than a cell */
    bool taken;           /* while held: it is a copy of an idle extent, and becomes private */
    vmm_handle handle;
    struct device *stands_in_on;  /* if it is host memory */
    const struct device *made_on; /* if this process made it, on a GPU */
    struct backup *backup;
    uint64_t stamp;             /* unique, and new whenever it is installed or changes state */
    struct reference reference; /* to its offer, unless the extent is the pool's */

    /* offers.h */
    struct digest offered; /* the sum of the digests that the keeper has, or zero */
    CUresult offer_error;  /* of the last export */
    bool refuses, is_left;
    bool is_overwritten; /* so the pool need not keep it for this process */

    /* While it is being detached: whether it needs a copy because the driver would not make it
     * writable, and in which batch of copies it has one. */
    bool stays_sealed;
    uint64_t copied_in;
    /* While held: the pool's digests, and how many pages have matched them. */
    struct digest *expected;
    uint32_t matched;
    /* While a trial's copy stands in for it: its address, and its allocation's serial. */
    CUdeviceptr lent_at;
    uint64_t lender;
    struct extent *next; /* while it is not installed */
};

static inline size_t extent_bytes(const struct extent *extent) {
    return pages_bytes(extent->end - extent->first);
}

/* The program's own handle, or the equally long one that a swap has put in its place. */
static inline bool extent_is_uncut(const struct extent *extent) {
    return extent->programs_handle || extent_bytes(extent) > CELL_SIZE;
}

static inline bool page_is_mapped(const struct page *page) {
    return page->extent && page->extent->state != EXTENT_HELD;
}

static inline bool page_is_absent(const struct page *page) {
    return !page_is_mapped(page) && !page_is_hole(page);
}

static inline bool page_is_writable(const struct page *page) {
    return page->extent && page->extent->state == EXTENT_PRIVATE;
}

static inline bool page_is_read_only(const struct page *page) {
    return page_is_mapped(page) && !page_is_writable(page);
}

static inline bool page_is_in_pool(const struct page *page) {
    return page_is_mapped(page) && (page->offered || page->extent->state == EXTENT_SHARED);
}

/* Shared through a keeper that is gone, or whose answer was lost. Nobody counts its users now, so
 * it can never be written in place, even after it was committed again. */
static inline bool extent_is_orphan(const struct extent *extent) {
    return extent->state == EXTENT_SHARED && !extent->swapped &&
           extent->reference.keeper != client_keeper();
}

/* The first extent that has a page from `index` up to `end`, or NULL. */
struct extent *extent_from(const struct allocation *allocation, uint32_t index, uint32_t end);

#define EACH_EXTENT_IN(name, allocation, first, last)                                              \
    for (struct extent * (name) = extent_from(allocation, first, last); (name);                    \
         (name) = extent_from(allocation, (name)->end, last))
#define EACH_EXTENT(name, allocation) EACH_EXTENT_IN (name, allocation, 0, (allocation)->page_count)

/* Whether these mapped pages are all of one extent. */
static inline bool pages_are_one_extent(struct pages pages) {
    const struct extent *extent = pages.allocation->pages[pages.first].extent;
    return extent->first == pages.first && extent->end == pages.end;
}

/* Whether it is shared, or any of its pages is on offer. */
bool extent_is_in_pool(const struct allocation *allocation, const struct extent *extent);

/* Another device may address an excluded page's memory, so such an extent is never replaced. */
bool extent_has_excluded_page(const struct allocation *allocation, const struct extent *extent);

/* A private extent that is not mapped yet. Evicts idle extents if it must. Success with `announce`
 * has begun a transient on the device, which the caller ends. */
CUresult extent_create(struct pages pages, bool announce, struct extent **out, struct terms terms);
/* One for a handle that exists, which it takes over unless it returns NULL. */
struct extent *extent_of_handle(struct pages pages, vmm_handle handle);

/* Gives one without a handle memory on that GPU. It makes no room. */
CUresult extent_create_handle(struct extent *extent, const struct device *device);

/* A held extent. Takes over the descriptor and the reference, even if it fails. */
CUresult extent_import(const struct found *found, struct extent **out);

/* Gives a held extent a copy of the pool's digests for it. */
bool extent_expect(struct extent *extent, const struct digest *digests);

/* Drivers need not export a handle that they imported, and host memory is never exported. */
bool extent_can_be_exported(const struct extent *extent);

/* It must not be mapped. */
void extent_destroy(struct extent *extent);

/* Makes it the extent of its pages, or with `present` false takes it from them. */
void extent_install(struct allocation *allocation, struct extent *extent, bool present);

/* Maps it at its pages' addresses, for its GPU and that one's peers. */
CUresult extent_map(const struct allocation *allocation, const struct extent *extent,
                    bool writable);
/* Maps it elsewhere, for its GPU alone. */
CUresult extent_map_aside(const struct allocation *allocation, const struct extent *extent,
                          CUdeviceptr address, bool writable);
/* These two need a drained GPU. After a failure it is sealed if it may be read-only for any GPU. */
CUresult extent_seal(struct allocation *allocation, struct extent *extent);
CUresult extent_unseal(struct allocation *allocation, struct extent *extent);
/* For the keeper. The caller clears `passing` if it should outlast this process. */
struct offer_request extent_describe(const struct allocation *allocation,
                                     const struct extent *extent);

/* Gives the keeper a sealed extent whose pages have these digests, unless the mode forbids that.
 * If the pool has an equal one, *held is set to that. */
enum commit_outcome extent_publish(struct allocation *allocation, struct extent *extent,
                                   const struct digest *digests, struct extent **held,
                                   CUresult *error);

/* Unmaps and destroys an installed extent. Nothing may be using it. */
void extent_remove(struct allocation *allocation, struct extent *extent);

/* The only way that an extent changes state. A forbidden event is reported, and changes nothing. */
void extent_apply(struct extent *extent, enum extent_event event);

/* An installed extent of the pool was mapped. */
void extent_note_attached(struct allocation *allocation, struct extent *extent);

/* Installs a held extent. It inherits the matches of the held one that it replaces, if any. */
void extent_hold(struct allocation *allocation, struct extent *held, struct extent *replaced);

/* One more of its pages has matched. Returns whether all have. */
bool extent_count_match(struct extent *held);
/* Its offer, if it has one, ends at the next flush. */
void extent_end_offer(struct extent *extent);
