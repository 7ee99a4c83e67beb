#include "shim/rules/free_memory.h"

uint64_t free_memory_credit(struct free_memory_facts facts) {
    /* What this process had to upload was not in the pool. So that much of the model with its name
     * holds other bytes, and will not be attached. */
    return facts.starting ? excess(facts.own_model, facts.uploaded) : 0;
}

uint64_t free_memory_report(struct free_memory_facts facts) {
    const uint64_t own_model = free_memory_credit(facts);
    const uint64_t swappable = facts.starting ? facts.swappable : 0;
    uint64_t reported = excess(facts.free + facts.idle + swappable + own_model, facts.unbacked);
    if (facts.headroom != UINT64_MAX) {
        const uint64_t to_come = facts.own_model ? excess(own_model, facts.unbacked)
                                                 : excess(facts.model_files, facts.weights);
        reported = MIN(reported, facts.headroom + (facts.starting ? to_come : 0));
    }
    return MIN(reported, facts.total);
}
