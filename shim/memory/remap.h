/* Changes what lies behind addresses that the program uses, and keeps their contents. All of it
 * needs a drained GPU. On failure the old mappings stand. */
#ifndef WEIGHTPOOL_MEMORY_REMAP_H
#define WEIGHTPOOL_MEMORY_REMAP_H

#include "shim/memory/extent.h"

/* Gives these mapped pages of one cell a new private extent. What the old extents had on either
 * side gets one too, since a handle cannot be cut. */
CUresult remap_to_copy(struct allocation *allocation, uint32_t first, uint32_t end);

/* Puts a held extent in the place of one with the same pages and bytes. Takes it over either way.
 */
CUresult remap_to_pool(struct allocation *allocation, struct extent *held);

/* PRIVATE to SEALED. On failure it is sealed only if it could not be made writable again. */
CUresult remap_seal(struct allocation *allocation, struct extent *extent);

/* SEALED to PRIVATE. */
CUresult remap_unseal(struct allocation *allocation, struct extent *extent);

#endif
