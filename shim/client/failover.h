/* Elects the active server of a failover group, and parks the others. Thread-safe.
 *
 * An active process holds two kinds of lock. One is exclusive, on each GPU that it uses. The other
 * reserves every GPU that it can see for its server (server.h), since its sibling ranks may come to
 * any of them, and two servers that won one GPU each would never serve. */
#pragma once

#include "shim/client/election.h"

/* How many threads are parked. */
extern _Atomic int failover_parked;

/* Tries to become the group's active process on that GPU. True if it is, or if there is no group.
 */
bool failover_claim(struct gpu_id gpu);

/* Parks until it is, or until the pool has more than `known` allocations of this size. */
void failover_stand_by(const struct election *election, uint64_t size, uint64_t known);

/* Takes its locks again if the lock file was replaced. */
void failover_renew(void);
