#include "shim/keeper/models.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

struct model_on_gpu {
    struct table_node node;
    struct model_key {
        struct gpu_id gpu;
        struct digest model;
    } key;
    char label[LABEL_CAPACITY];
    uint64_t held_bytes;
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

static struct model_on_gpu *find_model(const struct models *models, struct gpu_id gpu,
                                       struct digest model) {
    struct model_key key = {gpu, model};
    return table_find(&models->on_gpus, &key, sizeof key);
}

static struct membership *find_membership(const struct extent *extent, struct digest model) {
    struct membership *member = extent->memberships;
    while (member && !digest_equal(member->model->key.model, model))
        member = member->next_of_extent;
    return member;
}

static struct membership *join(struct models *models, struct extent *extent, struct digest model,
                               const char label[LABEL_CAPACITY]) {
    struct model_key key = {extent->place.gpu, model};
    struct membership *member = malloc(sizeof *member);
    struct model_on_gpu *entry =
        member ? table_obtain(&models->on_gpus, &key, sizeof key, sizeof *entry) : NULL;
    if (!entry) {
        free(member);
        return NULL;
    }
    if (!entry->members)
        memcpy(entry->label, label, sizeof entry->label);
    *member = (struct membership){
        .model = entry, .extent = extent, .next_of_extent = extent->memberships};
    extent->memberships = member;
    DL_APPEND(entry->members, member);
    return member;
}

bool models_hold(struct models *models, struct extent *extent, struct digest model,
                 const char label[LABEL_CAPACITY]) {
    struct membership *member = find_membership(extent, model);
    if (!member)
        member = join(models, extent, model, label);
    if (member && member->holders++ == 0)
        member->model->held_bytes += extent_bytes(extent);
    return member;
}

void models_let_go(struct extent *extent, struct digest model) {
    struct membership *member = find_membership(extent, model);
    if (member && --member->holders == 0)
        member->model->held_bytes -= extent_bytes(extent);
}

static void revoke_declaration(const struct models *models, uint64_t declaration) {
    for (struct model_on_gpu *each = table_first(&models->on_gpus); each; each = table_next(each))
        if (each->declaration == declaration)
            each->declaration = 0;
}

void models_remove(struct models *models, struct extent *extent, bool ends_readiness) {
    while (extent->memberships) {
        struct membership *member = extent->memberships;
        struct model_on_gpu *entry = member->model;
        if (ends_readiness && entry->declaration && member->declaration == entry->declaration)
            revoke_declaration(models, entry->declaration);
        extent->memberships = member->next_of_extent;
        DL_DELETE(entry->members, member);
        free(member);
        if (!entry->members)
            table_delete(&models->on_gpus, entry);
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

uint64_t models_holders(const struct extent *extent, struct digest model) {
    const struct membership *member = find_membership(extent, model);
    return member ? member->holders : 0;
}

void models_begin_ready(struct models *models) {
    models->declarations++;
}

void models_add_ready(const struct models *models, struct extent *extent, struct digest model) {
    struct membership *member = find_membership(extent, model);
    if (member)
        member->declaration = member->model->declaration = models->declarations;
}

bool models_is_ready(const struct models *models, struct gpu_id gpu, struct digest model) {
    const struct model_on_gpu *entry = find_model(models, gpu, model);
    return entry && entry->declaration;
}

bool models_is_idle(const struct models *models, struct gpu_id gpu, struct digest model,
                    bool sealed_too) {
    const struct model_on_gpu *entry = find_model(models, gpu, model);
    for (const struct membership *next = entry ? entry->members : NULL; next; next = next->next)
        if (!next->extent->references && (sealed_too || !next->extent->sealed) &&
            next->declaration == entry->declaration)
            return true;
    return false;
}

uint64_t models_held_bytes(const struct models *models, struct gpu_id gpu, struct digest model) {
    const struct model_on_gpu *entry = find_model(models, gpu, model);
    return entry ? entry->held_bytes : 0;
}

static void describe(const struct model_on_gpu *entry, int64_t now, struct model_listing *row) {
    *row = (struct model_listing){.gpu = entry->key.gpu,
                                  .model = entry->key.model,
                                  .ready = entry->declaration != 0,
                                  .linger_left = FOREVER};
    memcpy(row->label, entry->label, sizeof row->label);
    for (const struct membership *member = entry->members; member; member = member->next) {
        uint64_t bytes = extent_bytes(member->extent), references = member->extent->references;
        row->bytes += bytes;
        row->idle_bytes += references ? 0 : bytes;
        if (!references && member->extent->expiry < FOREVER)
            row->linger_left = MIN(row->linger_left, MAX(member->extent->expiry - now, 0));
        row->saved_bytes += excess(references, 1) * bytes;
    }
}

uint32_t models_list(const struct models *models, int64_t now, uint64_t skip,
                     struct model_listing *rows, uint32_t capacity) {
    uint32_t count = 0;
    const struct model_on_gpu *entry = table_first(&models->on_gpus);
    for (uint64_t seen = 0; entry && count < capacity; entry = table_next(entry), seen++)
        if (seen >= skip)
            describe(entry, now, &rows[count++]);
    return count;
}
