/* What cuMemCreate gives the program in place of the driver's handle.
 *
 *          map           read-write access          unmap
 *   LOOSE -----> MAPPED -------------------> BACKED -----> LEFT
 *
 * That is all that an allocator does with a handle before it releases it. Any other use makes the
 * stand-in REAL for good: it gets a handle of the driver with the same contents, mapped as the
 * program has mapped it, and from then on calls are passed on.
 *
 * All of this needs the memory lock, unless it says otherwise. */
#pragma once

#include "shim/space/reserved/reservation.h"

enum stand_in_state {
    STAND_IN_LOOSE,
    STAND_IN_MAPPED, /* without access, so its pages are still holes */
    STAND_IN_BACKED, /* a part of its reservation */
    STAND_IN_LEFT,   /* still that, because a handle keeps its contents until it is released */
    STAND_IN_REAL,
};

/* Recycled and never freed, since questions about a pointer read it without the lock. */
struct stand_in {
    _Atomic enum stand_in_state state;
    _Atomic uint64_t peers; /* a bit for each other GPU that the program has given access */
    vmm_handle name;        /* which the program knows it by */
    /* Until it is backed, this holds its room on the GPU, unless it is deferred. Or 0. */
    vmm_handle real;
    unsigned references; /* of the program; however many, we hold the real one once */
    bool deferred;
    struct device *device;
    CUmemAllocationProp properties;
    struct allocation *reservation;
    struct part part;
    struct stand_in *next_recycled;
};

/* Needs no lock. */
bool stand_in_is_name(vmm_handle handle);

/* By its name or, once it is real, by the driver's handle. NULL if there is none. */
struct stand_in *stand_in_find(vmm_handle handle);
/* By its name alone. NULL if the program does not hold it. */
struct stand_in *stand_in_held(vmm_handle name);

/* One that is not deferred gets its room now, or fails as the driver does. */
CUresult stand_in_create(struct device *device, size_t size, const CUmemAllocationProp *properties,
                         bool deferred, struct stand_in **out, struct terms terms);

void stand_in_release(struct stand_in *stand_in);

static inline CUdeviceptr stand_in_address(const struct stand_in *stand_in) {
    return page_address(stand_in->reservation, stand_in->part.first);
}

/* The steps of the diagram. After an unmap it is gone, unless the program still has its handle. */
void stand_in_map(struct stand_in *stand_in, struct pages pages);
CUresult stand_in_back(struct stand_in *stand_in, struct terms terms);
void stand_in_unmap(struct stand_in *stand_in);

/* Likewise gone after it. On failure it stays as it was. */
CUresult stand_in_make_real(struct stand_in *stand_in, struct terms terms);
