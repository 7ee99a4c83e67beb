/* Linked into the library that scenarios preload. Whenever a thread lets go of the memory lock, it
 * recounts the address space and compares that with what the library has recorded. */
#include "shim/base/log.h"
#include "shim/space/extent.h"
#include "shim/sync/process.h"

struct recount {
    uint64_t absent_pages;
    uint64_t host_bytes[MAX_DEVICES], swapped_bytes[MAX_DEVICES];
};

/* The harness fails any test in which a process says "internal error". */
static void require(bool holds, const char *rule, int line) {
    static bool said;
    if (!holds && !said)
        log_line(LOG_QUIET, "internal error: %s (invariants.c:%d)", rule, line);
    said |= !holds;
}

#define REQUIRE(condition) require(condition, #condition, __LINE__)

static void check_page(const struct allocation *allocation, uint32_t index) {
    const struct page *page = &allocation->pages[index];
    const struct extent *extent = page->extent;
    const size_t bit = (page_address(allocation, index) - arena.base) >> arena.page_shift;
    REQUIRE(arena_owner(page_address(allocation, index)) == allocation);
    REQUIRE(page_is_hole(page) ? !extent : page->part && page->part->allocation == allocation);
    REQUIRE(!extent || (extent->first <= index && index < extent->end));
    REQUIRE(page->state != PAGE_MUTABLE || page_is_writable(page));
    REQUIRE(!page->page_buffer || page->state == PAGE_PARTIAL || page->state == PAGE_BLANK);
    REQUIRE((bitmap_last(arena.weight_pages, bit, bit) != NO_BIT) == page_holds_weights(page));
    REQUIRE(!page_holds_weights(page) || page_address(allocation, index) < allocation->weights_end);
    /* The guard watches only weights, so any other page has to take a write. */
    REQUIRE(!page_is_read_only(page) || page_holds_weights(page));
    REQUIRE(!page_is_read_only(page) || (!allocation->pinned && !page->excluded));
}

static void check_extent(const struct allocation *allocation, const struct extent *extent,
                         struct recount *recount) {
    REQUIRE(extent->end <= allocation->page_count);
    for (uint32_t index = extent->first; index < MIN(extent->end, allocation->page_count); index++)
        REQUIRE(allocation->pages[index].extent == extent);
    REQUIRE(!extent->stands_in_on || extent->stands_in_on == allocation->device);
    REQUIRE(!extent->swapped || (extent->backup && extent->stands_in_on));
    uint64_t *sums = extent->swapped ? recount->swapped_bytes : recount->host_bytes;
    sums[allocation->device->ordinal] += extent->stands_in_on ? extent_bytes(extent) : 0;
}

static void check_allocation(const struct allocation *allocation, struct recount *recount) {
    uint32_t absent = 0;
    for (uint32_t index = 0; index < allocation->page_count; index++) {
        const struct page *page = &allocation->pages[index];
        check_page(allocation, index);
        absent += page_is_absent(page);
        if (page->extent && page->extent->first == index)
            check_extent(allocation, page->extent, recount);
    }
    REQUIRE(absent == allocation->absent_pages);
    recount->absent_pages += absent;
}

static void check_space(void) {
    static uint64_t checked_version, checked_epoch;
    if (checked_version == process.usage_version && checked_epoch == process.epoch)
        return;
    checked_version = process.usage_version;
    checked_epoch = process.epoch;
    struct recount recount = {0};
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        check_allocation(next, &recount);
    REQUIRE(recount.absent_pages == process.absent_pages);
    for (const struct device *device = devices; device; device = device->next) {
        REQUIRE(recount.swapped_bytes[device->ordinal] == device->swapped_bytes);
        /* A copy that waits for its drain is counted already. */
        REQUIRE(recount.host_bytes[device->ordinal] <= device->host_bytes);
    }
}

/* The linker sends every call of memory_unlock() here. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void __real_memory_unlock(void);
void __wrap_memory_unlock(void);

void __wrap_memory_unlock(void) {
    check_space();
    __real_memory_unlock();
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
