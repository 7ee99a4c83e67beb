#include "shim/guard/trial.h"

#include <stdlib.h>

#include "shim/guard/sample.h"
#include "shim/guard/slot.h"
#include "shim/space/extent.h"
#include "shim/space/readback.h"
#include "shim/sync/drain.h"
#include "shim/sync/process.h"
#include "shim/sync/trouble.h"

/* Without targets there is none. */
static struct trial {
    struct targets targets;
    struct witness *witnesses; /* one for each target */
    struct samples samples;
    struct extent *loans; /* the shared extents that copies stand in for */
    bool spoilt;
} trial;

static struct device *turn;
static bool has_news; /* for the pool */

CUresult trial_take_turn(struct device *device, struct terms terms) {
    /* A holder that has outlasted one call may be stopped, and is not waited for again. */
    static bool gave_up;
    if (turn)
        return CUDA_SUCCESS;
    if (election_take_trial_turn(&device->election)) {
        turn = device;
        gave_up = false;
        return CUDA_SUCCESS;
    }
    gave_up |= clock_now() >= terms.deadline;
    return terms.last || gave_up ? CUDA_SUCCESS : RESULT_BUSY;
}

void trial_end_turn(void) {
    if (turn && !trial.loans && !detach_has_spares()) {
        election_end_trial_turn(&turn->election);
        turn = NULL;
    }
}

void trial_end_tries(void) {
    detach_drop_spares();
    trial_end_turn();
}

static bool is_live(const struct target *target) {
    return target->allocation->serial == target->serial &&
           target->allocation->life == ALLOCATION_LIVE;
}

static void learn(const struct target *target, enum verdict verdict, bool alone) {
    enum evidence evidence = EVIDENCE_TRIAL_READS;
    if (verdict == VERDICT_NONE) {
        if (is_live(target))
            target_doubt(target, false);
        return;
    }
    if (verdict != VERDICT_READS) {
        evidence = verdict == VERDICT_WROTE && alone ? EVIDENCE_TRIAL_WRITES : EVIDENCE_SUSPECTED;
        if (is_live(target))
            target_keep_private(target);
    }
    slot_learn(target->kernel, target->word, evidence);
    slot_trace(target->kernel, target->word);
}

/* The worst first, since a graph can have one slot many times. */
static void learn_all(bool alone) {
    for (size_t i = 0; i < trial.targets.count && trial.spoilt; i++)
        trial.witnesses[i].verdict = VERDICT_NONE;
    for (int verdict = VERDICT_WROTE; verdict >= VERDICT_READS; verdict--)
        for (size_t i = 0; i < trial.targets.count; i++)
            if (trial.targets.items[i].treatment == TREAT_TRY &&
                (int)trial.witnesses[i].verdict == verdict)
                learn(&trial.targets.items[i], verdict, alone);
    has_news = true;
}

/* With `untouched` no kernel has run. Otherwise only a copy that was compared may be dropped. */
static void return_loans(bool untouched) {
    for (struct extent *loan = trial.loans, *next = NULL; loan; loan = next) {
        next = loan->next;
        struct allocation *allocation = detach_lender(loan);
        if (allocation &&
            (untouched ||
             samples_clear_pages(&trial.samples,
                                 (struct detachment){allocation, loan->first, loan->end, NULL})))
            detach_undo(allocation, loan);
        else
            detach_spend(loan);
    }
}

static void finish(bool untouched) {
    return_loans(untouched);
    free(trial.targets.items);
    free(trial.witnesses);
    free(trial.samples.items);
    trial = (struct trial){0};
}

void trial_tidy(void) {
    if (has_news)
        slots_publish();
    has_news = false;
    detach_tidy();
    readback_free_buffer();
    trial_end_turn();
}

static void judge(bool alone) {
    if (samples_compare(&trial.samples, trial.witnesses, trial.targets.count, alone) ==
        CUDA_SUCCESS)
        learn_all(alone);
    finish(false);
}

static CUresult prepare(struct targets targets, struct terms terms) {
    trial.witnesses = calloc(targets.count, sizeof *trial.witnesses);
    if (!trial.witnesses)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < targets.count; i++) {
        const struct target *target = &targets.items[i];
        trial.witnesses[i] = (struct witness){.first = target->reach.first,
                                              .end = target->reach.end,
                                              .slot = &target->kernel->slots[target->word]};
    }
    /* Without samples there is no verdict, but the kernel must still find its memory writable. */
    trial.spoilt = samples_plan(&trial.samples, targets, trial.witnesses) != CUDA_SUCCESS;
    const CUresult result = targets_prepare(targets, true, terms);
    return terms.last ? CUDA_SUCCESS : result;
}

static CUresult close_gate_and_detach(struct targets targets, struct terms terms) {
    CUresult result = drain_begin();
    if (result != CUDA_SUCCESS)
        return result;
    trial.spoilt = trial.spoilt || samples_take(&trial.samples) != CUDA_SUCCESS;
    if (trial.spoilt)
        trial.samples.count = 0;
    result = targets_apply(targets, true, &trial.loans);
    if (!launch_tries_again(result, terms))
        return CUDA_SUCCESS;
    finish(true);
    drain_end();
    return result;
}

CUresult trial_begin(struct targets targets, struct terms terms) {
    CUresult result = prepare(targets, terms);
    if (result == CUDA_SUCCESS)
        result = close_gate_and_detach(targets, terms);
    if (result == CUDA_SUCCESS) {
        trial.targets = targets;
    } else {
        finish(true);
        trial_tidy();
    }
    return result;
}

/* Nothing else was running, so a pointer that found no room for its copy is the likely cause. */
static void blame_for_fault(void) {
    for (const struct target *next = trial.targets.items;
         next < trial.targets.items + trial.targets.count; next++)
        if (next->treatment != TREAT_IGNORE && detach_is_due(target_pages(next))) {
            slot_learn(next->kernel, next->word, EVIDENCE_FAULT);
            slot_trace(next->kernel, next->word);
        }
}

static void leave_to_settle(void) {
    for (size_t i = 0; i < trial.targets.count; i++)
        allocation_note_settle(trial.targets.items[i].allocation, SETTLE_SEES_CHANGE);
    activity_trial(&process.activity, clock_now());
}

void trial_end(bool launched) {
    const CUresult ran = launched ? drain_again() : CUDA_SUCCESS;
    if (ran == CUDA_ERROR_ILLEGAL_ADDRESS)
        blame_for_fault();
    if (ran == RESULT_BUSY)
        leave_to_settle();
    else if (launched && ran == CUDA_SUCCESS)
        judge(true);
    else
        finish(!launched);
    drain_end();
    trouble_explain_fault(ran);
    trial_tidy();
    trial_end_tries();
}

bool trial_has_copies(void) {
    return trial.loans;
}

bool trial_is_pending(const struct allocation *allocation) {
    for (size_t i = 0; i < trial.targets.count; i++)
        if (!allocation || trial.targets.items[i].serial == allocation->serial)
            return true;
    return false;
}

void trial_judge_pending(void) {
    if (trial.targets.count)
        judge(false);
}

static bool judge_if_at_rest(void) {
    if (drain_begin() != CUDA_SUCCESS)
        return false;
    trial_judge_pending();
    drain_end();
    trial_tidy();
    return true;
}

static bool overlaps_pending(struct targets targets) {
    for (const struct target *next = targets.items; next < targets.items + targets.count; next++)
        for (size_t i = 0; next->treatment != TREAT_IGNORE && i < trial.targets.count; i++)
            if (trial.targets.items[i].treatment == TREAT_TRY &&
                next->reach.first < trial.witnesses[i].end &&
                trial.witnesses[i].first < next->reach.end)
                return true;
    return false;
}

void trial_make_way(struct targets targets) {
    if (!trial.targets.count || judge_if_at_rest() || trial.spoilt || !overlaps_pending(targets))
        return;
    /* A second launch could undo what the first wrote, so the first gets a moment to end. */
    drain_await_idle();
    trial.spoilt = !judge_if_at_rest();
}
