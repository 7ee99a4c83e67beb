/* A pool and some clients, driven through the requests of the protocol. */
#pragma once

#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/keeper/index.h"
#include "shim/keeper/requests.h"

#define PAGE (2 * MIB)
#define LINGER (60 * SECOND)
#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static const struct gpu_id gpu_a = {{1}}, gpu_b = {{2}};

/* Anna and Arno serve one model, and Bea another. */
static struct pool pool;
static struct holder anna, arno, bea;
static struct request request;
static struct message reply;

static inline struct holder holder_of(uint64_t name, uint64_t model) {
    struct holder holder = {.hello = {.client = {name, 0}, .model = {model, 0}, .linger = LINGER}};
    snprintf(holder.hello.label, sizeof holder.hello.label, "model %d", (int)model);
    return holder;
}

static inline int set_up(void **state) {
    (void)state;
    pool_init(&pool, UINT64_MAX);
    anna = holder_of(1, 1);
    arno = holder_of(2, 1);
    bea = holder_of(3, 2);
    pool_add_holder(&pool, &anna);
    pool_add_holder(&pool, &arno);
    pool_add_holder(&pool, &bea);
    return 0;
}

/* It dies, and one of the same name comes. */
static inline void restart(struct holder *holder) {
    pool_drop_holder(&pool, holder);
    pool_add_holder(&pool, holder);
}

/* Every test also shows that nothing is left behind. */
static inline int tear_down(void **state) {
    (void)state;
    pool_drop_holder(&pool, &anna);
    pool_drop_holder(&pool, &arno);
    pool_drop_holder(&pool, &bea);
    pool_finish(&pool);
    const struct table *tables[] = {&pool.extents, &pool.gpus,   &pool.cells,  &pool.postings,
                                    &pool.sizes,   &pool.models, &pool.origins};
    for (size_t i = 0; i < LENGTH(tables); i++)
        assert_int_equal(table_count(tables[i]), 0);
    return 0;
}

static inline struct message *begin(struct holder *holder, enum request_kind kind) {
    request.holder = holder;
    request.from_command = request.descriptor_lost = false;
    message_init(&request.message, kind);
    return &request.message;
}

static inline enum reply_status ask(void) {
    request_answer(&pool, &request, &reply);
    if (request.message.descriptor >= 0)
        close(request.message.descriptor);
    return reply.header.status;
}

static inline struct place pages(uint32_t first, uint32_t end) {
    return (struct place){gpu_a, 4 * CELL_SIZE, PAGE, first, end};
}

/* A letter for each page stands for its contents, and '?' for one that is not known. */
static inline void set_contents(struct message *message, const char *contents) {
    message->header.count = (uint32_t)strlen(contents);
    for (uint32_t i = 0; i < message->header.count; i++)
        message->items.digests[i] = (struct digest){contents[i] == '?' ? 0 : contents[i], 0};
}

static inline struct message *begin_offer(struct holder *holder, struct place place,
                                          const char *contents) {
    struct message *message = begin(holder, REQUEST_COMMIT);
    message->body.offer.place = place;
    set_contents(message, contents);
    return message;
}

static inline uint64_t commit_from(struct holder *holder, struct place place, const char *contents,
                                   uint64_t origin) {
    struct message *message = begin_offer(holder, place, contents);
    message->body.offer.origin = origin;
    message->descriptor = open("/dev/null", O_RDONLY);
    assert_int_equal(ask(), REPLY_OK);
    return reply.body.extent;
}

static inline uint64_t commit(struct holder *holder, uint32_t first, const char *contents) {
    return commit_from(holder, pages(first, first + (uint32_t)strlen(contents)), contents, 0);
}

static inline uint64_t attach(struct holder *holder, uint32_t first, const char *contents) {
    begin_offer(holder, pages(first, first + (uint32_t)strlen(contents)), contents);
    assert_int_equal(ask(), REPLY_DUPLICATE);
    return reply.body.extent;
}

static inline struct message *begin_find(struct holder *holder, uint32_t first,
                                         const char *contents, uint32_t anchor) {
    struct message *message = begin(holder, REQUEST_FIND);
    message->body.find = (struct find_request){pages(first, first + (uint32_t)strlen(contents)),
                                               anchor, anchor + 1, anchor};
    set_contents(message, contents);
    return message;
}

static inline enum find_outcome find_outcome(void) {
    assert_int_equal(ask(), REPLY_OK);
    return (enum find_outcome)reply.body.found.outcome;
}

static inline void release(struct holder *holder, uint64_t extent) {
    struct message *message = begin(holder, REQUEST_RELEASE);
    message->header.count = 1;
    message->items.extents[0] = extent;
    assert_int_equal(ask(), REPLY_OK);
}

static inline bool exists(uint64_t extent) {
    return table_find(&pool.extents, &extent, sizeof extent);
}

static inline struct usage_reply usage(struct holder *holder, struct gpu_id gpu) {
    begin(holder, REQUEST_USAGE)->body.gpu = gpu;
    assert_int_equal(ask(), REPLY_OK);
    return reply.body.usage;
}
