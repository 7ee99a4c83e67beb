/* The library that an allocation comes from, by the hook's return address. Needs no lock. */
#pragma once

#include <stdbool.h>

/* Whether the name of its file begins so. */
bool caller_is_in(const void *caller, const char *prefix);

/* Such a library's buffers are written by network cards and by other GPUs, even by ones that this
 * process cannot see. They stay the driver's. */
bool caller_communicates(const void *caller);
