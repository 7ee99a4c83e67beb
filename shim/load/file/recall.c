#include "shim/load/file/recall.h"

#include <stdatomic.h>
#include <string.h>

#include "shim/client/requests.h"

#define BATCH (MAX_ITEMS / 4)

static struct digest range_of(struct origin origin, const struct hashing *hashing, size_t index) {
    const uint64_t range[] = {origin.file.low, origin.file.high,
                              origin.offset + index * hashing->page_size, hashing->page_size};
    return digest_bytes(range, sizeof range, hashing->seed);
}

static bool locate(const struct hashing *hashing, struct origin *origin, struct mapping *mapping) {
    static _Atomic uint64_t last_said;
    struct failure failure;
    if (origin_find(hashing->bytes, hashing->count * hashing->page_size, origin, mapping, &failure))
        return true;
    const uint64_t said = digest_bytes(failure.text, strlen(failure.text), 0).low;
    if (atomic_exchange(&last_said, said) != said)
        log_debug("an upload is read in spite of WEIGHTPOOL_VERIFY=file: %s", failure.text);
    return false;
}

struct origin recall_facts(struct hashing *hashing) {
    struct origin origin;
    struct mapping mapping;
    if (!settings.trust_files || !hashing->count || !locate(hashing, &origin, &mapping))
        return (struct origin){0};
    bool all_known = true;
    for (size_t first = 0; first < hashing->count; first += BATCH) {
        const size_t count = MIN(hashing->count - first, BATCH);
        struct digest digests[BATCH];
        for (size_t i = 0; i < count; i++)
            digests[i] = range_of(origin, hashing, first + i);
        if (!request_recall(digests, count))
            return (struct origin){0};
        for (size_t i = 0; i < count; i++) {
            hashing->facts[first + i].digest = digests[i];
            all_known &= digest_known(digests[i]);
        }
    }
    return !all_known && origin_arm(origin, &mapping) ? origin : (struct origin){0};
}

void recall_teach(struct origin origin, const struct hashing *hashing) {
    struct origin now;
    struct mapping mapping;
    if (!digest_known(origin.file) || !locate(hashing, &now, &mapping) ||
        !digest_equal(now.file, origin.file) || now.offset != origin.offset)
        return;
    for (size_t index = 0; index < hashing->count;) {
        struct file_fact facts[BATCH];
        size_t count = 0;
        /* A recalled page is taken not to be constant. */
        for (; index < hashing->count && count < BATCH; index++)
            if (!hashing->facts[index].constant)
                facts[count++] = (struct file_fact){range_of(origin, hashing, index),
                                                    hashing->facts[index].digest};
        if (count)
            request_remember(facts, count);
    }
}
