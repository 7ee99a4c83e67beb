#include "shim/keeper/holders.h"

#include <string.h>
#include <utlist.h>

void holders_add(struct pool *pool, struct holder *holder) {
    DL_APPEND(pool->holders, holder);
}

static bool is_on(const struct holding *holding, struct gpu_id gpu) {
    return memcmp(&holding->extent->place.gpu, &gpu, sizeof gpu) == 0;
}

/* Its bytes, each counted once for every client of its model that holds it. */
static uint64_t popularity(const struct holder *holder, struct gpu_id gpu) {
    uint64_t sum = 0;
    for (struct holding *each = table_first(&holder->holdings); each; each = table_next(each))
        if (is_on(each, gpu))
            sum += extent_bytes(each->extent) * models_holders(each->extent, holder->hello.model);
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

static struct holder_listing describe(const struct holder *holder, const struct holder *main_copy,
                                      struct gpu_id gpu) {
    struct holder_listing row = {
        .gpu = gpu, .client = holder->hello.client, .main_copy = main_copy->hello.client};
    for (struct holding *each = table_first(&holder->holdings); each; each = table_next(each)) {
        const uint64_t bytes = is_on(each, gpu) ? extent_bytes(each->extent) * each->references : 0;
        row.common_bytes += each->extent->references > 1 ? bytes : 0;
        row.apart_bytes += table_find(&main_copy->holdings, &each->id, sizeof each->id) ? 0 : bytes;
    }
    return row;
}

uint32_t holders_list(const struct pool *pool, uint64_t skip, struct holder_listing *rows,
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
                memcmp(&searched, &on->gpu, sizeof searched) != 0)
                main_copy = find_main_copy(pool, holder->hello.model, on->gpu);
            searched = on->gpu;
            rows[count++] = describe(holder, main_copy ? main_copy : holder, on->gpu);
        }
    return count;
}
