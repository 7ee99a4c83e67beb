/* Makes this process a member of the pool's directory, and keeps it one: its row of the ledger, its
 * locks, and its connection to the keeper. None of this needs the lock. */
#pragma once

#include "shim/base/log.h"

/* The first success starts the background threads. With `create` the directory is made. */
bool heartbeat_join(bool create, struct failure *failure);

/* Connects to a keeper, starting one if need be, and from now on finds or starts another whenever
 * that one is lost. */
bool heartbeat_need_keeper(struct failure *failure);
