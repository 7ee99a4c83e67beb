#include "shim/cli/plan/placement.h"

#include "shim/cli/cli.h"

/* Shares that add up to the limit may exceed it by rounding. A millionth of the card is forgiven.
 */
#define TOLERANCE_DIVISOR 1000000
/* Above any card, and still a JSON integer. Sums stop here rather than wrap around. */
#define CEILING ((uint64_t)INT64_MAX)

static uint64_t add_times(uint64_t sum, uint64_t bytes, size_t times) {
    return bytes > (CEILING - sum) / times ? CEILING : sum + bytes * times;
}

static const struct stage *find_owner(const struct load *load, const struct stage *stage,
                                      size_t rank) {
    for (size_t i = 0; i < load->tenant_count; i++)
        if (load->tenants[i].rank == rank && stages_share_weights(load->tenants[i].stage, stage))
            return load->tenants[i].stage;
    return stage;
}

static void add_tenant(struct load *load, const struct card *card, const struct stage *stage,
                       size_t rank) {
    struct tenant tenant = {.stage = stage,
                            .rank = rank,
                            .weights_bytes =
                                (stage->weights_bytes + stage->rank_count - 1) / stage->rank_count,
                            .budget_bytes = amount_bytes(stage->memory, card->bytes),
                            .owner = find_owner(load, stage, rank)};
    load->tenants = cli_resize(load->tenants, load->tenant_count + 1, sizeof tenant);
    load->tenants[load->tenant_count++] = tenant;
    if (tenant.owner == stage)
        load->weights_bytes = add_times(load->weights_bytes, tenant.weights_bytes, 1);
    load->private_bytes = add_times(load->private_bytes, tenant.budget_bytes, stage->replicas);
    load->unshared_bytes = add_times(load->unshared_bytes,
                                     tenant.weights_bytes + tenant.budget_bytes, stage->replicas);
}

/* The stages that have one owner's weights. */
struct turn {
    uint64_t weights_bytes, private_bytes;
};

/* Zero unless each of them makes way by itself. */
static struct turn turn_of(const struct load *load, const struct tenant *owner) {
    struct turn turn = {owner->weights_bytes, 0};
    for (const struct tenant *next = owner; next < load->tenants + load->tenant_count; next++) {
        if (next->owner != owner->stage)
            continue;
        if (!next->stage->swaps || next->stage->swap_after >= FOREVER)
            return (struct turn){0};
        turn.private_bytes =
            add_times(turn.private_bytes, next->budget_bytes, next->stage->replicas);
    }
    return turn;
}

static uint64_t bytes_of(struct turn turn) {
    return add_times(turn.weights_bytes, turn.private_bytes, 1);
}

/* Of the models that take turns, the card has to hold only the largest. */
static void take_turns(struct load *load) {
    struct turn largest = {0};
    for (size_t i = 0; i < load->tenant_count; i++) {
        const struct tenant *next = &load->tenants[i];
        struct turn away = next->owner == next->stage ? turn_of(load, next) : (struct turn){0};
        if (bytes_of(away) > bytes_of(largest)) {
            const struct turn smaller = largest;
            largest = away;
            away = smaller;
        }
        /* A sum that has reached the ceiling is not known. */
        load->weights_bytes -= load->weights_bytes < CEILING ? away.weights_bytes : 0;
        load->private_bytes -= load->private_bytes < CEILING ? away.private_bytes : 0;
        load->swapped_bytes = add_times(load->swapped_bytes, bytes_of(away), 1);
    }
}

struct placement *placement_create(const struct plan *plan) {
    struct placement *placement = cli_allocate(sizeof *placement);
    placement->plan = plan;
    placement->fits = true;
    for (const struct stage *stage = plan->stages; stage < plan->stages + plan->stage_count;
         stage++)
        for (size_t rank = 0; rank < stage->rank_count; rank++)
            add_tenant(&placement->loads[stage->gpus[rank]], &plan->cards[stage->gpus[rank]], stage,
                       rank);
    for (size_t gpu = 0; gpu < plan->card_count; gpu++) {
        struct load *load = &placement->loads[gpu];
        uint64_t card_bytes = plan->cards[gpu].bytes;
        load->limit_bytes =
            amount_bytes((struct amount){.fraction = plan->max_fraction}, card_bytes);
        take_turns(load);
        load->total_bytes = add_times(load->weights_bytes, load->private_bytes, 1);
        uint64_t allowed = load->limit_bytes + card_bytes / TOLERANCE_DIVISOR;
        load->room_bytes = excess(allowed, load->total_bytes);
        load->fits = load->total_bytes <= allowed;
        placement->fits &= load->fits;
    }
    return placement;
}

void placement_destroy(struct placement *placement) {
    for (size_t gpu = 0; gpu < MAX_GPUS; gpu++)
        free(placement->loads[gpu].tenants);
    free(placement);
}

int64_t placement_more_replicas(const struct placement *placement, const struct stage *stage) {
    if (!stage_has_budget(stage))
        return UNKNOWN;
    uint64_t more = CEILING;
    for (size_t rank = 0; rank < stage->rank_count; rank++) {
        size_t gpu = stage->gpus[rank];
        uint64_t budget = amount_bytes(stage->memory, placement->plan->cards[gpu].bytes);
        more = MIN(more, placement->loads[gpu].room_bytes / MAX(budget, 1));
    }
    return (int64_t)more;
}

bool stage_shares_first_gpu(const struct stage *sender, const struct stage *target) {
    for (size_t rank = 0; sender->rank_count && rank < target->rank_count; rank++)
        if (target->gpus[rank] == sender->gpus[0])
            return true;
    return false;
}
