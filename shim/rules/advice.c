#include "shim/rules/advice.h"

#include <inttypes.h>

#include "shim/base/log.h"
#include "shim/rules/thresholds.h"

#define MOST_REASONS 4

static bool may_be_weights(enum reason reason) {
    return reason != REASON_NOT_UPLOADED && reason != REASON_CONSTANT && reason != REASON_UNUSED &&
           reason != REASON_REUSED;
}

/* A cache that was cleared counts as rewritten, but weights cannot exceed what was sent. */
static uint64_t sent_and_not_pooled(const struct holdings *holdings) {
    return excess(holdings->sent, holdings->pooled);
}

uint64_t holdings_private_weights(const struct holdings *holdings) {
    uint64_t bytes = 0;
    for (int reason = 0; reason < REASON_COUNT; reason++)
        if (reason != REASON_MANAGED && may_be_weights(reason))
            bytes += holdings->unshared[reason];
    /* The host can write to managed memory without a call. */
    return holdings->unshared[REASON_MANAGED] + MIN(bytes, sent_and_not_pooled(holdings));
}

/* Memory that got no upload is a cache, unless the weights are nowhere else: either little was
 * uploaded, or the uploads are gone, as they are after a kernel has converted them. */
static bool kernels_may_have_made_weights(const struct holdings *holdings) {
    const uint64_t weights = holdings->pooled + holdings_private_weights(holdings);
    return weights < SMALLEST_LARGE_ALLOCATION || excess(holdings->sent, weights) >= weights;
}

static const char *advice_on_kernels(const struct holdings *holdings, enum reason reason) {
    if (holdings_are_searched(holdings))
        return "if these are weights that kernels made, a few requests will show it, and they "
               "are then shared";
    return holdings->has_tensors ? "if these are weights that kernels made, WEIGHTPOOL_FIND=auto "
                                   "or weightpool_mark_weights() shares them"
                                 : reason_texts[reason].remedy;
}

const char *advice_on_reason(const struct holdings *holdings, enum reason reason) {
    uint64_t bytes = reason == REASON_REWRITTEN ? holdings->copied : holdings->unshared[reason];
    if (may_be_weights(reason))
        bytes = MIN(bytes, holdings_private_weights(holdings));
    if (!holdings_notice(holdings, bytes))
        return NULL;
    if (reason == REASON_NOT_UPLOADED && !kernels_may_have_made_weights(holdings))
        return NULL;
    if (reason == REASON_NOT_UPLOADED || reason == REASON_KERNEL_WROTE)
        return advice_on_kernels(holdings, reason);
    if (reason == REASON_MANAGED && holdings->has_tensors)
        return "allocate the weights as ordinary device memory";
    return reason_texts[reason].remedy;
}

/* Another placement of layers changes the size. Another order of tensors does not. */
const char *advice_on_layout(const struct holdings *holdings, uint64_t others_pooled) {
    if (holdings->has_tensors)
        return "its layout differs, or its weights do; the likely cause is other GPU work before "
               "the load (load first, or inside a torch.cuda.MemPool), or a fine-tune under one "
               "name";
    if (holdings->pooled == others_pooled)
        return "its layout differs, or its weights do; at the same size, the likely cause is a "
               "fine-tune under one name (give each its own WEIGHTPOOL_MODEL), or another order of "
               "tensors";
    return "its layout differs, or its weights do; the likely cause is another number of layers on "
           "this GPU, another split between GPUs, or another model under one name";
}

void advice_list_reasons(char *out, size_t capacity, const struct holdings *holdings,
                         bool with_remedy) {
    const uint64_t *unshared = holdings->unshared;
    const char *remedy = NULL;
    bool listed[REASON_COUNT] = {false};
    *out = '\0';
    for (int count = 0; count < MOST_REASONS; count++) {
        int largest = -1;
        for (int reason = 0; reason < REASON_COUNT; reason++)
            if (!listed[reason] && unshared[reason] > (largest < 0 ? 0 : unshared[largest]))
                largest = reason;
        if (largest < 0)
            break;
        listed[largest] = true;
        const bool little = unshared[largest] < MIB;
        text_append(out, capacity, "%s%" PRIu64 " %s %s", count ? "; " : "",
                    howmany(unshared[largest], little ? KIB : MIB), little ? "KiB" : "MiB",
                    reason_texts[largest].clause);
        remedy = remedy ? remedy : advice_on_reason(holdings, largest);
    }
    if (with_remedy && remedy)
        text_append(out, capacity, "; what would help: %s", remedy);
}
