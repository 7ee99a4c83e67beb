#include "shim/guard/contract.h"

#include <stdlib.h>
#include <utlist.h>

#include "shim/space/tensors.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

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

enum claim contract_kept_claim(const struct kernel *kernel, uint16_t word, CUdeviceptr address) {
    const uint64_t key[] = {(uintptr_t)kernel, word, address};
    const struct kept_claim *kept = table_find(&kept_claims, key, sizeof key);
    return kept ? kept->claim : CLAIM_NONE;
}
