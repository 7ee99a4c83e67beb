/* Starts a keeper from inside somebody else's process. */
#pragma once

#include "shim/base/log.h"

/* Returns once the keeper's program runs, which is before it listens. The calling program sees no
 * child, no SIGCHLD and no fork handler. */
bool spawn_keeper(const char *directory, struct failure *failure);

/* Whether a keeper that this process starts would be killed when this process ends. */
bool spawn_is_mortal(void);
