/* This process's notice , in its row of the ledger. */
#ifndef WEIGHTPOOL_SWAP_NOTICE_H
#define WEIGHTPOOL_SWAP_NOTICE_H
#include "shim/arbiter/ledger.h"
#include "shim/base/log.h"

/* Counts what it could give up, and writes the notice. Needs the lock. */
void notice_update(void);

/* Writes it with the old figures, to show that the process lives. Needs no lock. */
void notice_renew(void);

/* Swapping out has failed, so it offers nothing for a while. Needs the lock. */
void notice_note_obstacle(const struct failure *failure);

#endif
