/* Names go to printf() as they are: the parser lets no control character through. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "shim/base/log.h"
#include "shim/cli/plan/prefix.h"
#include "shim/cli/plan/show.h"

#define BAR_WIDTH 50

/* Each character shows what its middle falls on. */
static void print_bar(const struct load *load, uint64_t card_bytes) {
    fputs("  [", stdout);
    for (int cell = 0; cell < BAR_WIDTH; cell++) {
        uint64_t middle = (uint64_t)((cell + 0.5) / BAR_WIDTH * (double)card_bytes);
        if (middle >= load->limit_bytes)
            putchar(middle < load->total_bytes && !load->fits ? '!' : ' ');
        else
            putchar(middle < load->weights_bytes ? '#' : middle < load->total_bytes ? '=' : '.');
    }
    printf("] %.0f%%\n", 100 * (double)load->total_bytes / (double)card_bytes);
}

static void print_tenant(const struct placement *placement, const struct tenant *tenant) {
    const struct stage *stage = tenant->stage;
    printf("  %s", stage->name);
    if (stage->rank_count > 1)
        printf(" (rank %zu of %zu)", tenant->rank, stage->rank_count);
    if (!stage->has_weights)
        fputs(": weights not given", stdout);
    else if (tenant->owner != stage)
        printf(": the weights of %s", tenant->owner->name);
    else
        printf(": weights %s", text_gib(tenant->weights_bytes).text);
    if (stage_has_budget(stage))
        printf(", %zu x %s private; more replicas that fit: %" PRId64 "\n", stage->replicas,
               text_gib(tenant->budget_bytes).text, placement_more_replicas(placement, stage));
    else
        printf(", %zu x no budget\n", stage->replicas);
}

static void print_unbudgeted(const struct load *load) {
    size_t count = 0;
    for (size_t i = 0; i < load->tenant_count; i++)
        if (!stage_has_budget(load->tenants[i].stage))
            printf("%s%s", count++ ? ", " : "  no budget, so the total is too low: ",
                   load->tenants[i].stage->name);
    if (count)
        putchar('\n');
}

static void print_streams(const struct plan *plan, const struct stage *sender) {
    for (size_t i = 0; i < sender->target_count; i++) {
        const struct stage *target = &plan->stages[sender->targets[i]];
        printf("  %s streams to %s: %s\n", sender->name, target->name,
               stage_shares_first_gpu(sender, target) ? "same GPU" : "not on this GPU");
    }
}

static void print_gpu(const struct placement *placement, size_t gpu) {
    const struct load *load = &placement->loads[gpu];
    const struct card *card = &placement->plan->cards[gpu];
    printf("GPU %zu: %s, limit %s%s\n", gpu, text_gib(card->bytes).text,
           text_gib(load->limit_bytes).text, load->fits ? "" : ", DOES NOT FIT");
    print_bar(load, card->bytes);
    printf("  total %s with sharing (# weights %s, = private %s), %s without\n",
           text_gib(load->total_bytes).text, text_gib(load->weights_bytes).text,
           text_gib(load->private_bytes).text, text_gib(load->unshared_bytes).text);
    if (load->swapped_bytes)
        printf("  beside that, %s is swapped out while the largest model that swaps has its turn\n",
               text_gib(load->swapped_bytes).text);
    for (size_t i = 0; i < load->tenant_count; i++)
        print_tenant(placement, &load->tenants[i]);
    print_unbudgeted(load);
    for (size_t i = 0; i < load->tenant_count; i++)
        if (load->tenants[i].rank == 0)
            print_streams(placement->plan, load->tenants[i].stage);
    putchar('\n');
}

static void print_prefix(const struct plan *plan, const struct stage *stage) {
    json_t *words = prefix_words(plan, stage);
    char *prefix = prefix_quote(words);
    printf("Start %s (%zu replica%s%s) with:\n  %s\n", stage->name, stage->replicas,
           stage->replicas == 1 ? "" : "s", stage->rank_count ? "" : ", no GPU", prefix);
    free(prefix);
    json_decref(words);
}

void placement_print(const struct placement *placement) {
    const struct plan *plan = placement->plan;
    for (size_t gpu = 0; gpu < plan->card_count; gpu++)
        print_gpu(placement, gpu);
    for (size_t i = 0; i < plan->stage_count; i++)
        print_prefix(plan, &plan->stages[i]);
}
