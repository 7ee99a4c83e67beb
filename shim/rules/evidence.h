/* What is known of whether a kernel writes through a slot, which is one 8-byte word of its
 * arguments. */
#pragma once

#include "shim/base/common.h"

/* Weakest first. A slot keeps the strongest that it has met, so "writes" beats "reads" for good. */
enum evidence {
    EVIDENCE_NONE,

    EVIDENCE_POOL_READS,  /* another process's trial saw no change */
    EVIDENCE_TRIAL_READS, /* one of this process's saw none */
    EVIDENCE_CONST,       /* its parameter is a pointer to const */
    EVIDENCE_FAMILY_READS,
    EVIDENCE_FAMILY_UNUSED, /* it holds no pointer, so an address there is stale */

    EVIDENCE_FAMILY_WRITES,
    EVIDENCE_SUSPECTED,    /* it or another slot made a change, so the pool is not told */
    EVIDENCE_POOL_WRITES,  /* another process saw it write */
    EVIDENCE_TRIAL_WRITES, /* this process saw it write */

    EVIDENCE_COUNT
};

/* For the trace. */
extern const char *const evidence_names[EVIDENCE_COUNT];

static inline bool evidence_says_writes(enum evidence evidence) {
    return evidence >= EVIDENCE_FAMILY_WRITES;
}

static inline bool evidence_says_reads(enum evidence evidence) {
    return evidence != EVIDENCE_NONE && !evidence_says_writes(evidence);
}

/* Where the driver says that a parameter lies in the arguments. */
struct parameter_place {
    size_t offset, size;
};

/* Sets words[i] where the kernel's name tells what word i does. `words` starts as all zero, and
 * covers every parameter. Returns whether the kernel is known not to update an input in place
 * through a word that is left without evidence. */
bool evidence_from_name(const char *mangled, const struct parameter_place *parameters, size_t count,
                        uint8_t *words);
