#include "shim/keeper/swapping.h"

/* In the pool's table, where `users` counts clients. In a client's, only the key is used. */
struct backup {
    struct table_node node;
    struct digest contents;
    int descriptor;
    uint64_t users, bytes;
};

static uint8_t idle_users(const struct pool *pool, uint64_t id, int64_t by) {
    const struct extent *extent = table_find(&pool->extents, &id, sizeof id);
    uint64_t idle = 0;
    for (const struct holder *next = pool->holders; next && extent; next = next->next)
        idle += next->swaps && next->ready_at <= by ? pool_references(next, id) : 0;
    return extent && idle == extent->references ? (uint8_t)MIN(idle, UINT8_MAX) : 0;
}

static void answer_idle_users(struct pool *pool, const struct request *request,
                              struct message *reply) {
    const struct message *message = &request->message;
    struct holder *holder = request->holder;
    holder->swaps = true;
    holder->ready_at = message->body.idle_users.ready_at;
    reply->header.count = message->header.count;
    for (uint32_t i = 0; i < message->header.count; i++)
        reply->items.marks[i] =
            idle_users(pool, message->items.extents[i], message->body.idle_users.by);
}

static enum reply_status answer_backup(struct pool *pool, struct request *request,
                                       struct message *reply) {
    struct message *message = &request->message;
    const struct digest *key = &message->body.backup.contents;
    struct table *own = &request->holder->backups;
    const bool known = table_find(&pool->backups, key, sizeof *key);
    if (!known && message->descriptor < 0)
        return REPLY_ABSENT;
    struct backup *backup = table_obtain(&pool->backups, key, sizeof *key, sizeof *backup);
    struct backup *use = backup ? table_obtain(own, key, sizeof *key, sizeof *use) : NULL;
    if (!use) {
        if (backup && !known)
            table_delete(&pool->backups, backup);
        return REPLY_EXHAUSTED;
    }
    backup->users += use->users++ == 0;
    reply->body.contents = *key;
    if (known) {
        reply->descriptor = backup->descriptor;
        return REPLY_DUPLICATE;
    }
    backup->descriptor = message->descriptor;
    message->descriptor = -1;
    backup->bytes = message->body.backup.bytes;
    pool->backup_bytes += backup->bytes;
    return REPLY_OK;
}

static void end_use(struct pool *pool, struct holder *holder, struct backup *use) {
    struct backup *backup = table_find(&pool->backups, &use->contents, sizeof use->contents);
    table_delete(&holder->backups, use);
    if (--backup->users == 0) {
        pool->backup_bytes -= backup->bytes;
        closing_add(&pool->closing, backup->descriptor);
        table_delete(&pool->backups, backup);
    }
}

void swapping_drop(struct pool *pool, struct holder *holder, struct digest contents) {
    struct backup *use = table_find(&holder->backups, &contents, sizeof contents);
    if (use && --use->users == 0)
        end_use(pool, holder, use);
}

enum reply_status swapping_answer(struct pool *pool, struct request *request,
                                  struct message *reply) {
    const struct message *message = &request->message;
    if (request->from_command)
        return REPLY_MALFORMED;
    if (message->header.kind == REQUEST_BACKUP)
        return answer_backup(pool, request, reply);
    if (message->header.kind == REQUEST_IDLE_USERS) {
        answer_idle_users(pool, request, reply);
        return REPLY_OK;
    }
    for (uint32_t i = 0; i < message->header.count; i++)
        swapping_drop(pool, request->holder, message->items.digests[i]);
    return REPLY_OK;
}

void swapping_forget(struct pool *pool, struct holder *holder) {
    for (struct backup *use; (use = table_first(&holder->backups));)
        end_use(pool, holder, use);
}
