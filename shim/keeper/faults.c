#include "shim/keeper/faults.h"

#include <string.h>

#include "shim/base/clock.h"
#include "shim/rules/thresholds.h"

struct mark {
    struct table_node node;
    struct fault_listing row; /* starts with the key */
    int64_t expiry;
};

bool faults_note(struct pool *pool, const struct hello_request *client, enum fault_level level) {
    struct mark *mark =
        table_obtain(&pool->faults, &client->model, sizeof client->model, sizeof *mark);
    if (!mark)
        return false;
    mark->row.level = MAX(mark->row.level, level);
    mark->expiry = pool->now + FAULT_MARK_LIFE;
    memcpy(mark->row.label, client->label, sizeof mark->row.label);
    if (level == FAULT_NONE)
        table_delete(&pool->faults, mark);
    return true;
}

enum fault_level faults_level(const struct pool *pool, struct digest model) {
    const struct mark *mark = table_find(&pool->faults, &model, sizeof model);
    return mark ? (enum fault_level)mark->row.level : FAULT_NONE;
}

void faults_expire(struct pool *pool) {
    for (struct mark *mark = table_first(&pool->faults), *next = NULL; mark; mark = next) {
        next = table_next(mark);
        if (mark->expiry <= pool->now)
            table_delete(&pool->faults, mark);
    }
}

uint32_t faults_list(const struct pool *pool, uint64_t skip, struct fault_listing *rows,
                     uint32_t capacity) {
    uint32_t count = 0;
    const struct mark *mark = table_first(&pool->faults);
    for (uint64_t seen = 0; mark && count < capacity; mark = table_next(mark), seen++)
        if (seen >= skip) {
            rows[count] = mark->row;
            rows[count++].time_left = mark->expiry - pool->now;
        }
    return count;
}
