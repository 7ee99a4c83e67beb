#include "shim/guard/trial.h"

#include "shim/guard/inquiry.h"
#include "shim/space/readback.h"
#include "shim/sync/drain.h"
#include "shim/sync/process.h"

/* Without targets there is none. */
static struct trial {
    struct inquiry inquiry;
    struct extent *loans; /* the shared extents that copies stand in for */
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

/* With `untouched` no kernel has run. Otherwise only a copy that was compared may be dropped. */
static void return_loans(bool untouched) {
    for (struct extent *next = NULL; trial.loans; trial.loans = next) {
        struct extent *loan = trial.loans;
        next = loan->next;
        struct allocation *allocation = detach_lender(loan);
        const struct pages pages = {allocation, loan->first, loan->end};
        if (allocation && (untouched || inquiry_clears(&trial.inquiry, pages)))
            detach_undo(allocation, loan);
        else
            detach_spend(loan);
    }
}

static void finish(bool untouched) {
    return_loans(untouched);
    inquiry_close(&trial.inquiry);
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
    if (inquiry_look(&trial.inquiry) == CUDA_SUCCESS) {
        inquiry_judge(&trial.inquiry, alone);
        has_news = true;
    }
    finish(false);
}

static CUresult prepare(struct targets targets, struct terms terms) {
    if (!inquiry_open(&trial.inquiry, targets))
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* Without samples there is no verdict, but the kernel must still find its memory writable. */
    const CUresult result = targets_prepare(targets, true, terms);
    return terms.last ? CUDA_SUCCESS : result;
}

static CUresult close_gate_and_detach(struct targets targets, struct terms terms) {
    CUresult result = drain_begin();
    if (result != CUDA_SUCCESS)
        return result;
    inquiry_look_before(&trial.inquiry);
    result = targets_apply(targets, true, &trial.loans);
    if (!launch_tries_again(result, terms, false))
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
        trial.inquiry.targets = targets;
    } else {
        finish(true);
        trial_tidy();
    }
    return result;
}

/* The kernel may never end, so the shared extents are given up, and the turn with them. */
static void leave_to_settle(void) {
    return_loans(false);
    for (size_t i = 0; i < trial.inquiry.targets.count; i++)
        allocation_note_settle(trial.inquiry.targets.items[i].allocation, SETTLE_SEES_CHANGE);
    activity_trial(&process.activity, clock_now());
}

void trial_end(bool launched) {
    const CUresult ran = launched ? drain_again() : CUDA_SUCCESS;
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
    for (size_t i = 0; i < trial.inquiry.targets.count; i++)
        if (!allocation || trial.inquiry.targets.items[i].serial == allocation->serial)
            return true;
    return false;
}

void trial_judge_pending(void) {
    if (trial.inquiry.targets.count)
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
        for (size_t i = 0; next->treatment != TREAT_IGNORE && i < trial.inquiry.targets.count; i++)
            if (trial.inquiry.targets.items[i].treatment == TREAT_TRY &&
                next->reach.first < trial.inquiry.witnesses[i].end &&
                trial.inquiry.witnesses[i].first < next->reach.end)
                return true;
    return false;
}

void trial_make_way(struct targets targets) {
    if (judge_if_at_rest() || trial.inquiry.spoilt || !overlaps_pending(targets))
        return;
    /* A second launch could undo what the first wrote, so the first gets a moment to end. */
    drain_await_idle();
    trial.inquiry.spoilt = !judge_if_at_rest();
}
