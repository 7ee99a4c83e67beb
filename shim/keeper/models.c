#include "shim/keeper/models.h"

#include <utlist.h>

struct model_on_gpu {
    struct table_node node;
    struct model_key {
        struct gpu_id gpu;
        struct digest model;
    } key;
    char label[LABEL_CAPACITY];
    uint64_t declaration; /* the READY request that stands, or 0 */
    struct membership *members;
};

struct membership {
    struct model_on_gpu *model;
    struct extent *extent;
    uint64_t holders;     /* clients of this model */
    uint64_t declaration; /* the last READY request that included the extent */
    struct membership *prev, *next;
    struct membership *next_of_extent;
};

static struct membership *find_membership(const struct extent *extent, struct digest model) {
    struct membership *member = extent->memberships;
    while (member && !digest_equal(member->model->key.model, model))
        member = member->next_of_extent;
    return member;
}

static struct membership *join(struct pool *pool, struct extent *extent,
                               const struct hello_request *client) {
    struct model_key key = {extent->place.gpu, client->model};
    struct membership *member = malloc(sizeof *member);
    struct model_on_gpu *entry =
        member ? table_obtain(&pool->models, &key, sizeof key, sizeof *entry) : NULL;
    if (!entry) {
        free(member);
        return NULL;
    }
    if (!entry->members)
        memcpy(entry->label, client->label, sizeof entry->label);
    *member = (struct membership){
        .model = entry, .extent = extent, .next_of_extent = extent->memberships};
    extent->memberships = member;
    DL_APPEND(entry->members, member);
    return member;
}

bool models_hold(struct pool *pool, struct extent *extent, const struct hello_request *client) {
    struct membership *member = find_membership(extent, client->model);
    if (!member)
        member = join(pool, extent, client);
    if (member)
        member->holders++;
    return member;
}

void models_let_go(struct extent *extent, struct digest model) {
    struct membership *member = find_membership(extent, model);
    if (member)
        member->holders--;
}

static void revoke_declaration(const struct pool *pool, uint64_t declaration) {
    for (struct model_on_gpu *each = table_first(&pool->models); each; each = table_next(each))
        if (each->declaration == declaration)
            each->declaration = 0;
}

void models_remove(struct pool *pool, struct extent *extent) {
    while (extent->memberships) {
        struct membership *member = extent->memberships;
        struct model_on_gpu *entry = member->model;
        if (!extent->is_superseded && entry->declaration &&
            member->declaration == entry->declaration)
            revoke_declaration(pool, entry->declaration);
        extent->memberships = member->next_of_extent;
        DL_DELETE(entry->members, member);
        free(member);
        if (!entry->members)
            table_delete(&pool->models, entry);
    }
}

void models_inherit(struct extent *extent, const struct extent *replaced) {
    for (struct membership *member = extent->memberships; member; member = member->next_of_extent) {
        const struct membership *before = find_membership(replaced, member->model->key.model);
        member->declaration = before ? before->declaration : 0;
    }
}

bool models_include(const struct extent *extent, struct digest model) {
    return find_membership(extent, model);
}

void models_declare_ready(struct pool *pool, const struct holder *holder) {
    pool->declarations++;
    for (struct holding *each = table_first(&holder->holdings); each; each = table_next(each)) {
        struct membership *member = find_membership(each->extent, holder->hello.model);
        if (member)
            member->declaration = member->model->declaration = pool->declarations;
    }
}

void models_add_usage(const struct pool *pool, const struct hello_request *client,
                      struct gpu_id gpu, struct usage_reply *usage) {
    struct model_key key = {gpu, client->model};
    const struct model_on_gpu *entry = table_find(&pool->models, &key, sizeof key);
    if (!entry)
        return;
    usage->model_ready = entry->declaration != 0;
    for (const struct membership *member = entry->members; member; member = member->next) {
        const struct extent *extent = member->extent;
        const bool would_take = !extent->references && !(extent->sealed && client->seals_at_once);
        usage->model_is_idle |= would_take && member->declaration == entry->declaration;
        usage->own_model_bytes += member->holders ? extent->bytes : 0;
    }
}

static void describe(const struct model_on_gpu *entry, int64_t now, struct model_listing *row) {
    *row = (struct model_listing){.gpu = entry->key.gpu,
                                  .model = entry->key.model,
                                  .ready = entry->declaration != 0,
                                  .linger_left = FOREVER};
    memcpy(row->label, entry->label, sizeof row->label);
    for (const struct membership *member = entry->members; member; member = member->next) {
        uint64_t bytes = member->extent->bytes, references = member->extent->references;
        row->bytes += bytes;
        row->idle_bytes += references ? 0 : bytes;
        if (!references && member->extent->expiry < FOREVER)
            row->linger_left = MIN(row->linger_left, MAX(member->extent->expiry - now, 0));
        row->saved_bytes += excess(references, 1) * bytes;
    }
}

uint32_t models_list(const struct pool *pool, uint64_t skip, struct model_listing *rows,
                     uint32_t capacity) {
    uint32_t count = 0;
    const struct model_on_gpu *entry = table_first(&pool->models);
    for (uint64_t seen = 0; entry && count < capacity; entry = table_next(entry), seen++)
        if (seen >= skip)
            describe(entry, pool->now, &rows[count++]);
    return count;
}

/* Its bytes, each counted once for every client of its model that holds it. */
static uint64_t popularity(const struct holder *holder, struct gpu_id gpu) {
    uint64_t sum = 0;
    for (struct holding *each = table_first(&holder->holdings); each; each = table_next(each)) {
        const struct membership *member = find_membership(each->extent, holder->hello.model);
        if (member && gpu_id_equal(each->extent->place.gpu, gpu))
            sum += each->extent->bytes * member->holders;
    }
    return sum;
}

/* The client of that model whose copy is the most widely held. Among equals, the oldest. */
static const struct holder *find_main_copy(const struct pool *pool, struct digest model,
                                           struct gpu_id gpu) {
    const struct holder *best = NULL;
    uint64_t most = 0;
    for (const struct holder *each = pool->holders; each; each = each->next) {
        const uint64_t sum = digest_equal(each->hello.model, model) ? popularity(each, gpu) : 0;
        if (sum > most) {
            best = each;
            most = sum;
        }
    }
    return best;
}

static struct holder_listing describe_holder(const struct holder *holder,
                                             const struct holder *main_copy, struct gpu_id gpu) {
    struct holder_listing row = {
        .gpu = gpu, .client = holder->hello.client, .main_copy = main_copy->hello.client};
    for (struct holding *each = table_first(&holder->holdings); each; each = table_next(each)) {
        if (!gpu_id_equal(each->extent->place.gpu, gpu))
            continue;
        const uint64_t bytes = each->extent->bytes * each->references;
        row.common_bytes += each->extent->references > 1 ? bytes : 0;
        row.apart_bytes += table_find(&main_copy->holdings, &each->id, sizeof each->id) ? 0 : bytes;
    }
    return row;
}

uint32_t models_list_holders(const struct pool *pool, uint64_t skip, struct holder_listing *rows,
                             uint32_t capacity) {
    uint32_t count = 0;
    uint64_t seen = 0;
    /* Replicas mostly follow each other, and then one search serves them all. */
    const struct holder *main_copy = NULL;
    struct gpu_id searched = {0};
    for (const struct holder *holder = pool->holders; holder; holder = holder->next)
        for (const struct gpu_bytes *on = table_first(&holder->bytes_by_gpu);
             on && count < capacity; on = table_next(on)) {
            if (!on->bytes || seen++ < skip)
                continue;
            if (!main_copy || !digest_equal(main_copy->hello.model, holder->hello.model) ||
                !gpu_id_equal(searched, on->gpu))
                main_copy = find_main_copy(pool, holder->hello.model, on->gpu);
            searched = on->gpu;
            rows[count++] = describe_holder(holder, main_copy ? main_copy : holder, on->gpu);
        }
    return count;
}
