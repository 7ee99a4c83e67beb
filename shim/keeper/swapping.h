/* What the keeper does for swapping: it tells whose weights are idle, and holds the pool's one host
 * copy of each extent that was swapped out. */
#pragma once

#include "shim/keeper/requests.h"

/* Answers IDLE_USERS, BACKUP and DROP_BACKUP. */
enum reply_status swapping_answer(struct pool *pool, struct request *request,
                                  struct message *reply);

/* The holder has died. */
void swapping_forget(struct pool *pool, struct holder *holder);

/* Ends one use of a backup, if the holder has any. */
void swapping_drop(struct pool *pool, struct holder *holder, struct digest contents);
