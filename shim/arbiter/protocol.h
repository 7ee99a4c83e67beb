/* What a client and the keeper say to each other.
 *
 * The socket is SOCK_SEQPACKET. The client sends one request and waits for its one reply, which has
 * the same kind. A message is a header, the body of its kind, and `count` items. It carries at most
 * one descriptor. Numbers are in the host's byte order, and times are milliseconds.
 *
 * The header's layout never changes. A keeper answers a version that it does not speak with a bare
 * header that holds REPLY_WRONG_VERSION and its own version. From version 2 on, a keeper also
 * serves the version before its own.
 *
 * A client holds references to extents, counted per extent. They last until it releases them or
 * dies, and its token tells which. The connection does not: the program may close our socket and
 * keep the mappings, and a forked child may keep the socket of a dead parent.
 */
#ifndef WEIGHTPOOL_ARBITER_PROTOCOL_H
#define WEIGHTPOOL_ARBITER_PROTOCOL_H

#include "shim/base/clock.h"
#include "shim/base/digest.h"
#include "shim/rules/thresholds.h"
#include "shim/settings.h"

#define PROTOCOL_MAGIC UINT32_C(0x6c6f6f70)
#define PROTOCOL_VERSION 1

/* An allocation is divided into cells from its start. No extent is longer than a cell, and none
 * is committed across a cell's edge. */
#define CELL_SIZE (64 * MIB)
#define SMALLEST_PAGE (64 * KIB)
#define MAX_ITEMS 1024 /* the pages of a cell, at the smallest page size */

static inline bool page_size_is_valid(uint64_t size) {
    return size >= SMALLEST_PAGE && size <= CELL_SIZE && powerof2(size);
}

enum request_kind {
    REQUEST_HELLO = 1,
    REQUEST_PING,
    REQUEST_PREDICT,
    REQUEST_FIND,
    REQUEST_COVER,
    REQUEST_OFFER,
    REQUEST_RELEASE,
    REQUEST_WITHDRAW,
    REQUEST_USAGE,
    REQUEST_EVICT,
    REQUEST_READY,
    REQUEST_TRUSTED,
    REQUEST_TRUST,
    REQUEST_RECALL,
    REQUEST_REMEMBER,
    REQUEST_COMMIT,
    REQUEST_LIST_GPUS,
    REQUEST_LIST_MODELS,
    REQUEST_FORGET_SLOTS,
    REQUEST_LIST_HOLDERS = 24,
    REQUEST_IDLE_USERS,
    REQUEST_BACKUP,
    REQUEST_DROP_BACKUP,
};

enum reply_status {
    REPLY_OK,
    REPLY_ABSENT,        /* FIND, OFFER: the pool has no such extent */
    REPLY_DUPLICATE,     /* OFFER: the pool had it already */
    REPLY_WRONG_VERSION, /* the keeper then closes the connection */
    REPLY_WRONG_USER,    /* likewise */
    REPLY_MALFORMED,     /* likewise */
    REPLY_EXHAUSTED,     /* the keeper is out of memory or descriptors; nothing changed */
};

struct message_header {
    uint32_t magic;
    uint16_t version;
    uint16_t kind;
    uint32_t status; /* 0 in a request */
    uint32_t count;
};

struct gpu_id {
    uint8_t bytes[16];
};

/* Pages of an allocation, inside one cell. Extents match where gpu, page_size and the digests are
 * equal. The size and the pages' indices are hints, but the first release's keeper needs those to
 * be equal too. */
struct place {
    struct gpu_id gpu;
    uint64_t allocation_size;
    uint64_t page_size; /* a power of two from SMALLEST_PAGE to CELL_SIZE */
    uint32_t first, end;
};

/* HELLO is the first request on a connection. A client sends its token with it: a sealable memfd
 * that it keeps mapped shared and writable, and that no child inherits. Sealing it against writes
 * fails exactly while the client lives. A known `client` goes on with its references, and its older
 * connection is closed. A command sends no token, and can hold no reference. */
struct hello_request {
    struct digest client;
    struct digest model;
    int64_t linger; /* for the extents that this client commits */
    char label[LABEL_CAPACITY];
};

struct hello_reply {
    uint64_t keeper; /* random and never 0; extent ids mean something to this keeper alone */
    uint64_t seed;   /* for the digests of pages */
    int64_t pid;
};

/* PING. Without `expecting`, it ends what the client's PREDICT requests began. */
struct ping_request {
    uint64_t expecting;
};

/* Also the reply to COMMIT, which raises the number first. */
struct ping_reply {
    uint64_t commit_requests;
};

/* PREDICT: how many allocations of this size have extents in the pool? An allocation is a client
 * and an `origin`, as given to OFFER. If there are more than `known`, the client defers backing,
 * and the keeper notes that it is expecting extents of this size. */
struct predict_request {
    struct gpu_id gpu;
    uint64_t allocation_size;
    uint64_t known;
};

struct predict_reply {
    uint64_t allocations;
};

/* FIND, with a digest for each page of `window`: an extent that lies inside the window, covers the
 * pages need_first to need_end, and equals each known digest that it covers. The page `anchor` is
 * one of the needed ones, and its digest is known. One from the same place is best, and then the
 * longest. */
struct find_request {
    struct place window;
    uint32_t need_first, need_end;
    uint64_t anchor;
};

/* With REPLY_OK: a new reference, the extent's digests as items, and its descriptor.
 * With REPLY_ABSENT: the pages of the window around `anchor` up to the nearest edges of any extent
 * in that cell, whatever it holds, or of one that has the anchor's bytes and does not fit. The
 * client backs these, and may still match beyond them. */
struct find_reply {
    uint64_t extent;
    uint32_t first, end;
};

/* COVER has a `struct place` and its digests. The reply has one byte a page, which lays extents
 * that match wholly over those pages, from the left and longest first. It takes no reference.
 *
 * A client may map an extent across a cell's edge. It then gives the pages as the first ones of an
 * allocation, and to COVER, as those of one of ANY_SIZE. Only that may get COVER_BEYOND. */
#define ANY_SIZE UINT64_MAX

enum cover_mark {
    COVER_NONE,
    COVER_START,
    COVER_MORE,
    COVER_BEYOND, /* an extent starts here that matches up to the last page, and is longer */
};

/* OFFER, with its digests. If an extent with the same digests exists, the reply is
 * REPLY_DUPLICATE with a new reference and that extent's descriptor. Otherwise the descriptor that
 * came with the request becomes an extent, with one reference. Without one: REPLY_ABSENT. */
struct offer_request {
    struct place place;
    uint64_t origin;
};

struct offer_reply {
    uint64_t extent;
};

/* RELEASE has extent ids as items, one for each reference. Unknown ones are ignored. */

/* WITHDRAW has extent ids as items, and the reply a byte for each: 1 if the client's reference was
 * the only one of anybody, and the extent has now left the pool. A `polite` request is also refused
 * while another client is expecting extents of that GPU and allocation size. */
struct withdraw_request {
    uint64_t polite;
};

/* USAGE has a `struct gpu_id`. The first three sums have no extent in common. */
struct usage_reply {
    uint64_t idle_bytes;       /* nobody holds a reference */
    uint64_t own_model_bytes;  /* other clients of the caller's model do, and the caller does not */
    uint64_t referenced_bytes; /* the caller does */
    uint64_t model_ready;      /* the caller's model, on this GPU */
    int64_t since_death;       /* since any client died, or FOREVER */
};

/* EVICT drops idle extents, longest idle first, until `bytes` are gone. Their descriptors are
 * closed before the reply, unless that takes over a second. A zero `gpu` or `model` stands for all.
 */
struct evict_request {
    struct gpu_id gpu;
    struct digest model;
    uint64_t bytes;
};

struct evict_reply {
    uint64_t bytes, extents;
};

/* READY has no body. On each GPU where the client holds references, its model now consists of those
 * extents. The model is ready until any extent of any of those GPUs leaves the pool. */

/* The keeper stores a set of slots under any `struct digest`. TRUSTED asks for that set, and TRUST
 * adds to it. The items, of TRUSTED's reply and of TRUST's request, are uint16_t indices of the
 * 8-byte words of a kernel's arguments. The first release keeps a kernel's readers under the
 * kernel's own digest. Later ones keep readers and writers under two that guard/slot.c derives.
 *
 * FORGET_SLOTS has no body, and empties all sets. The first release's keeper does not know it, and
 * answers REPLY_MALFORMED, so only a command sends it. */

/* RECALL has the digests of file ranges as items, and the reply the digest of each one's contents,
 * or zero. REMEMBER has pairs of the two, and `count` is the number of pairs. */
struct file_fact {
    struct digest range, contents;
};

/* The three requests of swapping. The first release's keeper answers REPLY_MALFORMED.
 *
 * IDLE_USERS says from when the client may be swapped out, and has extent ids as items. The reply
 * has a byte for each: its references if all their holders may be swapped out `by` then, or 0. */
struct idle_users_request {
    int64_t ready_at, by;
};

/* BACKUP has a `struct digest`, of an extent's digests. If the pool has host memory with those
 * contents, the reply is REPLY_DUPLICATE with its descriptor. Otherwise the descriptor that came
 * with the request becomes that. Without one: REPLY_ABSENT. Each success counts as a use, until
 * DROP_BACKUP has the digest as an item or the client dies. The memory goes with its last use. */

/* LIST_GPUS and LIST_MODELS skip this many rows, and reply with as many of the rest as fit. */
struct list_request {
    uint64_t skip;
};

struct gpu_listing {
    struct gpu_id gpu;
    uint64_t pool_bytes, idle_bytes, extents;
    uint64_t saved_bytes; /* what every reference beyond an extent's first would have cost */
};

/* An extent belongs to the model of every client that has held it. */
struct model_listing {
    struct gpu_id gpu;
    struct digest model;
    uint64_t bytes, idle_bytes, saved_bytes;
    uint64_t ready;
    char label[LABEL_CAPACITY];
};

/* LIST_HOLDERS is paged like those two. Only a command sends it, for the same reason as
 * FORGET_SLOTS. A model's main copy on a GPU is what one of its clients holds there: the one whose
 * extents are the most widely held among them. */
struct holder_listing {
    struct gpu_id gpu;
    struct digest client, main_copy;
    uint64_t common_bytes; /* of its extents that have more than one reference */
    uint64_t apart_bytes;  /* of its extents that are not in the main copy */
};

/* Other releases read these structs, so a change of size needs a new version. */
#define WIRE_SIZE(name, bytes)                                                                     \
    _Static_assert(sizeof(struct name) == (bytes), "struct " #name " is a released format")

WIRE_SIZE(digest, 16);
WIRE_SIZE(message_header, 16);
WIRE_SIZE(gpu_id, 16);
WIRE_SIZE(place, 40);
WIRE_SIZE(hello_request, 296);
WIRE_SIZE(hello_reply, 24);
WIRE_SIZE(ping_request, 8);
WIRE_SIZE(ping_reply, 8);
WIRE_SIZE(predict_request, 32);
WIRE_SIZE(predict_reply, 8);
WIRE_SIZE(find_request, 56);
WIRE_SIZE(find_reply, 16);
WIRE_SIZE(offer_request, 48);
WIRE_SIZE(offer_reply, 8);
WIRE_SIZE(withdraw_request, 8);
WIRE_SIZE(usage_reply, 40);
WIRE_SIZE(evict_request, 40);
WIRE_SIZE(evict_reply, 16);
WIRE_SIZE(file_fact, 32);
WIRE_SIZE(idle_users_request, 16);
WIRE_SIZE(list_request, 8);
WIRE_SIZE(gpu_listing, 48);
WIRE_SIZE(model_listing, 320);
WIRE_SIZE(holder_listing, 64);

#endif
