/* A tensor map describes a tensor to the GPU's copy unit, and travels in a kernel's arguments. Its
 * format is private. The known one has the address in its first word, where a scan finds it.
 * Nothing here needs the memory lock. */
#pragma once

#include <stdatomic.h>

#include "shim/gpu/driver.h"
#include "shim/rules/words.h"

#define MAP_WORDS (sizeof(CUtensorMap) / WORD)

/* Whether the driver has made a map in which a scan would not find our address. */
extern _Atomic bool tensor_maps_hide;

/* The driver has put this address of ours into the map. Fails without memory. */
bool tensor_map_note(const void *map, CUdeviceptr address);

/* Whether a map was made of it. That may be forgotten after thousands of others. */
bool tensor_map_has(CUdeviceptr address);

/* The address, if these bytes are a map that hides one. Otherwise 0. */
CUdeviceptr tensor_map_reveal(const char *bytes);
