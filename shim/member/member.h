/* This process as a member of a pool. The first large allocation joins the directory, tries the
 * GPU and waits for the writer (first_use.h). From then on it has two threads. The heartbeat keeps
 * the ledger's row, its locks and the connection to the keeper alive, and hears orders. The worker
 * runs the jobs: it carries out orders, settles, looks for weights, and brings host memory back.
 * Then it rests until the next is due.
 *
 * May call: base, settings, gpu, rules, arbiter, trace, client, sync, space, load, guard, find,
 * settle, swap.
 *
 * Lock: called without the memory lock, since it may wait for other processes. */
#pragma once

#include "shim/base/log.h"

/* The first success starts the background threads. With `create` the directory is made. */
bool heartbeat_join(bool create, struct failure *failure);

/* Connects to a keeper, starting one if need be, and from now on finds or starts another whenever
 * that one is lost. */
bool heartbeat_need_keeper(struct failure *failure);
