/* The library's end of the arbiter: the connection to the keeper (this file), its requests,
 * starting a keeper, and the election of the one process that uploads while others wait. It
 * knows extents only by their ids and digests. Without a keeper, every request gets the answer
 * of an empty pool.
 *
 * May call: base, settings, rules, arbiter, trace.
 *
 * Lock: its own mutexes, so any thread may call it, with or without the memory lock. */
#pragma once

#include "shim/arbiter/model.h"
#include "shim/arbiter/protocol.h"

enum delivery {
    DELIVERY_ANSWERED,
    DELIVERY_REFUSED, /* the keeper did not act on it */
    DELIVERY_UNKNOWN, /* it may have */
};

/* Connects, unless it is connected. With `start`, it starts a keeper if the settings allow. A
 * keeper that has missed a deadline is not waited for again until it has answered. */
bool client_connect(bool start, struct failure *failure);

bool client_is_connected(void);

/* The keeper that it was connected to last, or 0. */
uint64_t client_keeper(void);

/* Its name in the ledger and at any keeper. */
struct digest client_name(void);
/* Whether the connection is known to be lost, which takes no request. */
bool client_has_hung_up(void);

/* The mark that its model had when this process first connected. */
enum fault_level client_fault_level(void);
/* Why the last connection ended. */
struct failure client_last_loss(void);

/* The seed of page digests. It never changes once it has been asked for. */
uint64_t client_seed(void);

/* Replaces a request with its reply. Without a connection it refuses at once, so a keeper that
 * hangs costs one deadline and not one a request. If *keeper is not 0, only that keeper may get the
 * request. It is then set to the keeper that answered. */
enum delivery client_request(struct message *message, uint64_t *keeper);

/* In a forked child, which is no client. */
void client_forget(void);

/* For a process that is no client: asks the keeper one question, and hangs up. It makes no file,
 * starts no keeper, and keeps none alive. The answer is that of an empty pool, unless a keeper
 * gives one within VISIT_DEADLINE. */
struct usage_reply visit_usage(const char *path, struct digest model, struct gpu_id gpu);
