/* This process's notice, in its row of the ledger. */
#pragma once

#include "shim/arbiter/ledger.h"
#include "shim/base/log.h"

/* Counts what it could give up, and writes the notice. Needs the lock. */
void notice_update(void);

/* Brings the rest of it up to date, which shows that the process lives. Needs no lock. */
void notice_stamp(struct notice *notice);

/* Swapping out has failed, so it offers nothing for a while. Needs the lock. */
void notice_note_obstacle(const struct failure *failure);

/* It was to yield, and its work did or did not pause. Needs the lock. */
void notice_note_pause(bool has_paused);
/* Whether nobody should wait for its work to pause. Needs no lock. */
bool notice_is_stuck(void);
