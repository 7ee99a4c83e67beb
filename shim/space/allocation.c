#include "shim/space/allocation.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <utlist.h>

#include "shim/base/descriptor.h"
#include "shim/base/table.h"
#include "shim/space/contents.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

#define LARGEST_ARENA_SHIFT 41
#define SMALLEST_ARENA_SHIFT 28
#define LOWEST_ARENA_SHIFT 46

struct size_count {
    struct table_node node;
    uint64_t key[2];
    uint64_t count;
};

struct arena arena;
struct walk arena_walk;

static struct allocation *recycled;
static struct table predictions;
static uint64_t last_serial;
/* No gap between allocations is larger, which spares most searches. */
static size_t largest_gap;

/* The driver may begin at 0x302000000, where the sizes in a kernel's structs read as addresses. */
static void move_up(uint64_t size, size_t alignment) {
    void *vacant = arena.base >> LOWEST_ARENA_SHIFT
                       ? MAP_FAILED
                       : mmap(NULL, size + alignment, PROT_NONE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (vacant == MAP_FAILED)
        return;
    munmap(vacant, size + alignment);
    CUdeviceptr other = 0;
    if (driver.cuMemAddressReserve(&other, size, alignment, roundup((uintptr_t)vacant, alignment),
                                   0))
        return;
    driver.cuMemAddressFree(MIN(arena.base, other), size);
    arena.base = MAX(arena.base, other);
}

static void reserve(unsigned size_shift, size_t page_size) {
    const uint64_t size = UINT64_C(1) << size_shift;
    const size_t owners_size = size / page_size * sizeof *arena.owners;
    const size_t bitmap_size = size / page_size / NBBY;
    const size_t epochs_size = size / page_size * sizeof *arena.plain_in;
    const size_t table_size = epochs_size + owners_size + 2 * bitmap_size + objects_storage(size);
    void *table = mmap(NULL, table_size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (table == MAP_FAILED)
        return;
    if (driver.cuMemAddressReserve(&arena.base, size, MAX(page_size, 2 * MIB), 0, 0)) {
        munmap(table, table_size);
        return;
    }
    move_up(size, MAX(page_size, 2 * MIB));
    arena.plain_in = table;
    table = (char *)table + epochs_size;
    arena.owners = table;
    arena.weight_pages = (void *)((char *)table + owners_size);
    arena.escaped_pages = (void *)((char *)table + owners_size + bitmap_size);
    arena.tensors = objects_in((char *)table + owners_size + 2 * bitmap_size, size);
    arena.size_shift = size_shift;
    arena.page_size = page_size;
    arena.page_shift = (unsigned)__builtin_ctzl(page_size);
    arena.cell_pages = (uint32_t)(CELL_SIZE / page_size);
    arena.size = size;
}

/* Under `ulimit -v` the reservation takes addresses that the program may need for itself. */
static uint64_t affordable_addresses(const struct device *device) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return UINT64_MAX;
    char pages_in_use[32];
    descriptor_read_file("/proc/self/statm", pages_in_use, sizeof pages_in_use);
    const uint64_t left =
        excess(limit.rlim_cur, strtoull(pages_in_use, NULL, 10) * (uint64_t)getpagesize());
    int gpus = 1;
    driver.cuDeviceGetCount(&gpus);
    return MIN(left / ARENA_PART_OF_ADDRESSES,
               ARENA_TIMES_GPU_MEMORY * device->total_bytes * (uint64_t)gpus);
}

bool arena_prepare(const struct device *device, struct failure *failure) {
    const size_t granularity = device->vmm.granularity;
    if (!granularity || !powerof2(granularity) ||
        granularity > (arena.size ? arena.page_size : CELL_SIZE))
        return fail(failure, "a VMM granularity of %zu bytes is not supported", granularity);
    const uint64_t affordable = arena.size ? 0 : affordable_addresses(device);
    for (unsigned shift = LARGEST_ARENA_SHIFT; !arena.size && shift >= SMALLEST_ARENA_SHIFT;
         shift--)
        if (UINT64_C(1) << shift <= affordable)
            reserve(shift, MAX(granularity, SMALLEST_PAGE));
    return arena.size || fail(failure, "cannot reserve GPU addresses (is `ulimit -v` set?)");
}

static CUdeviceptr free_after(const struct allocation *allocation) {
    if (!allocation)
        return arena_scratch(SCRATCH_CELLS);
    const size_t kept = allocation->is_slab ? CELL_SIZE : allocation->reserved;
    return allocation->base + MAX(pages_bytes(allocation->page_count), kept) + arena.page_size;
}

/* Finds the allocation after which `span` bytes are free, which is NULL at the very start. */
static bool find_room(size_t span, struct allocation **before) {
    *before = NULL;
    if (span <= largest_gap) {
        size_t largest = 0;
        for (struct allocation *next = arena.allocations; next; *before = next, next = next->next) {
            size_t gap = next->base - free_after(*before);
            if (gap >= span)
                return true;
            largest = MAX(largest, gap);
        }
        largest_gap = largest;
    }
    *before = arena.allocations ? arena.allocations->prev : NULL;
    return span <= arena.base + arena.size - free_after(*before);
}

static void set_owner(struct pages pages, struct allocation *owner) {
    const size_t start = page_in_arena(pages.allocation, 0);
    for (uint32_t index = pages.first; index < pages.end; index++)
        atomic_store_explicit(&arena.owners[start + index], owner, memory_order_release);
}

/* Field by field, because launches may be reading the atomic ones of a recycled allocation. */
static void initialise(struct allocation *allocation, CUdeviceptr base) {
    const size_t kept = offsetof(struct allocation, pages);
    memset((char *)allocation + kept, 0, sizeof *allocation - kept);
    allocation->size = 0;
    allocation->page_count = allocation->absent_pages = 0;
    allocation->serial = allocation->first_serial = allocation_new_serial();
    allocation->reserved = 0;
    allocation->stream_pool = NULL;
    allocation->life = ALLOCATION_LIVE;
    allocation->opened = 0;
    allocation->sync_memops = false;
    allocation->block_size = 0;
    for (size_t i = 0; i < LENGTH(allocation->live_blocks); i++)
        allocation->live_blocks[i] = 0;
    allocation->uploaded_at = clock_now();
    allocation->bounds = BOUNDS_UNKNOWN;
    allocation->has_new_tensors = allocation->has_freed_tensor = allocation->has_reloads = false;
    allocation->base = base;
    allocation->weights_end = base;
}

struct allocation *allocation_create(struct device *device, CUcontext context, size_t size) {
    struct allocation *before = NULL;
    if (size >= arena.size || !find_room(roundup(size, arena.page_size) + arena.page_size, &before))
        return NULL;
    if (!recycled)
        recycled = calloc(1, sizeof *recycled);
    const uint32_t count = (uint32_t)howmany(size, arena.page_size);
    struct page *pages = recycled ? calloc(count, sizeof *pages) : NULL;
    if (!pages)
        return NULL;
    struct allocation *allocation = recycled;
    recycled = allocation->next;
    initialise(allocation, free_after(before));
    allocation->pages = pages;
    allocation->whole = (struct part){allocation, 0, count, size, .serial = allocation->serial};
    for (uint32_t index = 0; index < count; index++)
        pages[index].part = &allocation->whole;
    allocation->device = device;
    allocation->context = context;
    DL_APPEND_ELEM(arena.allocations, before, allocation);
    allocation_resize(allocation, size, count);
    return allocation;
}

uint64_t allocation_new_serial(void) {
    return ++last_serial;
}

void allocation_resize(struct allocation *allocation, size_t size, uint32_t page_count) {
    const uint32_t before = allocation->page_count;
    uint32_t absent = 0;
    for (uint32_t index = before; index < page_count; index++)
        absent += !page_is_hole(&allocation->pages[index]);
    if (page_count > before)
        allocation_note_unmapped(allocation, absent);
    arena.allocated_bytes += size - allocation->size;
    allocation->page_count = page_count;
    allocation->size = size;
    set_owner((struct pages){allocation, MIN(before, page_count), MAX(before, page_count)},
              page_count > before ? allocation : NULL);
    if (page_count < before)
        allocation_note_mapped(allocation, before - page_count);
    process.epoch++;
}

void allocation_set_origin(struct allocation *allocation, CUmemoryPool stream_pool,
                           bool provisional) {
    allocation->stream_pool = stream_pool;
    allocation->provisional = provisional;
}

void allocation_overdraw(struct allocation *allocation, uint64_t bytes) {
    allocation->overdrawn = true;
    allocation->host_first_bytes = bytes;
}

/* The next allocation at these addresses must start without them. */
static void forget_tensors_and_weights(const struct allocation *allocation) {
    const uint64_t first = allocation->base - arena.base, last = first + allocation->size - 1;
    for (struct object tensor; (tensor = objects_last(arena.tensors, first, last)).size;)
        objects_remove(arena.tensors, tensor.offset);
    for (uint32_t index = 0; index < page_index(allocation, allocation->weights_end); index++)
        bitmap_put(arena.weight_pages, (first >> arena.page_shift) + index, false);
}

void allocation_destroy(struct allocation *allocation) {
    if (arena_walk.allocation == allocation)
        arena_walk = (struct walk){.allocation = allocation->next};
    set_owner(pages_of_all(allocation), NULL);
    forget_tensors_and_weights(allocation);
    allocation_end_predictions(allocation);
    allocation_note_mapped(allocation, allocation->absent_pages);
    for (uint32_t index = 0; index < allocation->page_count; index++) {
        page_buffer_destroy(allocation->pages[index].page_buffer);
        bitmap_put(arena.escaped_pages, page_in_arena(allocation, index), false);
    }
    free(allocation->pages);
    allocation->serial = 0;
    arena.allocated_bytes -= allocation->size;

    struct allocation *before = allocation == arena.allocations ? NULL : allocation->prev;
    if (allocation->next)
        largest_gap = MAX(largest_gap, allocation->next->base - free_after(before));
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a lone head is its own `prev` */
    DL_DELETE(arena.allocations, allocation);
    LL_PREPEND(recycled, allocation);
}

void allocation_note_settle(struct allocation *allocation, enum settle_event event) {
    allocation->settle = settle_status_after(allocation->settle, event, clock_now());
}

void allocation_note_mapped(struct allocation *allocation, uint32_t pages) {
    allocation->absent_pages -= pages;
    allocation->deferred_again &= allocation->absent_pages > 0;
    process.absent_pages -= pages;
    process.usage_version++;
}

void allocation_note_unmapped(struct allocation *allocation, uint32_t pages) {
    allocation->absent_pages += pages;
    process.absent_pages += pages;
    process.epoch++;
    process.usage_version++;
}

struct place allocation_place(const struct allocation *allocation, uint32_t first, uint32_t end) {
    const struct part part = *allocation->pages[first].part;
    return (struct place){allocation->device->id, part.size, arena.page_size, first - part.first,
                          end - part.first};
}

uint64_t allocation_predicted_count(const struct device *device, size_t size) {
    const uint64_t key[] = {(uint64_t)device->ordinal, size};
    const struct size_count *entry = table_find(&predictions, key, sizeof key);
    return entry ? entry->count : 0;
}

void part_set_predicted(const struct device *device, struct part *part, bool predicted) {
    if (part->predicted == predicted)
        return;
    const uint64_t key[] = {(uint64_t)device->ordinal, part->size};
    struct size_count *entry = table_obtain(&predictions, key, sizeof key, sizeof *entry);
    if (!entry)
        return;
    if (predicted)
        entry->count++;
    else if (--entry->count == 0)
        table_delete(&predictions, entry);
    part->predicted = predicted;
    if (part->allocation)
        part->allocation->predicted_parts += predicted ? 1 : -1;
}

void allocation_end_predictions(struct allocation *allocation) {
    part_set_predicted(allocation->device, &allocation->whole, false);
    for (uint32_t index = 0; allocation->predicted_parts && index < allocation->page_count; index++)
        if (allocation->pages[index].part)
            part_set_predicted(allocation->device, allocation->pages[index].part, false);
}

void allocation_set_wanted(struct allocation *allocation, bool wanted) {
    if (wanted && !allocation->wanted)
        allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
    allocation->wanted = wanted;
}

void allocation_note_offers_due(struct allocation *allocation) {
    allocation->offers_due = true;
    if (!process.offers_due)
        job_call_worker();
    process.offers_due = true;
}

void part_expect(const struct device *device, struct part *part, struct predict_reply pool) {
    part_set_predicted(device, part, pool.allocations);
    part->of_own_model = pool.of_own_model;
    part->in_use = pool.in_use;
}

void allocation_expect(struct allocation *allocation, struct predict_reply pool) {
    part_expect(allocation->device, &allocation->whole, pool);
}

void allocation_expect_neighbours(struct pages pages) {
    struct allocation *allocation = pages.allocation;
    allocation->provisional = true;
    for (uint32_t index = pages.first; index < pages.end; index++)
        if (allocation->pages[index].part)
            part_expect(allocation->device, allocation->pages[index].part,
                        (struct predict_reply){1, .of_own_model = true, .in_use = true});
}
