#include "shim/guard/inquiry.h"

#include <stdlib.h>

#include "shim/guard/slot.h"

bool inquiry_open(struct inquiry *inquiry, struct targets targets) {
    inquiry->witnesses = calloc(targets.count, sizeof *inquiry->witnesses);
    if (!inquiry->witnesses)
        return false;
    for (size_t i = 0; i < targets.count; i++) {
        const struct target *target = &targets.items[i];
        inquiry->witnesses[i] = (struct witness){.first = target->reach.first,
                                                 .end = target->reach.end,
                                                 .slot = &target->kernel->slots[target->word]};
    }
    inquiry->spoilt = samples_plan(&inquiry->samples, targets, inquiry->witnesses) != CUDA_SUCCESS;
    return true;
}

static void learn(const struct target *target, enum verdict verdict, bool alone) {
    const bool is_live =
        target->allocation->serial == target->serial && target->allocation->life == ALLOCATION_LIVE;
    enum evidence evidence = EVIDENCE_TRIAL_READS;
    target->kernel->slots[target->word].tried = true;
    if (verdict == VERDICT_NONE) {
        if (is_live)
            target_doubt(target, false);
        return;
    }
    if (verdict != VERDICT_READS) {
        evidence = verdict == VERDICT_WROTE && alone ? EVIDENCE_TRIAL_WRITES : EVIDENCE_SUSPECTED;
        if (is_live)
            target_keep_private(target);
    }
    slot_learn(target->kernel, target->word, evidence);
    slot_trace(target->kernel, target->word);
}

/* New memory is zero, and a kernel that clears it changes nothing. */
static bool has_varied_bytes(const struct samples *samples, struct reach reach) {
    for (size_t i = 0; i < samples->count; i++)
        if (samples->items[i].address - reach.first < reach.end - reach.first &&
            !samples->items[i].constant)
            return true;
    return false;
}

void inquiry_judge(struct inquiry *inquiry, bool alone) {
    const struct targets targets = inquiry->targets;
    samples_compare(&inquiry->samples, inquiry->witnesses, targets.count, alone);
    for (size_t i = 0; i < targets.count && inquiry->spoilt; i++)
        inquiry->witnesses[i].verdict = VERDICT_NONE;
    for (size_t i = 0; i < targets.count; i++)
        if (targets.items[i].treatment == TREAT_EXAMINE &&
            inquiry->witnesses[i].verdict == VERDICT_READS &&
            has_varied_bytes(&inquiry->samples, targets.items[i].reach))
            targets.items[i].kernel->slots[targets.items[i].word].first_use = FIRST_USE_READ;
    /* The worst first, since a graph can have one slot many times. */
    for (int verdict = VERDICT_WROTE; verdict >= VERDICT_READS; verdict--)
        for (size_t i = 0; i < targets.count; i++)
            if (targets.items[i].treatment == TREAT_TRY &&
                (int)inquiry->witnesses[i].verdict == verdict)
                learn(&targets.items[i], verdict, alone);
}

void inquiry_close(struct inquiry *inquiry) {
    free(inquiry->targets.items);
    free(inquiry->witnesses);
    free(inquiry->samples.items);
}
