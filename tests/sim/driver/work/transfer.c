#include "tests/sim/driver/work/transfer.h"

#include "tests/sim/driver/core/switches.h"
#include "tests/sim/driver/work/trap.h"

#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ // the tarball is tested with the headers of glibc 2.28
#define MADV_POPULATE_READ 22
#endif

enum {
    LARGE = 64 << 10
};

size_t box_size(struct box box) {
    return box.width * box.height * box.depth;
}

CUresult side_locate(struct side *side, CUmemorytype type) {
    const struct region *region = region_overlapping(side->address, 1);
    if (!region) {
        VALID(type != CU_MEMORYTYPE_DEVICE && side->address);
        VALID(!reservation_overlapping(side->address, 1));
        side->place = SIDE_PAGEABLE;
        return CUDA_SUCCESS;
    }
    VALID(!region->freed_on && !(type == CU_MEMORYTYPE_HOST && region->block));
    bool on_device = region_is_on_device(region) && type != CU_MEMORYTYPE_HOST;
    side->place = on_device ? SIDE_DEVICE : SIDE_PINNED;
    return CUDA_SUCCESS;
}

static char *row_at(const struct side *side, struct box box, size_t row) {
    return (char *)(side->address + row / box.height * side->slice_pitch +
                    row % box.height * side->pitch);
}

static bool span_of(const struct side *side, struct box box, size_t *span) {
    size_t slices, rows;
    return !__builtin_mul_overflow(box.depth - 1, side->slice_pitch, &slices) &&
           !__builtin_mul_overflow(box.height - 1, side->pitch, &rows) &&
           !__builtin_add_overflow(slices, rows, span) &&
           !__builtin_add_overflow(*span, box.width, span);
}

static bool is_empty(struct box box) {
    return !box.width || !box.height || !box.depth;
}

static enum access side_access(const struct side *side, struct box box, enum access wanted) {
    size_t span;
    if (is_empty(box))
        return wanted;
    if (!span_of(side, box, &span))
        return ACCESS_UNMAPPED;
    if (side->place == SIDE_PAGEABLE)
        return wanted;
    enum access access = range_access(side->address, span, side->device);
    if (access >= wanted || access == ACCESS_UNMAPPED)
        return access;
    // What lies between the rows must be mapped, but needs no rights.
    access = wanted;
    for (size_t row = 0; row < box.height * box.depth && access >= wanted; row++)
        access = range_access((uintptr_t)row_at(side, box, row), box.width, side->device);
    return access;
}

CUresult side_check(const struct side *side, struct box box, enum access wanted) {
    VALID(box.height <= 1 || side->pitch >= box.width);
    VALID(box.depth <= 1 || !box.height || side->slice_pitch / box.height >= side->pitch);
    enum access access = side_access(side, box, wanted);
    VALID(access != ACCESS_UNMAPPED);
    VALID(access >= wanted || access != ACCESS_READ || !switches.clean_write_errors);
    return CUDA_SUCCESS;
}

bool side_allows(const struct side *side, struct box box, enum access wanted) {
    if (side_access(side, box, wanted) < wanted)
        driver_fault();
    return !driver.fault;
}

// One call that maps many pages is several times cheaper than a fault for each.
static void prefault(const struct side *side, char *start, size_t size) {
    size_t skipped = (uintptr_t)start % (size_t)getpagesize();
    if (size >= LARGE && side->place == SIDE_DEVICE)
        madvise(start - skipped, size + skipped, MADV_POPULATE_READ);
}

void box_copy(const struct side *to, const struct side *from, struct box box) {
    for (size_t row = 0; box.width && row < box.height * box.depth; row++) {
        prefault(to, row_at(to, box, row), box.width);
        memmove(row_at(to, box, row), row_at(from, box, row), box.width);
    }
}

// Zeros in sparse memory are holes. Says whether it made them.
static bool punch(char *start, size_t size) {
    size_t page = (size_t)getpagesize(), head = -(uintptr_t)start % page;
    size_t whole = size < LARGE ? 0 : (size - head) / page * page;
    if (!whole || madvise(start + head, whole, MADV_REMOVE) != 0)
        return false;
    memset(start, 0, head);
    memset(start + head + whole, 0, size - head - whole);
    return true;
}

static void row_fill(const struct work *work, char *row) {
    size_t size = work->transfer.box.width, element = work->transfer.element_size;
    unsigned value = work->transfer.value;
    if (switches.sparse && value == 0 && punch(row, size))
        return;
    prefault(&work->transfer.to, row, size);
    if (element == 1 || value == 0) {
        memset(row, (int)value, size);
        return;
    }
    memcpy(row, &value, element);
    for (size_t done = element; done < size; done *= 2)
        memcpy(row + done, row, done < size - done ? done : size - done);
}

static void perform(void *argument) {
    const struct work *work = argument;
    struct box box = work->transfer.box;
    if (work->kind == CU_GRAPH_NODE_TYPE_MEMCPY) {
        box_copy(&work->transfer.to, &work->transfer.from, box);
        return;
    }
    for (size_t row = 0; box.width && row < box.height; row++)
        row_fill(work, row_at(&work->transfer.to, box, row));
}

void transfer_run(const struct work *work) {
    struct box box = work->transfer.box;
    if (!side_allows(&work->transfer.from, box, ACCESS_READ) ||
        !side_allows(&work->transfer.to, box, ACCESS_WRITE))
        return;
    if (box_size(box) < LARGE)
        perform((void *)work); // under the lock nothing can be unmapped
    else
        trap_run(perform, (void *)work);
}
