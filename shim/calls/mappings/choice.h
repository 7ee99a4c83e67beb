/* Which of the program's reservations and handles may come to hold weights. Needs no lock. */
#pragma once

#include "shim/gpu/driver.h"

/* Whether this thread has created a handle, and has not mapped or released one since. Allocators of
 * tensors reserve first. NCCL, and llama.cpp for its scratch pool, create first. */
extern THREAD_LOCAL bool choice_handle_came_first;

/* Whether that code is known to allocate tensors, although it creates first. */
bool choice_creates_tensors_first(const void *caller);

/* Whether a call for that many bytes, made by that code, is of interest at all. */
bool choice_considers(size_t size, const void *caller);

/* Whether extents can do all that a handle with these properties does. */
bool choice_understands(const CUmemAllocationProp *properties);
