/* A range of addresses that the program has reserved, to map memory there itself.
 *
 * It is one allocation, which ends with the highest page that was ever mapped. So a tensor, a copy
 * and a pointer's reach cross its mappings as they cross pages. A mapping that we back is a part of
 * it, and every other page is a hole. */
#pragma once

#include "shim/space/extent.h"

struct stand_in;

/* NULL without memory, or if the program's reservations would take too much of the arena. */
struct allocation *reservation_create(struct device *device, size_t size);

/* It must have nothing but empty holes. */
void reservation_destroy(struct allocation *reservation);

/* The one that has this address, even beyond its last page, or NULL. */
struct allocation *reservation_around(CUdeviceptr address);

/* Whether one has room for a mapping of that size. */
bool reservation_any_fits(size_t size);

/* Whether none of these pages is mapped. They may lie beyond the last. */
bool reservation_is_empty(const struct allocation *reservation, uint32_t first, uint32_t end);

/* Notes what the program has mapped on these holes: a stand-in, a driver's handle or nothing. */
void reservation_note(struct allocation *reservation, uint32_t first, uint32_t end,
                      struct stand_in *stand_in, enum page_event hole);

/* Whether it can have parts on that GPU. All of its parts are on one. */
bool reservation_accepts(const struct allocation *reservation, const struct device *device);

/* Turns the part's holes into blank and absent pages. The part must last until it is removed. */
void reservation_add_part(struct allocation *reservation, struct device *device, struct part *part,
                          bool deferred);

/* Gives up its memory, which nothing may be using, and leaves empty holes. */
void reservation_remove_part(struct allocation *reservation, struct part *part);

/* Leaves holes, on which the part's only extent stays mapped. Fails, and changes nothing, unless
 * that is private memory of the GPU. Sets the handle, which is now the caller's. */
bool reservation_give_away(struct allocation *reservation, struct part *part, vmm_handle *handle);

/* Gives up the GPU memory of a part that has no absent page. It moves back when there is room. */
CUresult reservation_move_part_to_host(struct allocation *reservation, const struct part *part,
                                       struct terms terms);

/* Moves the part, which has no absent page, into a handle with the program's properties. Takes that
 * over even if it fails. Drains if the part is `in_use`. */
CUresult reservation_replace_part(struct allocation *reservation, const struct part *part,
                                  vmm_handle handle, bool in_use);
