#include "shim/rules/verdict.h"

enum treatment verdict_treatment(struct pointer_facts facts) {
    if (evidence_says_writes(facts.evidence) || facts.claim == CLAIM_WRITES)
        return facts.aims_at_weights ? TREAT_WRITE : TREAT_DOUBT;
    if (evidence_says_reads(facts.evidence) || facts.claim == CLAIM_READS)
        return TREAT_TRUST;
    const bool may_be_update = facts.twice && facts.claim == CLAIM_NONE;
    return may_be_update || facts.cannot_be_tried || !facts.shows_writes ? TREAT_DOUBT : TREAT_TRY;
}

enum pointer_use verdict_use(enum evidence evidence, enum claim claim, enum first_use first_use,
                             bool outputs_named) {
    if (evidence_says_writes(evidence) || claim == CLAIM_WRITES)
        return USE_MAY_WRITE;
    if (evidence == EVIDENCE_FAMILY_UNUSED)
        return USE_UNCLEAR;
    if (evidence_says_reads(evidence) || claim == CLAIM_READS)
        return USE_READS;
    /* cuBLASLt's other words are mostly the operands of earlier calls. */
    if (claim == CLAIM_NO_OPERAND || outputs_named)
        return USE_UNCLEAR;
    return first_use == FIRST_USE_READ ? USE_READS : USE_MAY_WRITE;
}

static bool reaches(const struct witness *witness, struct change change) {
    return witness->first < change.end && change.first < witness->end;
}

/* Pointers into the changed bytes are all equally near. */
static uint64_t nearness(const struct witness *witness, struct change change) {
    return MIN(witness->first, change.first);
}

void verdict_blame(struct witness *witnesses, size_t count, struct change change) {
    const struct witness *nearest = NULL;
    bool one_slot = true;
    for (const struct witness *next = witnesses; next < witnesses + count; next++) {
        if (!reaches(next, change))
            continue;
        one_slot &= !nearest || next->slot == nearest->slot;
        if (!nearest || nearness(next, change) > nearness(nearest, change))
            nearest = next;
    }
    for (struct witness *next = witnesses; next < witnesses + count; next++) {
        enum verdict verdict = VERDICT_READS;
        if (!nearest)
            verdict = VERDICT_SUSPECTED;
        else if (reaches(next, change) && nearness(next, change) == nearness(nearest, change))
            verdict = one_slot ? VERDICT_WROTE : VERDICT_SUSPECTED;
        else if (reaches(next, change) && change.in_weights)
            verdict = VERDICT_NONE;
        next->verdict = MAX(next->verdict, verdict);
    }
}

void verdict_withhold(struct witness *witnesses, size_t count, struct change change) {
    for (struct witness *next = witnesses; next < witnesses + count; next++)
        if (reaches(next, change))
            next->verdict = MAX(next->verdict, VERDICT_NONE);
}
