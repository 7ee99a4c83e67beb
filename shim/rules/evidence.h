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

#define MOST_NAMED_PARAMETERS 128

/* A kernel's C++ signature, read from its mangled name. */
struct signature {
    char *function; /* all before the parameters, such as "void add<float>" */
    size_t count;
    const char *types[MOST_NAMED_PARAMETERS]; /* such as "float const*" */
};

/* Fails for a name that is not mangled, or not understood. On success, free `function`. */
bool signature_read(struct signature *signature, const char *mangled);

/* Where the driver says that a parameter lies in the arguments. */
struct parameter_place {
    size_t offset, size;
};

/* Sets words[i] where the kernel's name tells what word i does. `words` starts as all zero, and
 * covers every parameter. Returns whether the kernel is known not to update an input in place
 * through a word that is left without evidence. */
bool evidence_from_name(const char *mangled, const struct parameter_place *parameters, size_t count,
                        uint8_t *words);

/* The first parameter of PyTorch's foreach kernels: some lists of addresses, and then a list of
 * their tensors' sizes. PyTorch fills each from its start. The rest holds whatever was on the
 * stack, such as the addresses of weights. */
struct tensor_lists {
    const char *type; /* mangled */
    uint16_t size, count, length;
};

/* NULL for any other kernel, and for a struct of a size that was not looked at. */
const struct tensor_lists *tensor_lists_of(const char *mangled, size_t first_parameter_size);

/* Whether the kernel makes no use of that word of its arguments. `bytes` is the parameter. */
bool tensor_lists_leave_unused(const struct tensor_lists *lists, const char *bytes, size_t word);
