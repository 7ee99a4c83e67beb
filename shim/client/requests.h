/* The requests of protocol.h, as functions. Without a keeper each gives the answer of an empty
 * pool. Thread-safe. */
#pragma once

#include "shim/client/client.h"

/* A reference to an extent of the pool. A keeper of 0 means none. */
struct reference {
    uint64_t keeper, extent;
};

struct found {
    struct reference reference;
    uint32_t first, end;
    int descriptor;
};

enum commit_outcome {
    COMMIT_STORED,
    COMMIT_DUPLICATE,
    COMMIT_LOST,      /* the keeper may have our descriptor, and others may come to map it */
    COMMIT_DECLINED,  /* it does not */
    COMMIT_OVERTAKEN, /* nor here: a neighbour has just committed equal pages, cut differently */
};

bool request_ping(bool expecting, struct ping_reply *reply);

struct predict_reply request_predict(struct gpu_id gpu, uint64_t allocation_size, uint64_t known);

/* `found` has the pages of the reply, and for a sealed or an idle extent its reference and
 * descriptor. For a sealed one, `digests` is replaced by the extent's. */
struct find_reply request_find(const struct find_request *request, struct digest *digests,
                               struct found *found);

bool request_cover(const struct cover_request *request, const struct digest *digests,
                   uint8_t *marks);

/* `descriptor` may be -1, and stays open. With COMMIT_DUPLICATE, `found` has the pool's. */
enum commit_outcome request_commit(const struct offer_request *request,
                                   const struct digest *digests, int descriptor,
                                   struct found *found);

/* Likewise. Returns the new reference, or none, and then the offer that it was to replace may be
 * gone. */
struct reference request_offer(const struct offer_request *request, const struct digest *digests,
                               int descriptor);
/* At the next flush the extent leaves the pool, unless another process has it. */
void request_end_offer(struct reference reference);
/* `ids` has room for MAX_ITEMS. Returns how many there are. */
size_t request_wanted(uint64_t *ids);
void request_fault(enum fault_level level);

/* Only after the extent is unmapped and its handle released. It takes effect at the next flush. */
void request_release(struct reference reference);
void request_flush_releases(void);

/* Sets withdrawn[i] where this process now has extents[i], of that keeper, to itself. */
void request_withdraw(uint64_t keeper, const uint64_t *extents, size_t count, bool polite,
                      uint8_t *withdrawn);

struct usage_reply request_usage(struct gpu_id gpu);

/* Returns the bytes evicted. */
uint64_t request_evict(struct gpu_id gpu, uint64_t bytes);

/* Evicts the idle extents that this process has left. */
void request_evict_own(void);
bool request_ready(void);

/* `words` has room for MAX_ITEMS. Returns how many there are. */
size_t request_trusted_slots(struct digest kernel, uint16_t *words);

bool request_trust_slots(struct digest kernel, const uint16_t *words, size_t count);

/* Replaces the digests of up to MAX_ITEMS file ranges by those of their contents, or by zero. */
bool request_recall(struct digest *digests, size_t count);

/* At most MAX_ITEMS / 2. */
void request_remember(const struct file_fact *facts, size_t count);

/* For up to MAX_ITEMS extents of the present keeper. Fails without an answer. */
bool request_idle_users(struct idle_users_request request, const uint64_t *extents, size_t count,
                        uint8_t *users);

/* Offers `descriptor`, which may be -1 and stays open. Returns the keeper that now counts this
 * process as a user, or 0. Sets *theirs to the descriptor of a copy that the pool had, or to -1. */
uint64_t request_backup(struct backup_request backup, int descriptor, int *theirs);

/* It takes effect at the next flush. */
void request_drop_backup(uint64_t keeper, struct digest contents);
