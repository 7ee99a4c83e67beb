// Ordinary, pitched, managed and pinned memory.
#include "tests/sim/driver/memory/allocate.h"

#include "tests/sim/driver/core/switches.h"
#include "tests/sim/driver/memory/pool.h"
#include "tests/sim/driver/work/queue.h"

#include <sys/mman.h>
#include <utlist.h>

enum {
    UNIT = 512,
    SLAB_SIZE = 2 << 20,
    SLAB_UNITS = SLAB_SIZE / UNIT,
    LARGEST_PACKED = SLAB_SIZE / 2,
};

// A block that small allocations of one owner share.
struct slab {
    struct block *block;
    CUdeviceptr start;
    const struct context *context;
    size_t units_used;
    char used[SLAB_UNITS];
    struct slab *prev, *next;
};

static struct slab *slabs;

CUresult allocation_map(const struct block *block, CUdeviceptr *start) {
    *start = addresses_reserve(block->size, switches.granularity, 0);
    if (!*start)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = block_map(block, *start, PROT_READ | PROT_WRITE);
    if (result != CUDA_SUCCESS)
        munmap((void *)*start, block->size);
    return result;
}

static CUresult back(struct region *model, size_t size) {
    if (size > host_memory)
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(block_create(model->device, round_up(size, switches.granularity), &model->block));
    model->block->rdma = switches.rdma;
    model->block->decompresses = switches.decompression;
    CUresult result = allocation_map(model->block, &model->block_start);
    if (result != CUDA_SUCCESS)
        block_release(model->block);
    model->range.start = model->block_start;
    return result;
}

static bool slab_take(struct slab *slab, struct region *model) {
    static const char FREE[LARGEST_PACKED / UNIT];
    size_t units = round_up(model->range.size, UNIT) / UNIT;
    if (slab->context != model->context || slab->block->device != model->device ||
        slab->units_used + units > SLAB_UNITS)
        return false;
    char *room = memmem(slab->used, SLAB_UNITS, FREE, units);
    if (!room)
        return false;
    memset(room, 1, units);
    slab->units_used += units;
    model->slab = slab;
    model->block = slab->block;
    model->block_start = slab->start;
    model->range.start = slab->start + (size_t)(room - slab->used) * UNIT;
    return true;
}

static CUresult pack(struct region *model) {
    struct slab *slab;
    DL_FOREACH (slabs, slab) {
        if (slab_take(slab, model))
            return CUDA_SUCCESS;
    }
    TRY(back(model, SLAB_SIZE));
    slab = must_allocate(sizeof *slab);
    slab->block = model->block;
    slab->start = model->block_start;
    slab->context = model->context;
    DL_PREPEND(slabs, slab);
    slab_take(slab, model);
    return CUDA_SUCCESS;
}

// Says whether that left the slab empty, and so freed it.
static bool unpack(const struct region *region) {
    struct slab *slab = region->slab;
    size_t units = round_up(region->range.size, UNIT) / UNIT;
    memset(slab->used + (region->range.start - slab->start) / UNIT, 0, units);
    slab->units_used -= units;
    if (slab->units_used)
        return false;
    DL_DELETE(slabs, slab);
    free(slab);
    return true;
}

CUresult allocation_create(struct region model, struct region **region) {
    TRY(model.range.size <= LARGEST_PACKED ? pack(&model) : back(&model, model.range.size));
    *region = region_add(&model);
    return CUDA_SUCCESS;
}

void allocation_free(struct region *region) {
    if (region->block && (!region->slab || unpack(region))) {
        munmap((void *)region->block_start, region->block->size);
        block_release(region->block);
    } else if (region->kind == REGION_MANAGED || region->kind == REGION_PINNED) {
        munmap((void *)region->range.start, region->range.size);
    }
    region_remove(region);
}

void allocations_free_owned(const struct context *context) {
    struct region *region, *next;
    DL_FOREACH_SAFE (regions, region, next) {
        if (region->context == context)
            allocation_free(region);
    }
}

static struct region model_here(enum region_kind kind, CUdeviceptr start, size_t size) {
    struct context *context = context_current();
    return (struct region){
        .range = {start, size}, .kind = kind, .device = context->device, .context = context};
}

API(cuMemAlloc, _v2, 3020, IN_CONTEXT | UNSAFE, (CUdeviceptr *, address), (size_t, size)) {
    VALID(address && size);
    struct region *region;
    TRY(allocation_create(model_here(REGION_ORDINARY, 0, size), &region));
    *address = region->range.start;
    return CUDA_SUCCESS;
}

API(cuMemAllocPitch, _v2, 3020, IN_CONTEXT | UNSAFE, (CUdeviceptr *, address), (size_t *, pitch),
    (size_t, width), (size_t, height), (unsigned, element_size)) {
    VALID(pitch && width <= INT32_MAX);
    VALID(element_size == 4 || element_size == 8 || element_size == 16);
    size_t size;
    if (__builtin_mul_overflow(round_up(width, UNIT), height, &size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(do_cuMemAlloc_v2(address, size));
    *pitch = round_up(width, UNIT);
    return CUDA_SUCCESS;
}

static CUresult allocate_on_host(enum region_kind kind, size_t size, unsigned flags, void **start) {
    VALID(start && size);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (!switches.sparse)
        madvise(memory, size, MADV_HUGEPAGE); // a fault for each small page costs more than a copy
    struct region model = model_here(kind, (uintptr_t)memory, size);
    model.host_flags = flags;
    region_add(&model);
    *start = memory;
    return CUDA_SUCCESS;
}

API(cuMemAllocManaged, , 6000, IN_CONTEXT | UNSAFE, (CUdeviceptr *, address), (size_t, size),
    (unsigned, flags)) {
    VALID(address && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
    void *memory;
    TRY(allocate_on_host(REGION_MANAGED, size, 0, &memory));
    *address = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

static struct region *region_starting(CUdeviceptr address, unsigned kinds) {
    struct region *region = region_at(address);
    return region && region->range.start == address && (kinds >> region->kind & 1) ? region : NULL;
}

static CUresult free_after_drain(CUdeviceptr address, unsigned kinds) {
    struct region *region = region_starting(address, kinds);
    VALID(region);
    if (region->kind != REGION_POOLED) { // documented not to wait
        queue_drain(region->context);
        TRY(driver.fault);
        region = region_starting(address, kinds); // the drain let other threads in
        VALID(region);
    }
    if (region->kind == REGION_POOLED)
        pool_free_now(region);
    else
        allocation_free(region);
    return CUDA_SUCCESS;
}

API(cuMemFree, _v2, 3020, IN_CONTEXT | UNSAFE, (CUdeviceptr, address)) {
    unsigned kinds = 1 << REGION_ORDINARY | 1 << REGION_MANAGED | 1 << REGION_POOLED;
    return address ? free_after_drain(address, kinds) : CUDA_SUCCESS;
}

API(cuMemGetInfo, _v2, 3020, IN_CONTEXT, (size_t *, free_bytes), (size_t *, total_bytes)) {
    capacity_sweep();
    uint64_t used = host->gpus[devices[context_current()->device].gpu].used;
    if (free_bytes)
        *free_bytes = used < host_memory ? host_memory - used : 0;
    if (total_bytes)
        *total_bytes = host_memory;
    return CUDA_SUCCESS;
}

API(cuMemHostAlloc, , 2020, IN_CONTEXT | UNSAFE, (void **, memory), (size_t, size),
    (unsigned, flags)) {
    VALID(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
    return allocate_on_host(REGION_PINNED, size, flags, memory);
}

API(cuMemAllocHost, _v2, 3020, IN_CONTEXT | UNSAFE, (void **, memory), (size_t, size)) {
    return do_cuMemHostAlloc(memory, size, 0);
}

API(cuMemFreeHost, , 2000, IN_CONTEXT | UNSAFE, (void *, memory)) {
    return memory ? free_after_drain((uintptr_t)memory, 1 << REGION_PINNED) : CUDA_SUCCESS;
}

API(cuMemHostRegister, _v2, 6050, IN_CONTEXT | UNSAFE, (void *, memory), (size_t, size),
    (unsigned, flags)) {
    CUdeviceptr start = (uintptr_t)memory;
    VALID(memory && size && start + size > start && flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY);
    const struct region *other = region_overlapping(start, size);
    if (other && other->kind == REGION_REGISTERED)
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    VALID(!other && !reservation_overlapping(start, size));
    struct region model = model_here(REGION_REGISTERED, start, size);
    model.host_flags = flags;
    region_add(&model);
    return CUDA_SUCCESS;
}

API(cuMemHostRegister, , 4000, IN_CONTEXT | UNSAFE, (void *, memory), (size_t, size),
    (unsigned, flags)) {
    return do_cuMemHostRegister_v2(memory, size, flags);
}

API(cuMemHostUnregister, , 4000, IN_CONTEXT | UNSAFE, (void *, memory)) {
    if (!region_starting((uintptr_t)memory, 1 << REGION_REGISTERED))
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    return free_after_drain((uintptr_t)memory, 1 << REGION_REGISTERED);
}

API(cuMemHostGetFlags, , 2030, IN_CONTEXT, (unsigned *, flags), (void *, memory)) {
    const struct region *region = region_at((uintptr_t)memory);
    VALID(flags && region && !region_is_on_device(region));
    *flags = region->host_flags;
    return CUDA_SUCCESS;
}

API(cuMemHostGetDevicePointer, _v2, 3020, IN_CONTEXT, (CUdeviceptr *, address), (void *, memory),
    (unsigned, flags)) {
    const struct region *region = region_at((uintptr_t)memory);
    VALID(address && flags == 0 && region && !region_is_on_device(region));
    *address = (uintptr_t)memory;
    return CUDA_SUCCESS;
}
