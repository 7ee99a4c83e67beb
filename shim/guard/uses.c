#include "shim/guard/uses.h"

#include <utlist.h>

#include "shim/sync/lock.h"

struct kept_claim {
    struct table_node node;
    uint64_t key[3];
    enum claim claim;
    size_t holds;
};

struct hold {
    struct kept_claim *kept;
    struct hold *next;
};

THREAD_LOCAL const struct contract *contract_in_force;

/* A struct range for each cuBLAS handle, which one thread uses at a time. */
static struct handle_map workspaces;
static struct table kept_claims;
/* A list of holds for each graph, and one for all the captures that are open. */
static struct handle_map holds;

void contract_set_workspace(const void *handle, struct range workspace) {
    struct range *known = handle_map_get(&workspaces, handle);
    if (!known && memory_active && handle) {
        CALL_SCOPE;
        LOCK_SCOPE;
        known = handle_map_get(&workspaces, handle);
        if (!known && (known = malloc(sizeof *known)) &&
            !handle_map_set(&workspaces, handle, known)) {
            free(known);
            known = NULL;
        }
    }
    if (known)
        *known = workspace;
}

struct contract contract_of_blas(const void *handle, const void *a, const void *b,
                                 const void *output) {
    const struct range *workspace = handle_map_get(&workspaces, handle);
    return (struct contract){.inputs = {(uintptr_t)a, (uintptr_t)b},
                             .output = (uintptr_t)output,
                             .workspace = workspace ? *workspace : (struct range){0},
                             .complete = true};
}

/* With `bounded`, an operand whose end is not known covers nothing. */
static bool covers(CUdeviceptr operand, CUdeviceptr address, bool bounded) {
    const struct allocation *allocation = allocation_at(operand);
    if (!allocation || allocation != allocation_at(address))
        return false;
    const struct reach reach = reach_of(allocation, operand, false);
    return reach.first <= address && address < reach.end && (reach.bounded || !bounded);
}

enum claim contract_claim(const struct contract *contract, CUdeviceptr address) {
    if (address == contract->output)
        return CLAIM_WRITES;
    for (size_t i = 0; i < LENGTH(contract->inputs); i++)
        if (address == contract->inputs[i])
            return CLAIM_READS;
    if (address - contract->workspace.address < contract->workspace.size ||
        covers(contract->output, address, false))
        return CLAIM_WRITES;
    for (size_t i = 0; i < LENGTH(contract->inputs); i++)
        if (contract->complete || covers(contract->inputs[i], address, true))
            return CLAIM_READS;
    return CLAIM_NO_OPERAND;
}

/* A hold that cannot be listed is never let go, since losing a claim could lose a write. */
static void hold(const void *holder, struct kept_claim *kept) {
    struct hold *first = malloc(sizeof *first);
    kept->holds++;
    if (first)
        *first = (struct hold){kept, handle_map_get(&holds, holder)};
    if (first && !handle_map_set(&holds, holder, first))
        free(first);
}

bool contract_keep_claim(const struct kernel *kernel, uint16_t word, CUdeviceptr address) {
    const uint64_t key[] = {(uintptr_t)kernel, word, address};
    struct kept_claim *kept = table_obtain(&kept_claims, key, sizeof key, sizeof *kept);
    if (!kept)
        return false;
    kept->claim = MAX(kept->claim, contract_claim(contract_in_force, address));
    hold(OPEN_CAPTURES, kept);
    return true;
}

void contract_share_claims(const void *holder, CUgraph graph) {
    for (const struct hold *next = handle_map_get(&holds, holder); next; next = next->next)
        hold(graph, next->kept);
}

void contract_drop_claims(const void *holder) {
    struct hold *first = handle_map_get(&holds, holder), *held = NULL, *next = NULL;
    handle_map_set(&holds, holder, NULL);
    LL_FOREACH_SAFE (first, held, next) {
        if (--held->kept->holds == 0)
            table_delete(&kept_claims, held->kept);
        free(held);
    }
}

static enum claim claim_on(const struct use *use) {
    if (!use->node)
        return contract_in_force ? contract_claim(contract_in_force, use->span.address)
                                 : CLAIM_NONE;
    const uint64_t key[] = {(uintptr_t)use->kernel, use->word, use->span.address};
    const struct kept_claim *kept = table_find(&kept_claims, key, sizeof key);
    return kept ? kept->claim : CLAIM_NONE;
}

struct collection {
    struct uses *uses;
    struct kernel *kernel;
    const void *node;
    size_t first;
    const char *first_parameter;
};

static void append(struct uses *uses, struct use use) {
    if (array_make_room(&uses->items, uses->count, &uses->capacity, sizeof use))
        uses->items[uses->count++] = use;
    else
        uses->starved = true;
}

/* A kernel may hold one operand in several maps, for tiles of several shapes. */
static bool is_tensor_map(const struct use *use) {
    const struct parameter *parameter = use->kernel->parameters;
    const struct parameter *last = parameter + use->kernel->parameter_count - 1;
    while (parameter < last && parameter[1].first_word <= use->word)
        parameter++;
    return use->word + MAP_WORDS <= (size_t)parameter->first_word + parameter->word_count &&
           tensor_map_has(use->span.address);
}

static bool collect(void *argument, uint16_t word, CUdeviceptr address) {
    const struct collection *collection = argument;
    struct uses *uses = collection->uses;
    const struct tensor_lists *lists = collection->kernel->lists;
    if (lists && collection->first_parameter &&
        tensor_lists_leave_unused(lists, collection->first_parameter, word))
        return true;
    struct use use = {collection->kernel, word, .span.address = address, .node = collection->node};
    use.claim = claim_on(&use);
    for (size_t i = collection->first; i < uses->count; i++)
        if (uses->items[i].span.address == address && !is_tensor_map(&use) &&
            !is_tensor_map(&uses->items[i]))
            use.twice = uses->items[i].twice = true;
    append(uses, use);
    return true;
}

void uses_add(struct uses *uses, const struct node_work *work, const void *node) {
    uses->opaque |= work->opaque;
    for (size_t i = 0; i < work->spans.count; i++) {
        struct span span = work->spans.at(work->spans.source, i);
        if (arena_contains(span.address))
            append(uses, (struct use){.span = span, .node = node});
    }
    if (!work->function)
        return;
    struct collection collection = {uses, kernel_of(work->function), node, uses->count, NULL};
    uses->starved |= !collection.kernel;
    if (!collection.kernel)
        return;
    uses->opaque |= collection.kernel->opaque;
    if (collection.kernel->lists && work->parameters)
        collection.first_parameter = work->parameters[0];
    kernel_scan(collection.kernel, work->parameters, work->extra, collect, &collection);
}

void uses_remove(struct uses *uses, const void *node) {
    const size_t before = uses->count;
    uses->count = 0;
    for (size_t i = 0; i < before; i++)
        if (uses->items[i].node != node)
            uses->items[uses->count++] = uses->items[i];
}

void uses_finish(struct uses *uses) {
    free(uses->items);
    *uses = (struct uses){0};
}
