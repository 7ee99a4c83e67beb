/* What a client and the keeper say to each other.
 *
 * The socket is SOCK_SEQPACKET. The client sends one request and waits for its one reply, which has
 * the same kind. A message is a header, the body of its kind, and `count` items. It carries at most
 * one descriptor. Numbers are in the host's byte order, and times are milliseconds.
 *
 * The header's layout never changes. A keeper answers a version that it does not speak with a bare
 * header that holds REPLY_WRONG_VERSION and its own version.
 *
 * An extent is sealed or offered. A sealed one is read-only everywhere, and its digests are true.
 * An offered one is writable in the one client that holds it. Its digests are hints, and nobody
 * else maps it while that client does.
 *
 * A client holds references to extents, counted per extent. They last until it releases them or
 * dies, and its token tells which. The connection does not: the program may close our socket and
 * keep the mappings, and a forked child may keep the socket of a dead parent.
 */
#pragma once

#include "shim/base/digest.h"
#include "shim/base/log.h"
#include "shim/rules/thresholds.h"
#include "shim/settings.h"

#define PROTOCOL_MAGIC UINT32_C(0x6c6f6f70)
#define PROTOCOL_VERSION 2
#define RELEASE_CAPACITY 32 /* for WEIGHTPOOL_VERSION */

/* An allocation is divided into cells from its start. No extent of the pool is longer than a
 * cell, and one crosses a cell's edge only where the pool's bytes lie shifted. */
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
    REQUEST_COMMIT,
    REQUEST_RELEASE,
    REQUEST_WITHDRAW,
    REQUEST_USAGE,
    REQUEST_EVICT,
    REQUEST_READY,
    REQUEST_TRUSTED,
    REQUEST_TRUST,
    REQUEST_RECALL,
    REQUEST_REMEMBER,
    REQUEST_LIST_GPUS,
    REQUEST_LIST_MODELS,
    REQUEST_FORGET_SLOTS,
    REQUEST_LIST_HOLDERS,
    REQUEST_IDLE_USERS,
    REQUEST_BACKUP,
    REQUEST_DROP_BACKUP,
    REQUEST_IPC_EXTENT,
    REQUEST_OFFER,
    REQUEST_WANTED,
    REQUEST_FAULT,
    REQUEST_LIST_FAULTS,
};

enum reply_status {
    REPLY_OK,
    REPLY_ABSENT,        /* COMMIT, BACKUP: the pool has no such extent */
    REPLY_DUPLICATE,     /* COMMIT: the pool had it already */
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

/* GPUs are known by their UUIDs. */
struct gpu_id {
    uint8_t bytes[16];
};

/* A whole UUID, with or without "GPU-" or "MIG-". */
bool gpu_id_parse(const char *text, struct gpu_id *gpu);

bool gpu_id_equal(struct gpu_id a, struct gpu_id b);

/* A zero selection stands for all. */
bool gpu_id_selects(struct gpu_id selection, struct gpu_id gpu);

/* Up to MAX_ITEMS pages of an allocation. Extents match where gpu, page_size and the digests are
 * equal. The size and the pages' indices are hints. */
struct place {
    struct gpu_id gpu;
    uint64_t allocation_size;
    uint64_t page_size; /* a power of two from SMALLEST_PAGE to CELL_SIZE */
    uint32_t first, end;
};

static inline uint32_t place_pages(const struct place *place) {
    return place->end - place->first;
}

/* HELLO is the first request on a connection. A client sends its token with it: a sealable memfd
 * that it keeps mapped shared and writable, and that no child inherits. Sealing it against writes
 * fails exactly while the client lives. A known `client` goes on with its references, and its older
 * connection is closed. A command sends no token, and can hold no reference. */
struct hello_request {
    struct digest client;
    struct digest model;
    uint64_t seals_at_once; /* so it attaches, and does not take, idle extents that are sealed */
    int64_t linger;         /* for the extents that this client commits */
    char label[LABEL_CAPACITY];
};

struct hello_reply {
    uint64_t keeper; /* random and never 0; extent ids mean something to this keeper alone */
    uint64_t seed;   /* for the digests of pages */
    int64_t pid;
    uint64_t fault_level; /* of the client's model */
    char release[RELEASE_CAPACITY];
};

/* PING. Without `expecting`, it ends what the client's PREDICT requests began. */
struct ping_reply {
    uint64_t writers_noted; /* grows whenever a kernel is found to write */
    uint64_t is_wanted;     /* WANTED would list something */
};

/* PREDICT: how many allocations of this size have extents in the pool? An allocation is a client
 * and an `origin`, as given to OFFER or COMMIT. If there are more than `known`, the client defers
 * backing, and the keeper notes that it is expecting extents of this size. */
struct predict_request {
    struct gpu_id gpu;
    uint64_t allocation_size;
    uint64_t known;
};

struct predict_reply {
    uint64_t allocations;
    uint32_t of_own_model, in_use; /* whether any of them is */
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

/* Whether an extent on these pages lies inside the window, and covers what is needed. */
static inline bool find_fits(const struct find_request *request, uint32_t first, uint32_t end) {
    return request->window.first <= first && first <= request->need_first &&
           request->need_end <= end && end <= request->window.end;
}

enum find_outcome {
    /* A new reference, the sealed extent's digests as items, and its descriptor. */
    FOUND_SEALED,
    /* Only if the anchor is the one page that is needed: an idle extent has its digest. The reply
     * has the descriptor, which the keeper closes, and the extent's pages as far as they lie in the
     * window. The extent is now an offer of this client, which copies it. */
    FOUND_IDLE,
    /* The client `owner` has offered that digest, and WANTED now tells it so. */
    FOUND_OFFERED,
    FOUND_NOTHING,
};

/* After the last two, the client may back the pages from `first` to `end`, and still match beyond
 * them. They lie around the anchor, up to the nearest edges of any extent in that cell, whatever it
 * holds, or of one that has the anchor's bytes and does not fit. */
struct find_reply {
    uint64_t outcome;
    uint64_t extent;
    uint32_t first, end;
    uint32_t skipped_pages, pages; /* of an idle extent: those before `first`, and all */
    struct digest owner;
};

/* COVER, with its digests. The reply has one byte a page. It lays the sealed extents in use
 * over the pages that they match wholly, from the left and longest first. It takes no
 * reference. */
struct cover_request {
    struct place place;
    uint64_t origin;
    uint32_t seals;      /* it is about to in any case, so idle extents count too */
    uint16_t wants;      /* offers with the same bytes are marked, and their owners told */
    uint16_t merges_own; /* so are the client's own, from another origin */
};

enum cover_mark {
    COVER_NONE,
    COVER_START,
    COVER_MORE,
    COVER_REFUSED, /* no sealed extent lies here, but a live offer has these bytes */
    COVER_TWIN,    /* the same, and its owner has not refused to seal it */
};

/* COMMIT, with its digests. If a sealed extent with the same digests exists, the reply is
 * REPLY_DUPLICATE with a new reference and that extent's descriptor. Otherwise the descriptor that
 * came with the request becomes a sealed extent, with one reference. Without one: REPLY_ABSENT.
 * So too if it replaces an offer, and another client has committed one of its pages since this
 * one's last COVER. Other clients' offers that have one of its pages become wanted.
 *
 * OFFER makes an offered extent, and has a zero digest for each page that is not on offer. It needs
 * no descriptor if the offer that it replaces has one. The reply of either has the `extent`. */
struct offer_request {
    struct place place;
    uint64_t origin;
    uint64_t replaces;      /* an offer of this client, which goes if the request succeeds, or 0 */
    uint32_t passing;       /* it goes with its last reference, unless another client has held it */
    uint16_t refuses;       /* the owner cannot seal it now, so nobody should wait for that */
    uint16_t has_strangers; /* clients of an earlier keeper may map it, so WITHDRAW is refused */
};

/* WANTED has no body. Its reply has, as items, the ids of the offers that others wait for. */

/* RELEASE has extent ids as items, one for each reference. Unknown ones are ignored. */

/* WITHDRAW has extent ids as items, and the reply a byte for each: 1 if the client's reference was
 * the only one of anybody, and the extent has now left the pool. A `polite` request is also refused
 * while another client is expecting extents of that GPU and allocation size. */

/* USAGE has a `struct gpu_id`. The first three sums have no extent in common. */
struct usage_reply {
    uint64_t idle_bytes;       /* nobody holds a reference */
    uint64_t own_model_bytes;  /* other clients of the caller's model do, and the caller does not */
    uint64_t referenced_bytes; /* the caller does */
    uint64_t model_ready;      /* the caller's model, on this GPU */
    uint64_t model_is_idle;    /* some of it is, and the caller would take that */
    uint64_t wanted_bytes;     /* of others' offers, which are about to be merged */
    int64_t since_death;       /* since any client died, or FOREVER */
    uint64_t has_just_freed;   /* an extent, whose memory may not be back yet */
    uint64_t backup_bytes;     /* of host memory, for all GPUs */
};

/* EVICT drops idle extents, longest idle first and the caller's model last, until `bytes` are gone.
 * Their descriptors are closed before the reply, unless that takes over a second. A zero `gpu` or
 * `model` stands for all. */
struct evict_request {
    struct gpu_id gpu;
    struct digest model;
    uint64_t bytes;
    uint64_t only_own; /* those that the caller has left */
};

struct evict_reply {
    uint64_t bytes, extents;
};

/* READY has no body. On each GPU where the client holds references, its model now consists of those
 * extents. The model is ready until any extent of any of those GPUs leaves the pool. */

/* TRUSTED asks what is known of the kernel with that `struct digest`, and TRUST adds to it. The
 * items, of TRUSTED's reply and of TRUST's request, are uint16_t indices of the 8-byte words of its
 * arguments. Those that write have SLOT_WRITES set. FORGET_SLOTS has no body, and forgets all
 * of that, and the marks of faults. */
#define SLOT_WRITES 0x8000

/* RECALL has the digests of file ranges as items, and the reply the digest of each one's contents,
 * or zero. REMEMBER has pairs of the two, and `count` is the number of pairs. */
struct file_fact {
    struct digest range, contents;
};

/* IDLE_USERS says from when the client may be swapped out, and has extent ids as items. The reply
 * has a byte for each: its references if all their holders may be swapped out `by` then, or 0. */
struct idle_users_request {
    int64_t ready_at, by;
};

/* BACKUP names contents by the digest of an extent's digests. If the pool has host memory with
 * those contents, the reply is REPLY_DUPLICATE with its descriptor. Otherwise the descriptor that
 * came with the request becomes that. Without one: REPLY_ABSENT. Each success counts as a use,
 * until DROP_BACKUP has the digest as an item or the client dies. The memory goes with its last
 * use. */
struct backup_request {
    struct digest contents;
    uint64_t bytes;
};

/* LIST_GPUS and LIST_MODELS `skip` some rows, and reply with as many of the rest as fit. */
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
    int64_t linger_left; /* until the first of its idle extents goes, or FOREVER */
    char label[LABEL_CAPACITY];
};

/* LIST_HOLDERS is paged like those two. A model's main copy on a GPU is what one of its clients
 * holds there: the one whose extents are the most widely held among them. */
struct holder_listing {
    struct gpu_id gpu;
    struct digest client, main_copy;
    uint64_t common_bytes; /* of its extents that have more than one reference */
    uint64_t apart_bytes;  /* of its extents that are not in the main copy */
};

/* IPC_EXTENT goes to the process that made an IPC handle, and not to the keeper. It asks for the
 * extent that starts at that page, and the reply has its descriptor. */
struct ipc_request {
    uint8_t handle[64];
    uint64_t first;
};

struct ipc_reply {
    uint64_t page_size;
    uint32_t first, end;
};

/* FAULT says that a process of the client's model has met an illegal address. The model's mark
 * becomes at least `level`, or with FAULT_NONE it goes. LIST_FAULTS is paged like LIST_GPUS. */
enum fault_level {
    FAULT_NONE,
    FAULT_ONCE,  /* while it shared; the next start tries what it would take on trust */
    FAULT_AGAIN, /* in such a start; the next stays private */
};

struct fault_listing {
    struct digest model;
    uint64_t level;
    int64_t time_left;
    char label[LABEL_CAPACITY];
};

/* -- Sending and receiving, with a check of the shape -- */

enum direction {
    TO_KEEPER,
    TO_CLIENT
};

/* Only the used parts of `body` and `items` travel. */
struct message {
    struct message_header header;
    union message_body {
        struct hello_request hello;
        struct hello_reply welcome;
        struct ping_reply pong;
        struct predict_request predict;
        struct predict_reply prediction;
        struct find_request find;
        struct find_reply found;
        struct cover_request cover;
        struct offer_request offer;
        struct gpu_id gpu;
        struct usage_reply usage;
        struct evict_request evict;
        struct evict_reply evicted;
        struct digest kernel, contents;
        uint64_t expecting, extent, polite, skip, level;
        struct idle_users_request idle_users;
        struct backup_request backup;
        struct ipc_request ipc;
        struct ipc_reply exported;
    } body;
    union message_items {
        struct digest digests[MAX_ITEMS];
        uint64_t extents[MAX_ITEMS];
        uint16_t words[MAX_ITEMS];
        uint8_t marks[MAX_ITEMS];
        struct file_fact facts[MAX_ITEMS / 2];
        struct gpu_listing gpus[MAX_ITEMS / 4];
        struct model_listing models[MAX_ITEMS / 32];
        struct holder_listing holders[MAX_ITEMS / 4];
        struct fault_listing faults[MAX_ITEMS / 32];
    } items;
    int descriptor; /* or -1; whoever received it closes it */
};

/* One without a descriptor. Further arguments set its body. */
#define MESSAGE(kind, ...)                                                                         \
    ((struct message){                                                                             \
        .header = {PROTOCOL_MAGIC, PROTOCOL_VERSION, kind, 0, 0}, .descriptor = -1, __VA_ARGS__})

/* Clears the header, the body and the descriptor. */
void message_init(struct message *message, enum request_kind kind);

/* Copy the items into a request, and out of a reply. The second returns their number. */
void message_put_items(struct message *request, const void *items, size_t count);
size_t message_get_items(const struct message *reply, void *items);

/* Neither blocks nor raises SIGPIPE. Returns 0 or a negative errno. */
int message_send(int socket, const struct message *message, enum direction direction);

/* Does not block. Returns 0, -EAGAIN, -ECONNRESET at the end of the stream, -EPROTO for a message
 * of the wrong shape, -EPROTONOSUPPORT for another version (the header is then valid), -EMFILE if
 * the message is whole but its descriptor had no room here, or another negative errno. */
int message_receive(int socket, struct message *message, enum direction direction);

/* The part of message_receive() that needs no socket. */
int message_decode(const void *bytes, size_t size, struct message *message,
                   enum direction direction);

/* Sends a request and replaces it with the reply. The request's descriptor stays open. Returns as
 * message_receive() does, -ETIMEDOUT, or -EPIPE if the request was never delivered. */
int message_exchange(int socket, struct message *message, int64_t deadline);

#define OTHER_VERSION_REMEDY                                                                       \
    "stop every process of the older version and its keeper, or give each version its own "        \
    "WEIGHTPOOL_DIR"

/* Says why an exchange with the keeper in that directory brought no answer. Returns false. */
bool message_explain(int result, const struct message *reply, const char *path,
                     struct failure *failure);
