#include "shim/guard/guard.h"

#include "shim/client/client.h"
#include "shim/guard/trial.h"
#include "shim/load/access.h"
#include "shim/load/partial_page.h"
#include "shim/space/backing.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"

static CUresult realise_everything(struct terms terms) {
    CUresult result = CUDA_SUCCESS;
    for (struct allocation *next = arena.allocations; next && process.absent_pages && !result;
         next = next->next)
        if (next->life == ALLOCATION_LIVE)
            result = backing_realise_all(next, terms);
    return result;
}

/* Has no allocation if the word is stale. That of an IPC open must not be backed by us. */
static struct target target_of(const struct use *use) {
    const CUdeviceptr address = use->span.address;
    struct allocation *allocation = use->kernel ? allocation_at(address) : NULL;
    if (!allocation || allocation->life == ALLOCATION_BUSY)
        return (struct target){0};
    const struct reach reach = reach_of(allocation, address, use->node != NULL);
    if (reach.first >= reach.end)
        return (struct target){0};
    return (struct target){use->kernel, use->word, allocation,  allocation->serial,
                           address,     reach,     TREAT_IGNORE};
}

static CUresult prepare_memory(const struct use *use, struct terms terms) {
    if (!use->kernel)
        return access_prepare(use->span, terms);
    struct allocation *allocation = target_of(use).allocation;
    if (!allocation || !allocation->absent_pages)
        return CUDA_SUCCESS;
    return partial_pages_realise_all(allocation, terms);
}

static CUresult prepare_all_memory(const struct uses *uses, struct terms terms) {
    CUresult result = partial_pages_flush(terms);
    /* Without room for all of it, what the launch points to is what matters. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY && terms.last && !uses->opaque) {
        result = CUDA_SUCCESS;
        process.has_pages_to_flush = false;
    }
    if (result == CUDA_SUCCESS && uses->opaque)
        result = realise_everything(terms);
    if (result == CUDA_SUCCESS)
        result = tensors_protect_new(terms);
    for (size_t i = 0; i < uses->count && result == CUDA_SUCCESS; i++)
        result = prepare_memory(&uses->items[i], terms);
    return result;
}

static bool reaches_weights(const struct target *target) {
    return target->address < target->allocation->weights_end && reach_holds_weights(target->reach);
}

/* A trial holds back other threads across the launch. One that blocks could wait for theirs. */
static bool can_be_tried(const struct use *use) {
    return !use->may_not_run && !launches_block;
}

static enum treatment weigh(const struct use *use, const struct target *target) {
    const struct page *first = page_at(target->allocation, target->reach.first);
    return verdict_treatment((struct pointer_facts){
        .evidence = target_slot(target)->evidence,
        .claim = use->claim,
        .twice = use->twice && !use->kernel->outputs_known,
        .cannot_be_tried = !can_be_tried(use),
        .aims_at_weights = target->reach.bounded || page_holds_weights(first),
        .shows_writes = target_shows_writes(target, use->claim)});
}

/* After a fault, the next start takes nothing on trust that it can try at no risk. */
static bool is_tried_again(const struct use *use, const struct target *target) {
    const struct slot *slot = target_slot(target);
    const size_t bytes = detach_bytes(target_pages(target));
    return !slot->tried && use->claim != CLAIM_READS && slot->evidence != EVIDENCE_FAMILY_UNUSED &&
           can_be_tried(use) && target_shows_writes(target, use->claim) &&
           bytes <= detach_headroom(target->allocation->device) &&
           device_has_room(target->allocation->device, bytes);
}

/* `asked` is the kernel that the pool was last asked about for this launch. */
static enum treatment decide(const struct use *use, const struct target *target,
                             const struct kernel **asked) {
    struct kernel *kernel = use->kernel;
    const struct slot *slot = target_slot(target);
    if (!reaches_weights(target))
        return TREAT_IGNORE;
    enum treatment treatment = weigh(use, target);
    const bool first_trust = treatment == TREAT_TRUST && slot->reliance == RELIED_NEVER;
    if (*asked != kernel && (!kernel->consulted || first_trust ||
                             (treatment == TREAT_TRY && detach_is_due(target_pages(target))))) {
        slots_consult_pool(kernel);
        *asked = kernel;
        treatment = weigh(use, target);
    }
    if (treatment == TREAT_TRUST && client_fault_level() != FAULT_NONE &&
        slot->reliance == RELIED_NEVER && is_tried_again(use, target))
        return TREAT_TRY;
    if (treatment == TREAT_TRUST)
        slot_rely(kernel, use->word,
                  evidence_says_reads(slot->evidence) ? RELIED_ALWAYS : RELIED_IN_CUBLAS);
    else if (evidence_says_writes(slot->evidence))
        slot_trace(kernel, use->word);
    return treatment;
}

/* For the sake of weights that kernels make, which are found only where bounds are known. */
static bool is_worth_examining(const struct use *use, const struct target *target) {
    return target->reach.bounded && !target->allocation->is_slab && use->claim == CLAIM_NONE &&
           !use->twice && !use->may_not_run;
}

static int by_reach(const void *left, const void *right) {
    const CUdeviceptr a = ((const struct target *)left)->reach.first;
    const CUdeviceptr b = ((const struct target *)right)->reach.first;
    return (a > b) - (a < b);
}

/* Lists the pointers that are not trusted. Those that reach no weights can still explain a change.
 * Returns the most severe treatment. */
static enum treatment list_targets(const struct uses *uses, struct targets *targets) {
    enum treatment worst = TREAT_IGNORE;
    const struct kernel *asked = NULL;
    targets->count = 0;
    for (const struct use *use = uses->items; use < uses->items + uses->count; use++) {
        struct target target = target_of(use);
        const bool is_first = use->kernel && slot_begins_first_use(use->kernel, use->word);
        if (!target.allocation || (target.treatment = decide(use, &target, &asked)) == TREAT_TRUST)
            continue;
        if (is_first && target.treatment == TREAT_IGNORE && is_worth_examining(use, &target))
            target.treatment = TREAT_EXAMINE;
        worst = MAX(worst, target.treatment);
        targets->items[targets->count++] = target;
    }
    qsort(targets->items, targets->count, sizeof *targets->items, by_reach);
    return worst;
}

static CUresult detach_writers(struct targets targets, struct terms terms) {
    struct device *device = targets_device_to_detach_on(targets, false);
    if (!device)
        return CUDA_SUCCESS;
    const CUresult result = trial_take_turn(device, terms);
    if (result != CUDA_SUCCESS)
        return result;
    return capture_open_on_this_thread() ? RESULT_BUSY : targets_detach_writers(targets, terms);
}

static CUresult prepare_writers(struct targets targets, struct terms terms) {
    const CUresult result = detach_writers(targets, terms);
    if (launch_tries_again(result, terms, true))
        return result;
    struct target *end = targets.items + targets.count;
    for (struct target *next = targets.items; next < end; next++)
        if (next->treatment == TREAT_WRITE)
            target_keep_private(next);
        else if (next->treatment == TREAT_DOUBT)
            target_doubt(next, next->reach.bounded);
    /* What they write to is no longer weights, so there is less to try. */
    for (struct target *next = targets.items; next < end; next++)
        if (next->treatment == TREAT_TRY && !reaches_weights(next))
            next->treatment = TREAT_IGNORE;
    return CUDA_SUCCESS;
}

/* The trial or the observation takes over the targets, if `outcome` has one. */
static CUresult try_unknown(struct targets targets, CUstream stream, struct enforcement *outcome,
                            struct terms terms) {
    struct device *device = targets_device_to_detach_on(targets, true);
    if (!device && observation_is_possible(targets)) {
        outcome->observation = observation_plan(targets, stream);
        return CUDA_SUCCESS;
    }
    bool any = false;
    for (struct target *next = targets.items; next < targets.items + targets.count; next++) {
        if (next->treatment == TREAT_EXAMINE)
            next->treatment = TREAT_IGNORE;
        any |= next->treatment == TREAT_TRY;
    }
    if (!any)
        return CUDA_SUCCESS;
    CUresult result = device ? trial_take_turn(device, terms) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    result = trial_is_pending(NULL) || capture_open_on_this_thread() ? RESULT_BUSY
                                                                     : trial_begin(targets, terms);
    outcome->in_trial = result == CUDA_SUCCESS;
    /* Memory that is writable needs no trial. And most kernels only read, and succeed anyway. */
    if (!device)
        return CUDA_SUCCESS;
    /* A launch behind work of its own stream would have waited for that in any case. */
    const bool is_behind =
        result == RESULT_BUSY && driver.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
    return launch_tries_again(result, terms, is_behind) ? result : CUDA_SUCCESS;
}

static CUresult guard_pointers(const struct uses *uses, CUstream stream,
                               struct enforcement *outcome, struct terms terms) {
    struct targets targets = {.items = malloc(uses->count * sizeof *targets.items)};
    if (!targets.items)
        return CUDA_ERROR_OUT_OF_MEMORY;
    observations_judge();
    enum treatment worst = list_targets(uses, &targets);
    if (worst > TREAT_EXAMINE && trial_is_pending(NULL)) {
        trial_make_way(targets);
        worst = list_targets(uses, &targets);
    }
    const uint64_t detaches = process.detaches;

    CUresult result = prepare_writers(targets, terms);
    if (result == CUDA_SUCCESS && worst != TREAT_IGNORE)
        result = try_unknown(targets, stream, outcome, terms);
    if (process.detaches != detaches) {
        process.trials++;
        activity_trial(&process.activity, clock_now());
    }
    outcome->for_good = worst == TREAT_IGNORE;
    if (!outcome->in_trial && !outcome->observation)
        free(targets.items);
    if (!outcome->in_trial)
        trial_end_turn();
    return result;
}

CUresult enforce_uses(const struct uses *uses, CUstream stream, struct enforcement *outcome,
                      struct terms terms) {
    *outcome = (struct enforcement){.for_good = true};
    CUresult result = uses->starved ? CUDA_ERROR_OUT_OF_MEMORY : prepare_all_memory(uses, terms);
    if (result == CUDA_SUCCESS && uses->count)
        result = guard_pointers(uses, stream, outcome, terms);
    uses_note_launch();
    return result;
}
