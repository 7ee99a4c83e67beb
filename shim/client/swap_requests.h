/* The requests of protocol.h that serve swapping. A keeper from before them is asked once, and then
 * counts as none. Thread-safe. */
#ifndef WEIGHTPOOL_CLIENT_SWAP_REQUESTS_H
#define WEIGHTPOOL_CLIENT_SWAP_REQUESTS_H

#include "shim/client/requests.h"

/* For up to MAX_ITEMS extents of the present keeper. Fails without an answer. */
bool request_idle_users(struct idle_users_request request, const uint64_t *extents, size_t count,
                        uint8_t *users);

/* Offers `descriptor`, which may be -1 and stays open. Returns the keeper that now counts this
 * process as a user, or 0. Sets *theirs to the descriptor of a copy that the pool had, or to -1. */
uint64_t request_backup(struct digest contents, int descriptor, int *theirs);

/* It takes effect at the next flush. */
void request_drop_backup(uint64_t keeper, struct digest contents);
void request_flush_backups(void);

#endif
