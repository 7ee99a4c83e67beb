#include "shim/calls/mappings/stand_in.h"

#include <stdlib.h>

#include "shim/base/handle_map.h"
#include "shim/calls/memory/memory.h"
#include "shim/load/partial_page.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/pressure.h"

/* The driver's handles are addresses or small numbers, and have none of these bits. */
#define NAME_TAG UINT64_C(0x7770)
#define NAME_TAG_SHIFT 48

static struct handle_map stand_ins;
static struct stand_in *recycled;

bool stand_in_is_name(vmm_handle handle) {
    return handle >> NAME_TAG_SHIFT == NAME_TAG;
}

struct stand_in *stand_in_find(vmm_handle handle) {
    return handle_map_get(&stand_ins, (void *)handle);
}

struct stand_in *stand_in_held(vmm_handle name) {
    struct stand_in *stand_in = stand_in_is_name(name) ? stand_in_find(name) : NULL;
    return stand_in && stand_in->references ? stand_in : NULL;
}

/* NULL takes the key off the list. */
static bool list(vmm_handle key, struct stand_in *stand_in) {
    return handle_map_set(&stand_ins, (void *)key, stand_in);
}

static CUresult create_real(struct stand_in *stand_in, struct terms terms) {
    const size_t size = stand_in->part.size;
    struct pressure pressure = {0};
    vmm_handle real = 0;
    CUresult result = CUDA_SUCCESS;
    do {
        result = driver.cuMemCreate(&real, size, &stand_in->properties, 0);
    } while (result == CUDA_ERROR_OUT_OF_MEMORY &&
             pressure_relieve(&pressure, stand_in->device, size, terms.deadline));
    if (result == CUDA_SUCCESS) {
        stand_in->real = real;
        driver_memory_add_handle(stand_in->device, real, size);
    }
    return result;
}

/* The caller gets the driver's handle. */
static vmm_handle give_up_real(struct stand_in *stand_in) {
    const vmm_handle real = stand_in->real;
    driver_memory_drop_handle(real);
    stand_in->real = 0;
    return real;
}

static void release_real(struct stand_in *stand_in) {
    if (stand_in->real)
        driver.cuMemRelease(give_up_real(stand_in));
}

static void destroy(struct stand_in *stand_in) {
    DEVICE_SCOPE(stand_in->device);
    list(stand_in->name, NULL);
    list(stand_in->real, NULL);
    release_real(stand_in);
    part_set_predicted(stand_in->device, &stand_in->part, false);
    stand_in->next_recycled = recycled;
    recycled = stand_in;
}

CUresult stand_in_create(struct device *device, size_t size, const CUmemAllocationProp *properties,
                         bool deferred, struct stand_in **out, struct terms terms) {
    struct stand_in *stand_in = recycled ? recycled : calloc(1, sizeof *stand_in);
    if (!stand_in)
        return RESULT_NOT_OURS;
    recycled = stand_in->next_recycled;
    stand_in->state = STAND_IN_LOOSE;
    stand_in->peers = 0;
    stand_in->name = NAME_TAG << NAME_TAG_SHIFT | allocation_new_serial();
    stand_in->references = 1;
    stand_in->deferred = deferred;
    stand_in->device = device;
    stand_in->properties = *properties;
    stand_in->part = (struct part){.size = size};
    CUresult result = list(stand_in->name, stand_in) ? CUDA_SUCCESS : RESULT_NOT_OURS;
    if (result == CUDA_SUCCESS && !deferred)
        result = create_real(stand_in, terms);
    if (result == CUDA_SUCCESS)
        *out = stand_in;
    else
        destroy(stand_in);
    return result;
}

static void note_on_pages(const struct stand_in *stand_in, struct stand_in *mapped,
                          enum page_event hole) {
    reservation_note(stand_in->reservation, stand_in->part.first, stand_in->part.end, mapped, hole);
}

void stand_in_release(struct stand_in *stand_in) {
    if (--stand_in->references || stand_in->state == STAND_IN_MAPPED ||
        stand_in->state == STAND_IN_BACKED)
        return;
    if (stand_in->state == STAND_IN_LEFT) {
        reservation_remove_part(stand_in->reservation, &stand_in->part);
        note_on_pages(stand_in, NULL, PAGE_GETS_HOLE);
    }
    destroy(stand_in);
}

void stand_in_map(struct stand_in *stand_in, struct pages pages) {
    stand_in->reservation = pages.allocation;
    stand_in->part.first = pages.first;
    stand_in->part.end = pages.end;
    stand_in->state = STAND_IN_MAPPED;
    note_on_pages(stand_in, stand_in, PAGE_GETS_HOLE);
}

/* A cache that is exported later has to be one handle again, which would take a copy of it. So a
 * long handle stays until an upload comes (load/layout.h). A short one becomes an extent, which is
 * fit for the pool and can be given back whole. */
static CUresult back_pages(struct stand_in *stand_in, struct pages pages, struct terms terms) {
    if (stand_in->real && pages_size(pages) > CELL_SIZE &&
        backing_adopt_new(pages, stand_in->real) == CUDA_SUCCESS) {
        give_up_real(stand_in);
        return CUDA_SUCCESS;
    }
    release_real(stand_in);
    return backing_realise_new(pages, FOR_WEIGHTS, terms);
}

/* For the pages that were excluded, or whose address had escaped, under an earlier mapping. */
static CUresult keep_marked_private(struct pages pages, struct terms terms) {
    struct allocation *reservation = pages.allocation;
    CUresult result = CUDA_SUCCESS;
    for (uint32_t index = pages.first; index < pages.end && result == CUDA_SUCCESS; index++) {
        const bool excluded = reservation->pages[index].excluded;
        if (!excluded && !page_has_escaped(reservation, index))
            continue;
        if (page_is_absent(&reservation->pages[index]))
            result = backing_realise(reservation, pages.first, pages.end, FOR_USE, terms);
        if (result == CUDA_SUCCESS)
            allocation_keep_private(reservation, index,
                                    excluded ? REASON_PINNED : REASON_KERNEL_MAY_WRITE);
    }
    return result;
}

CUresult stand_in_back(struct stand_in *stand_in, struct terms terms) {
    struct allocation *reservation = stand_in->reservation;
    DEVICE_SCOPE(stand_in->device);
    const struct pages pages = {reservation, stand_in->part.first, stand_in->part.end};
    reservation_add_part(reservation, stand_in->device, &stand_in->part, stand_in->deferred);
    CUresult result = stand_in->deferred ? CUDA_SUCCESS : back_pages(stand_in, pages, terms);
    if (result == CUDA_SUCCESS)
        result = keep_marked_private(pages, terms);
    if (result == CUDA_SUCCESS)
        stand_in->state = STAND_IN_BACKED;
    else
        reservation_remove_part(reservation, &stand_in->part);
    return result;
}

void stand_in_unmap(struct stand_in *stand_in) {
    if (stand_in->state == STAND_IN_MAPPED)
        note_on_pages(stand_in, NULL, PAGE_GETS_HOLE);
    stand_in->state = stand_in->state == STAND_IN_MAPPED ? STAND_IN_LOOSE : STAND_IN_LEFT;
    stand_in->peers = 0;
    stand_in->references++;
    stand_in_release(stand_in);
}

/* An extent's own handle will do if it can do all that the program asked for. That needs neither a
 * copy nor a drain, which matters for a tensor that is sent while kernels run. */
static bool take_extent(struct stand_in *stand_in) {
    const struct vmm *vmm = &stand_in->device->vmm;
    const struct extent *extent = stand_in->reservation->pages[stand_in->part.first].extent;
    if ((!extent->programs_handle &&
         (stand_in->properties.requestedHandleTypes & ~vmm->properties.requestedHandleTypes)) ||
        !reservation_give_away(stand_in->reservation, &stand_in->part, &stand_in->real))
        return false;
    driver_memory_add_handle(stand_in->device, stand_in->real, stand_in->part.size);
    for (CUdevice peer = 0; peer < MAX_DEVICES; peer++)
        if ((vmm->peers & ~stand_in->peers) >> peer & 1)
            vmm_grant(peer, stand_in_address(stand_in), stand_in->part.size,
                      CU_MEM_ACCESS_FLAGS_PROT_NONE);
    return true;
}

static CUresult replace_part(struct stand_in *stand_in, struct terms terms) {
    const struct part *part = &stand_in->part;
    CUresult result = partial_pages_complete(stand_in->reservation, part->first, part->end, terms);
    if (result == CUDA_SUCCESS)
        result = backing_realise(stand_in->reservation, part->first, part->end, FOR_USE, terms);
    if (result != CUDA_SUCCESS || take_extent(stand_in))
        return result;
    result = create_real(stand_in, terms);
    /* Without us this call would take no memory, so the old copy makes way for the new. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY && host_memory_is_due(terms) &&
        (result = reservation_move_part_to_host(stand_in->reservation, part, terms)) ==
            CUDA_SUCCESS)
        result = create_real(stand_in, terms);
    if (result == CUDA_SUCCESS)
        result = reservation_replace_part(stand_in->reservation, part, give_up_real(stand_in),
                                          stand_in->state == STAND_IN_BACKED);
    return result == CUDA_SUCCESS && !take_extent(stand_in) ? CUDA_ERROR_UNKNOWN : result;
}

static CUresult provide_real(struct stand_in *stand_in, struct terms terms) {
    if (stand_in->state == STAND_IN_BACKED || stand_in->state == STAND_IN_LEFT)
        return replace_part(stand_in, terms);
    const CUresult result = stand_in->real ? CUDA_SUCCESS : create_real(stand_in, terms);
    if (result != CUDA_SUCCESS || stand_in->state != STAND_IN_MAPPED)
        return result;
    return driver.cuMemMap(stand_in_address(stand_in), stand_in->part.size, 0, stand_in->real, 0);
}

CUresult stand_in_make_real(struct stand_in *stand_in, struct terms terms) {
    if (stand_in->state == STAND_IN_REAL)
        return CUDA_SUCCESS;
    DEVICE_SCOPE(stand_in->device);
    const CUresult result = provide_real(stand_in, terms);
    if (result != CUDA_SUCCESS)
        return result;
    if (stand_in->state == STAND_IN_LEFT) {
        vmm_unmap(stand_in_address(stand_in), stand_in->part.size);
        note_on_pages(stand_in, NULL, PAGE_GETS_HOLE);
    } else if (stand_in->state != STAND_IN_LOOSE) {
        driver_memory_mapped(stand_in_address(stand_in), stand_in->part.size, stand_in->real);
        note_on_pages(stand_in, NULL, PAGE_GETS_FOREIGN);
    }
    stand_in->state = STAND_IN_REAL;
    part_set_predicted(stand_in->device, &stand_in->part, false);
    /* Without memory for this, a later retain only gives the driver's name for the same handle. */
    list(stand_in->real, stand_in);
    if (!stand_in->references)
        destroy(stand_in);
    return CUDA_SUCCESS;
}
