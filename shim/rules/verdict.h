/* The guard's decisions: what a pointer to weights needs before its launch, and what a trial shows
 * about it. */
#pragma once

#include "shim/rules/evidence.h"

/* What the cuBLAS call around a launch says of one of its pointers. Strongest last. */
enum claim {
    CLAIM_NONE,       /* there is no such call */
    CLAIM_NO_OPERAND, /* it is no operand of the call, so it is not updated in place */
    CLAIM_READS,
    CLAIM_WRITES,
};

/* What the first launch did in which a slot pointed at a tensor. A kernel that writes has then not
 * written the same bytes there before, so it shows. */
enum first_use {
    FIRST_USE_TO_COME,
    FIRST_USE_UNCLEAR,
    FIRST_USE_READ
};

struct pointer_facts {
    enum evidence evidence; /* of its slot */
    enum claim claim;
    bool twice;           /* its address comes again, as in an in-place update, maybe by zero */
    bool cannot_be_tried; /* as in a node of a graph that may be switched off */
    bool aims_at_weights; /* and does not only lie in front of some */
    bool shows_writes;    /* a write could not be hidden by what is there already */
};

/* Most severe last. */
enum treatment {
    TREAT_TRUST,
    TREAT_IGNORE,  /* it reaches no weights */
    TREAT_EXAMINE, /* likewise, but it is the slot's first use */
    TREAT_TRY,
    TREAT_DOUBT, /* no trial could clear it */
    TREAT_WRITE,
};

/* For a pointer that reaches weights. */
enum treatment verdict_treatment(struct pointer_facts facts);

enum pointer_use {
    USE_UNCLEAR, /* it does not write, and may well be a stale word */
    USE_READS,
    USE_MAY_WRITE,
};

/* What a pointer says of a tensor that may be weights. `outputs_named` is of its kernel. */
enum pointer_use verdict_use(enum evidence evidence, enum claim claim, enum first_use first_use,
                             bool outputs_named);

/* Worst last. */
enum verdict {
    VERDICT_READS,
    VERDICT_NONE,      /* part of its reach was not compared, or another changed it */
    VERDICT_SUSPECTED, /* it is the nearest to a change that another slot could have made */
    VERDICT_WROTE,
};

/* A pointer that is not trusted. Its verdict starts as VERDICT_READS. */
struct witness {
    uint64_t first, end; /* the addresses that it can reach */
    const void *slot;    /* equal for pointers of one slot, of which a graph has many */
    enum verdict verdict;
};

/* Bytes that differ from before the launch, somewhere between these addresses. */
struct change {
    uint64_t first, end;
    bool in_weights;
};

/* Blames a change on the nearest pointer below it that can reach it. Blaming all that can would let
 * one output condemn every slot that reads the weights in front of it. A change that no
 * pointer can reach puts them all under suspicion. */
void verdict_blame(struct witness *witnesses, size_t count, struct change change);

/* These bytes could not be compared, so no pointer that reaches them is cleared. */
void verdict_withhold(struct witness *witnesses, size_t count, struct change change);
