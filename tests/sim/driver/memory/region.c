#include "tests/sim/driver/memory/region.h"

#include "tests/sim/driver/host/setting.h"
#include "tests/sim/driver/memory/pool.h"

#include <search.h>
#include <utlist.h>

struct region *regions;
static void *region_tree, *reservation_tree;

// Ranges that overlap are equal.
static int range_compare(const void *left, const void *right) {
    const struct range *a = left, *b = right;
    if (a->start < b->start)
        return b->start - a->start < a->size ? 0 : -1;
    return a->start - b->start < b->size ? 0 : 1;
}

static void *tree_find(void *const *tree, CUdeviceptr start, size_t size) {
    void **node = tfind(&(struct range){start, size}, tree, range_compare);
    return node ? *node : NULL;
}

static void tree_add(void **tree, void *item) {
    void **node = tsearch(item, tree, range_compare);
    if (!node || *node != item) {
        complain("addresses at %#llx are in use twice: was registered memory unmapped?",
                 ((struct range *)item)->start);
        abort();
    }
}

struct region *region_overlapping(CUdeviceptr start, size_t size) {
    return tree_find(&region_tree, start, size);
}

struct reservation *reservation_overlapping(CUdeviceptr start, size_t size) {
    return tree_find(&reservation_tree, start, size);
}

struct region *region_at(CUdeviceptr address) {
    struct region *region = region_overlapping(address, 1);
    return region && !region->freed_on ? region : NULL;
}

struct region *region_add(const struct region *model) {
    struct region *region = must_copy(model, sizeof *model);
    region->id = unique_id();
    tree_add(&region_tree, region);
    DL_APPEND(regions, region);
    return region;
}

void region_remove(struct region *region) {
    tdelete(region, &region_tree, range_compare);
    DL_DELETE(regions, region);
    free(region);
}

void reservation_add(struct range range) {
    struct reservation reservation = {.range = range};
    tree_add(&reservation_tree, must_copy(&reservation, sizeof reservation));
}

void reservation_remove(struct reservation *reservation) {
    tdelete(reservation, &reservation_tree, range_compare);
    free(reservation);
}

bool region_is_on_device(const struct region *region) {
    return region && region->kind != REGION_PINNED && region->kind != REGION_REGISTERED;
}

static enum access rights_access(struct rights rights, CUdevice device) {
    if (rights.write >> device & 1)
        return ACCESS_WRITE;
    return rights.read >> device & 1 ? ACCESS_READ : ACCESS_NONE;
}

static enum access region_copy_access(const struct region *region, CUdevice device) {
    if (region->kind == REGION_MAPPING)
        return rights_access(region->rights, device);
    return region->host_flags & CU_MEMHOSTREGISTER_READ_ONLY ? ACCESS_READ : ACCESS_WRITE;
}

enum access region_kernel_access(const struct region *region, const struct context *context) {
    if (region->kind == REGION_POOLED)
        return rights_access(region->pool->rights, context->device);
    if (region->kind == REGION_ORDINARY && region->device != context->device &&
        !(context->peers >> region->device & 1))
        return ACCESS_NONE;
    return region_copy_access(region, context->device);
}

enum access range_access(CUdeviceptr start, size_t size, CUdevice device) {
    enum access least = ACCESS_WRITE;
    const struct region *region = region_overlapping(start, 1);
    while (region) {
        enum access access = region_copy_access(region, device);
        least = access < least ? access : least;
        CUdeviceptr end = region->range.start + region->range.size;
        if (size <= end - start)
            return least;
        const struct region *next = region->reservation ? region_overlapping(end, 1) : NULL;
        region = next && next->reservation == region->reservation ? next : NULL;
    }
    return ACCESS_UNMAPPED;
}

CUresult rights_check(const CUmemAccessDesc *changes, size_t count) {
    VALID(changes && count);
    for (size_t i = 0; i < count; i++) {
        TRY(device_check_location(&changes[i].location));
        VALID(changes[i].flags <= CU_MEM_ACCESS_FLAGS_PROT_READ ||
              changes[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    }
    return CUDA_SUCCESS;
}

void rights_change(struct rights *rights, const CUmemAccessDesc *changes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t bit = 1U << changes[i].location.id;
        rights->read &= ~bit;
        rights->write &= ~bit;
        if (changes[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
            rights->read |= bit;
        if (changes[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
            rights->write |= bit;
    }
}

CUmemAccess_flags rights_flags(struct rights rights, CUdevice device) {
    if (rights.write >> device & 1)
        return CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return rights.read >> device & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                     : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}
