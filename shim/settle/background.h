/* The thread that settles when it is due, so that the program's own threads do not wait for it. */
#ifndef WEIGHTPOOL_SETTLE_BACKGROUND_H
#define WEIGHTPOOL_SETTLE_BACKGROUND_H

#include "shim/base/common.h"

/* Neither needs the lock. */
bool background_start(void);

/* A keeper that is new has none of our extents or trusted slots. */
void background_note_new_keeper(void);

#endif
