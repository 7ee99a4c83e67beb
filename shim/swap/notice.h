/* This process's notice (arbiter/notices.h). */
#ifndef WEIGHTPOOL_SWAP_NOTICE_H
#define WEIGHTPOOL_SWAP_NOTICE_H

#include "shim/arbiter/notices.h"

/* Counts what it could give up, and writes the notice. Needs the lock. */
void notice_update(void);

/* Writes it with the old figures, to show that the process lives. Needs no lock. */
void notice_renew(void);

/* For the next update. Needs no lock. */
void notice_note_done(uint64_t order, uint64_t given_bytes, uint64_t still_used_bytes);

/* Swapping out has failed, so it offers nothing for a while. Needs the lock. */
void notice_note_obstacle(const struct failure *failure);

/* Waits for that long at most. Returns whether there is an order that is not done. */
bool notice_take_order(struct order *order, int64_t patience);

#endif
