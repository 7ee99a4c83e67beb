/* Notes on each tensor whether a launch reads it through a trusted slot, or may write to it. Called
 * only while tensors_are_listened_to(). */
#pragma once

#include "shim/guard/uses.h"

/* Inside the gate. */
void hear_launch(const struct kernel *kernel, void **parameters, void **extra);

/* A launch or a graph that took the slow path. */
void hear_uses(const struct uses *uses);

struct hearing {
    uint64_t launches;
    bool blind; /* the pointers of some could not be seen */
};

/* What was heard since the last call. */
struct hearing hearing_take(void);
