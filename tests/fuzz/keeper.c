// Conversations of several clients with one pool. Requests are made from few pages and digests, so
// that they meet each other's extents, and may then have a byte damaged. The answers are checked
// against a separate account of who holds what.
#include "tests/fuzz/fuzz.h"

#include <sys/socket.h>
#include <unistd.h>

#include "shim/keeper/models.h"
#include "shim/keeper/requests.h"

#define CLIENTS 3
#define MOST_REQUESTS 64
#define BACKUPS 4
#define PAGE (8 * MIB)

enum twist {
    TWIST_DAMAGE = 1,
    TWIST_UNDELIVERED,
    TWIST_COMMAND,
    TWIST_DEATH,
    TWIST_TIME,
    TWIST_COUNT = 16
};

static struct pool pool;
static struct holder holders[CLIENTS];
static unsigned references[MOST_REQUESTS + 1][CLIENTS];
static unsigned backup_uses[BACKUPS][CLIENTS];
static int sockets[2];

static struct place take_place(struct input *input) {
    const uint8_t where = take_byte(input), pages = take_byte(input);
    const uint32_t first = pages % 16;
    return (struct place){{{1 + where % 2}},
                          (2 + where / 2 % 2) * CELL_SIZE,
                          PAGE,
                          first,
                          first + 1 + pages / 16 % 8};
}

static void take_digests(struct input *input, struct message *message, struct place place) {
    message->header.count = place.end - place.first;
    for (uint32_t i = 0; i < message->header.count; i++)
        message->items.digests[i] = (struct digest){(take_byte(input) + 1) % 4, 0};
}

static void take_request(struct input *input, struct message *message) {
    const int kind = REQUEST_PING + take_byte(input) % (REQUEST_LIST_FAULTS - REQUEST_HELLO);
    message_init(message, kind == REQUEST_IPC_EXTENT ? REQUEST_OFFER : kind);
    const struct place place = take_place(input);
    const uint8_t number = take_byte(input);
    switch (message->header.kind) {
    case REQUEST_PREDICT:
        message->body.predict = (struct predict_request){place.gpu, place.allocation_size, number};
        break;
    case REQUEST_FIND: {
        const uint32_t anchor = place.first + number % 8;
        message->body.find = (struct find_request){place, anchor - number / 8 % 2,
                                                   anchor + 1 + number / 16 % 2, anchor};
        take_digests(input, message, place);
        break;
    }
    case REQUEST_OFFER:
    case REQUEST_COMMIT:
        message->descriptor = number < 240 ? sockets[0] : -1;
        message->body.offer =
            (struct offer_request){place,          number % 4,     take_byte(input) % 16,
                                   number / 4 % 2, number / 8 % 2, number / 16 % 2};
        take_digests(input, message, place);
        break;
    case REQUEST_COVER:
        message->body.cover = (struct cover_request){place, number % 4, number / 4 % 2,
                                                     number / 8 % 2, number / 16 % 2};
        take_digests(input, message, place);
        break;
    case REQUEST_USAGE:
    case REQUEST_EVICT:
        message->body.evict =
            (struct evict_request){place.gpu, {number % 3, 0}, number * MIB, number / 4 % 2};
        break;
    case REQUEST_BACKUP:
        message->descriptor = number < 128 ? sockets[0] : -1;
        message->body.backup.contents = (struct digest){number % BACKUPS, 0};
        break;
    case REQUEST_DROP_BACKUP:
        message->header.count = number % 4;
        for (uint32_t i = 0; i < message->header.count; i++)
            message->items.digests[i] = (struct digest){take_byte(input) % BACKUPS, 0};
        break;
    case REQUEST_IDLE_USERS:
    case REQUEST_RELEASE:
    case REQUEST_WITHDRAW:
    case REQUEST_TRUST:
    case REQUEST_RECALL:
    case REQUEST_REMEMBER:
        message->body.polite = number / 4 % 2;
        message->header.count = number % 4;
        memset(&message->items, 0, message->header.count * sizeof *message->items.facts);
        for (uint32_t i = 0; i < message->header.count; i++)
            message->items.extents[i] = take_byte(input);
        break;
    default:
        message->body.skip = number;
    }
}

static unsigned *references_to(uint64_t extent) {
    static unsigned none[CLIENTS];
    return extent <= MOST_REQUESTS ? references[extent] : none;
}

static void check_found(const struct message *request, const struct message *reply) {
    const struct find_request *asked = &request->body.find;
    const struct find_reply *found = &reply->body.found;
    assert(asked->window.first <= found->first && found->first <= asked->need_first);
    assert(asked->need_end <= found->end && found->end <= asked->window.end);
    assert(reply->header.count == found->end - found->first);
    for (uint32_t page = found->first; page < found->end; page++) {
        const struct digest known = request->items.digests[page - asked->window.first];
        assert(!digest_known(known) ||
               digest_equal(known, reply->items.digests[page - found->first]));
    }
}

static unsigned sum_of(const unsigned by_client[CLIENTS]) {
    unsigned sum = 0;
    for (unsigned client = 0; client < CLIENTS; client++)
        sum += by_client[client];
    return sum;
}

static void account_for_swapping(unsigned client, const struct message *request,
                                 const struct message *reply) {
    const uint32_t kind = request->header.kind, status = reply->header.status;
    const struct digest contents = request->body.backup.contents;
    if (kind == REQUEST_BACKUP && status != REPLY_MALFORMED && contents.low < BACKUPS &&
        !contents.high) {
        assert((status == REPLY_DUPLICATE) == (sum_of(backup_uses[contents.low]) > 0));
        assert((status == REPLY_DUPLICATE) == (reply->descriptor >= 0));
        backup_uses[contents.low][client] += status != REPLY_ABSENT;
    }
    for (uint32_t i = 0; status == REPLY_OK && i < request->header.count; i++) {
        if (kind == REQUEST_DROP_BACKUP && backup_uses[request->items.digests[i].low][client])
            backup_uses[request->items.digests[i].low][client]--;
        if (kind == REQUEST_IDLE_USERS && reply->items.marks[i])
            assert(reply->items.marks[i] == sum_of(references_to(request->items.extents[i])));
    }
}

static void account(unsigned client, const struct message *request, const struct message *reply) {
    const uint16_t kind = request->header.kind;
    const bool done = reply->header.status == REPLY_OK;
    account_for_swapping(client, request, reply);
    if (kind == REQUEST_FIND && done && reply->body.found.outcome == FOUND_SEALED)
        check_found(request, reply);
    if (kind == REQUEST_FIND && done && reply->body.found.outcome <= FOUND_IDLE) {
        unsigned *held = references_to(reply->body.found.extent);
        assert(reply->body.found.outcome == FOUND_SEALED || !sum_of(held));
        held[client]++;
    }
    if ((kind == REQUEST_COMMIT || kind == REQUEST_OFFER) &&
        (done || reply->header.status == REPLY_DUPLICATE))
        references_to(reply->body.extent)[client]++;
    for (uint32_t i = 0; done && i < request->header.count; i++) {
        unsigned *held = references_to(request->items.extents[i]);
        if (kind == REQUEST_RELEASE && held[client])
            held[client]--;
        if (kind == REQUEST_WITHDRAW && reply->items.marks[i]) {
            assert(held[client] == 1);
            held[client] = 0;
            for (unsigned other = 0; other < CLIENTS; other++)
                assert(!held[other]);
        }
    }
}

/* An offer is writable, so it must never have a second holder. */
static void check_held_extents_live(void) {
    for (const struct extent *extent = table_first(&pool.extents); extent;
         extent = table_next(extent))
        assert(extent->sealed || extent->references <= 1);
    struct holder_listing listed[2 * CLIENTS];
    for (uint32_t count = models_list_holders(&pool, 0, listed, LENGTH(listed)); count--;)
        assert(!listed[count].apart_bytes ||
               !digest_equal(listed[count].client, listed[count].main_copy));
    for (uint64_t extent = 0; extent <= MOST_REQUESTS; extent++)
        for (unsigned client = 0; client < CLIENTS; client++)
            assert(!references[extent][client] ||
                   table_find(&pool.extents, &extent, sizeof extent));
}

static void begin_client(unsigned client) {
    holders[client] = (struct holder){.hello = {.client = {client + 1, 0},
                                                .model = {client % 2 + 1, 0},
                                                .linger = client * 100L}};
    pool_add_holder(&pool, &holders[client]);
    for (size_t extent = 0; extent <= MOST_REQUESTS; extent++)
        references[extent][client] = 0;
    for (size_t backup = 0; backup < BACKUPS; backup++)
        backup_uses[backup][client] = 0;
}

static void pass(const struct message *sent, struct message *received, enum direction direction) {
    assert(message_send(sockets[0], sent, direction) == 0);
    assert(message_receive(sockets[1], received, direction) == 0);
}

static void converse(struct input *input, unsigned client, enum twist twist) {
    static struct message sent, reply, received;
    static struct request request;
    take_request(input, &sent);
    if (twist == TWIST_DAMAGE) {
        const size_t at = take_byte(input) % sizeof sent.body.find;
        take(input, (char *)&sent.body + at, 8);
    }
    pass(&sent, &request.message, TO_KEEPER);
    request.holder = &holders[client];
    request.from_command = twist == TWIST_COMMAND;
    const uint64_t replaces = sent.body.offer.replaces;
    const bool has_offer = pool_offer_of(request.holder, replaces);
    request_answer(&pool, &request, &reply);
    if (has_offer && (sent.header.kind == REQUEST_OFFER || sent.header.kind == REQUEST_COMMIT) &&
        !pool_offer_of(request.holder, replaces))
        references_to(replaces)[client] = 0;
    if (request.message.descriptor >= 0)
        close(request.message.descriptor);
    pass(&reply, &received, TO_CLIENT);
    if (request.gives_away)
        close(reply.descriptor);
    request.gives_away = false;
    if (received.descriptor >= 0)
        close(received.descriptor);
    if (twist == TWIST_UNDELIVERED &&
        (sent.header.kind == REQUEST_FIND || sent.header.kind == REQUEST_COMMIT))
        request_take_back(&pool, request.holder, request.grant);
    else
        account(client, &sent, &received);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!sockets[1])
        assert(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
    struct input input = {bytes, size};
    const uint8_t idle_pages = take_byte(&input);
    pool_init(&pool, idle_pages < 16 ? idle_pages * PAGE : UINT64_MAX);
    for (unsigned client = 0; client < CLIENTS; client++)
        begin_client(client);
    for (int turn = 0; turn < MOST_REQUESTS && input.size; turn++) {
        const uint8_t choice = take_byte(&input);
        const unsigned client = choice / TWIST_COUNT % CLIENTS;
        if (choice % TWIST_COUNT == TWIST_DEATH) {
            pool_drop_holder(&pool, &holders[client]);
            begin_client(client);
        } else if (choice % TWIST_COUNT == TWIST_TIME) {
            pool.now += take_byte(&input);
            pool_expire(&pool);
        } else {
            converse(&input, client, choice % TWIST_COUNT);
        }
        check_held_extents_live();
    }
    for (unsigned client = 0; client < CLIENTS; client++)
        pool_drop_holder(&pool, &holders[client]);
    assert(!table_count(&pool.backups));
    pool_finish(&pool);
    return 0;
}
