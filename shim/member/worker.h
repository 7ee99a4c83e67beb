/* The one thread that runs jobs: it carries out orders, settles, looks for weights, and brings
 * host memory back. Then it rests until the next is due. None of this needs the lock. */
#pragma once

#include "shim/arbiter/ledger.h"

bool worker_start(void);
/* Each order is carried out once, however often it is given. */
void worker_give_order(const struct order *order);
/* A keeper that is new has none of our extents or trusted slots. */
void worker_note_new_keeper(void);

/* A neighbour has changed its row, or wants an offer. */
void worker_note_ring(void);
