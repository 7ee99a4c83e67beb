#include "shim/guard/slot.h"

#include "shim/base/text.h"
#include "shim/client/requests.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

static _Atomic bool relies_on_trials;

static void trace_as(const struct kernel *kernel, uint16_t word, bool writes, const char *reason) {
    log_debug("%s %s through byte %zu of its arguments (%s)", kernel->name,
              writes ? "may write" : "only reads", word * WORD, reason);
    if (!trace_enabled)
        return;
    char name[2048];
    text_json(name, sizeof name, kernel->name);
    trace_write("slot", "\"kernel\":\"%s\",\"offset\":%zu,\"verdict\":\"%s\",\"reason\":\"%s\"",
                name, word * WORD, writes ? "writes" : "reads", reason);
}

void slot_trace(struct kernel *kernel, uint16_t word) {
    struct slot *slot = &kernel->slots[word];
    const enum evidence evidence = slot->evidence;
    if (atomic_exchange(&slot->traced, evidence) != evidence)
        trace_as(kernel, word, evidence_says_writes(evidence), evidence_names[evidence]);
}

static bool rests_on_trial(const struct slot *slot) {
    return slot->evidence == EVIDENCE_POOL_READS || slot->evidence == EVIDENCE_TRIAL_READS;
}

void slot_learn(struct kernel *kernel, uint16_t word, enum evidence evidence) {
    struct slot *slot = &kernel->slots[word];
    if (evidence <= slot->evidence)
        return;
    slot->evidence = evidence;
    if (evidence != EVIDENCE_POOL_READS && evidence != EVIDENCE_POOL_WRITES)
        kernel->published_to = 0;
    if (rests_on_trial(slot))
        relies_on_trials = true;
    if (!evidence_says_writes(evidence))
        return;
    if (atomic_exchange(&slot->reliance, RELIED_NEVER) != RELIED_NEVER || slot->traced)
        slot_trace(kernel, word);
    kernel->watched |= word_bit(word);
    process.epoch++;
}

void slot_rely(struct kernel *kernel, uint16_t word, enum reliance reliance) {
    struct slot *slot = &kernel->slots[word];
    if (reliance <= slot->reliance)
        return;
    slot->reliance = reliance;
    if (reliance == RELIED_ALWAYS) {
        kernel->watched &= ~word_bit(word);
        slot_trace(kernel, word);
    } else {
        trace_as(kernel, word, false, "cublas");
    }
}

void slots_consult_pool(struct kernel *kernel) {
    uint16_t words[MAX_ITEMS];
    kernel->consulted = true;
    const size_t count = request_trusted_slots(kernel->id, words);
    for (size_t i = 0; i < count; i++) {
        const uint16_t word = words[i] & ~SLOT_WRITES;
        const struct slot *slot = word < kernel->word_count ? &kernel->slots[word] : NULL;
        /* A neighbour must not make a running server copy its whole model, where a name or cuBLAS
         * has vouched for the slot so far. */
        if (slot && (slot->reliance == RELIED_NEVER || rests_on_trial(slot)))
            slot_learn(kernel, word,
                       words[i] & SLOT_WRITES ? EVIDENCE_POOL_WRITES : EVIDENCE_POOL_READS);
    }
}

static bool publish(const struct kernel *kernel) {
    uint16_t words[MAX_ITEMS];
    size_t count = 0;
    for (uint16_t word = 0; word < kernel->word_count && count < MAX_ITEMS; word++)
        if (kernel->slots[word].evidence >= EVIDENCE_POOL_WRITES)
            words[count++] = word | SLOT_WRITES;
        else if (rests_on_trial(&kernel->slots[word]))
            words[count++] = word;
    return !count || request_trust_slots(kernel->id, words, count);
}

void slots_publish(void) {
    const uint64_t keeper = client_keeper();
    for (struct kernel *kernel = kernels_known; kernel; kernel = kernel->next_known)
        if (kernel->published_to != keeper && publish(kernel))
            kernel->published_to = keeper;
}

void slots_refresh(uint64_t writers_noted) {
    static uint64_t seen;
    if (!relies_on_trials || writers_noted == seen)
        return;
    seen = writers_noted;
    for (struct kernel *kernel = kernels_known; kernel; kernel = kernel->next_known) {
        LOCK_SCOPE;
        if (kernel->consulted)
            slots_consult_pool(kernel);
    }
}

bool slot_begins_first_use(struct kernel *kernel, uint16_t word) {
    if (kernel->slots[word].first_use != FIRST_USE_TO_COME)
        return false;
    kernel->slots[word].first_use = FIRST_USE_UNCLEAR;
    kernel->unused &= ~word_bit(word);
    return true;
}
