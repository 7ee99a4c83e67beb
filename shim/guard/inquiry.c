#include "shim/guard/inquiry.h"

#include "shim/space/contents.h"
#include "shim/space/readback.h"

static bool add_sample(struct inquiry *inquiry, struct allocation *allocation, CUdeviceptr address,
                       CUdeviceptr end) {
    if (!array_make_room(&inquiry->samples, inquiry->sample_count, &inquiry->sample_capacity,
                         sizeof *inquiry->samples))
        return false;
    const struct page *page = page_at(allocation, address);
    inquiry->samples[inquiry->sample_count++] =
        (struct sample){allocation,
                        allocation->serial,
                        address,
                        (uint32_t)(end - address),
                        .in_weights = page_holds_weights(page),
                        .is_fresh = page->round == process.round,
                        .digest = page->digest};
    return true;
}

static bool is_still_there(const struct allocation *allocation, uint64_t serial) {
    return allocation->serial == serial && allocation->life == ALLOCATION_LIVE;
}

static bool is_gone(const struct sample *sample) {
    return !is_still_there(sample->allocation, sample->serial) ||
           page_holds_weights(page_at(sample->allocation, sample->address)) != sample->in_weights;
}

/* Nothing can change a read-only page. */
static bool needs_a_look(const struct sample *sample) {
    return !is_gone(sample) && page_is_writable(page_at(sample->allocation, sample->address));
}

/* Looks at the sample, and at as many after it as make one batch. Moves *next past them. */
static CUresult look_at_next(struct sample **next, const struct sample *end) {
    struct sample *first = *next;
    if (first->size < arena.page_size) {
        ++*next;
        return readback_digest_part(first->allocation, first->address, first->size, &first->latest);
    }
    CUdeviceptr addresses[MAX_ITEMS] = {0};
    struct page_facts facts[MAX_ITEMS];
    size_t count = 0;
    for (; *next < end && count < MAX_ITEMS && (*next)->allocation == first->allocation &&
           (*next)->size == arena.page_size && needs_a_look(*next);
         ++*next)
        addresses[count++] = (*next)->address;
    const CUresult result = readback_digest(first->allocation->device, addresses, count, facts);
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        first[i].latest = facts[i].digest;
    return result;
}

CUresult inquiry_look(const struct inquiry *inquiry) {
    CUresult result = CUDA_SUCCESS;
    const struct sample *end = inquiry->samples + inquiry->sample_count;
    for (struct sample *next = inquiry->samples; next < end && result == CUDA_SUCCESS;) {
        if (needs_a_look(next)) {
            result = look_at_next(&next, end);
        } else {
            next->latest = next->digest;
            next++;
        }
    }
    return result;
}

/* Without bounds, spare rows behind the weights cannot be told from other buffers. They end where
 * the launch has another pointer, since any change from there on would be blamed on that one. */
static CUdeviceptr end_of_spare(struct targets targets, const struct target *target) {
    for (const struct target *next = target; next < targets.items + targets.count; next++)
        if (next->allocation == target->allocation &&
            next->address >= target->allocation->weights_end)
            return next->address;
    return target->reach.end;
}

/* A copy replaces a whole extent, and is dropped only if none of it has changed. */
static struct reach widened(const struct allocation *allocation, struct reach reach) {
    const struct page *first = page_at(allocation, reach.first);
    const struct page *last = page_at(allocation, reach.end - 1);
    if (page_is_read_only(first))
        reach.first = page_address(allocation, first->extent->first);
    if (page_is_read_only(last))
        reach.end = page_address(allocation, last->extent->end);
    return reach;
}

static bool plan_samples(struct inquiry *inquiry, struct targets targets) {
    CUdeviceptr next = 0;
    for (size_t i = 0; i < targets.count; i++) {
        const struct target *target = &targets.items[i];
        if (!target_is_compared(target))
            continue;
        struct allocation *allocation = target->allocation;
        struct reach reach = target->reach;
        if (!reach.bounded)
            reach.end = end_of_spare(targets, target);
        if (target->treatment == TREAT_EXAMINE) {
            reach.end = MIN(reach.end, reach.first + DIGESTED_AT_ONCE);
        } else if (excess(reach.end, allocation->weights_end) > MOST_SPARE_BYTES_COMPARED) {
            reach.end = allocation->weights_end;
            inquiry->witnesses[i].verdict = VERDICT_NONE;
        }
        if (target->treatment == TREAT_TRY)
            reach = widened(allocation, reach);
        for (next = MAX(next, reach.first); next < reach.end;) {
            const CUdeviceptr end =
                MIN(reach.end, page_address(allocation, page_index(allocation, next) + 1));
            if (page_at(allocation, next)->state == PAGE_FOREIGN)
                verdict_withhold(inquiry->witnesses, targets.count,
                                 (struct change){next, end, false});
            if (!page_is_hole(page_at(allocation, next)) &&
                !add_sample(inquiry, allocation, next, end))
                return false;
            next = end;
        }
    }
    return true;
}

bool inquiry_open(struct inquiry *inquiry, struct targets targets) {
    inquiry->witnesses = calloc(targets.count, sizeof *inquiry->witnesses);
    if (!inquiry->witnesses)
        return false;
    for (size_t i = 0; i < targets.count; i++) {
        const struct target *target = &targets.items[i];
        inquiry->witnesses[i] = (struct witness){target->reach.first, target->reach.end,
                                                 target_slot(target), VERDICT_READS};
    }
    inquiry->spoilt = !plan_samples(inquiry, targets);
    return true;
}

void inquiry_look_before(struct inquiry *inquiry) {
    /* A writable page may no longer equal its upload, which would not be this kernel's doing. */
    inquiry->spoilt = inquiry->spoilt || inquiry_look(inquiry) != CUDA_SUCCESS;
    if (inquiry->spoilt)
        inquiry->sample_count = 0;
    for (size_t i = 0; i < inquiry->sample_count; i++)
        inquiry->samples[i].digest = inquiry->samples[i].latest;
}

/* Then the change may be the upload's, in another stream. */
static bool was_arriving(const struct sample *sample) {
    return sample->is_fresh &&
           !digest_equal(sample->digest, page_at(sample->allocation, sample->address)->digest);
}

/* Blames a change on the witnesses, and keeps changed weights private. */
static void compare(const struct inquiry *inquiry, struct sample *sample, bool alone) {
    const struct change change = {sample->address, sample->address + sample->size,
                                  sample->in_weights};
    const bool gone = is_gone(sample);
    sample->unchanged = !gone && digest_equal(sample->latest, sample->digest);
    if (sample->unchanged)
        return;
    /* Any launch may write to memory that holds no weights. */
    if (gone || (!alone && (!sample->in_weights || was_arriving(sample)))) {
        verdict_withhold(inquiry->witnesses, inquiry->targets.count, change);
        return;
    }
    verdict_blame(inquiry->witnesses, inquiry->targets.count, change);
    /* It may have been sealed since. That seal's own digest has then seen the change. */
    if (sample->in_weights && needs_a_look(sample))
        allocation_keep_private(sample->allocation, page_index(sample->allocation, sample->address),
                                REASON_KERNEL_MAY_WRITE);
}

static void learn(const struct target *target, enum verdict verdict, bool alone) {
    const bool is_live = is_still_there(target->allocation, target->serial);
    enum evidence evidence = EVIDENCE_TRIAL_READS;
    target_slot(target)->tried = true;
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
static bool has_varied_bytes(const struct inquiry *inquiry, struct reach reach) {
    for (size_t i = 0; i < inquiry->sample_count; i++)
        if (inquiry->samples[i].address - reach.first < reach.end - reach.first &&
            !inquiry->samples[i].constant)
            return true;
    return false;
}

void inquiry_judge(struct inquiry *inquiry, bool alone) {
    const struct targets targets = inquiry->targets;
    for (size_t i = 0; i < inquiry->sample_count; i++)
        compare(inquiry, &inquiry->samples[i], alone);
    for (size_t i = 0; i < targets.count; i++) {
        const struct target *target = &targets.items[i];
        if (inquiry->spoilt)
            inquiry->witnesses[i].verdict = VERDICT_NONE;
        if (target->treatment == TREAT_EXAMINE && inquiry->witnesses[i].verdict == VERDICT_READS &&
            has_varied_bytes(inquiry, target->reach))
            target_slot(target)->first_use = FIRST_USE_READ;
    }
    /* The worst first, since a graph can have one slot many times. */
    for (int verdict = VERDICT_WROTE; verdict >= VERDICT_READS; verdict--)
        for (size_t i = 0; i < targets.count; i++)
            if (targets.items[i].treatment == TREAT_TRY &&
                (int)inquiry->witnesses[i].verdict == verdict)
                learn(&targets.items[i], verdict, alone);
}

static int by_address(const void *key, const void *item) {
    const CUdeviceptr address = *(const CUdeviceptr *)key;
    const struct sample *sample = item;
    return (address > sample->address) - (address < sample->address);
}

bool inquiry_clears(const struct inquiry *inquiry, struct pages pages) {
    for (uint32_t index = pages.first; index < pages.end; index++) {
        const CUdeviceptr address = page_address(pages.allocation, index);
        const struct sample *sample =
            bsearch(&address, inquiry->samples, inquiry->sample_count, sizeof *sample, by_address);
        const struct page *page = &pages.allocation->pages[index];
        if (!sample || !sample->unchanged || sample->size != arena.page_size ||
            page->state != PAGE_UPLOADED || !digest_equal(page->digest, sample->digest))
            return false;
    }
    return true;
}

void inquiry_close(struct inquiry *inquiry) {
    free(inquiry->targets.items);
    free(inquiry->witnesses);
    free(inquiry->samples);
}
