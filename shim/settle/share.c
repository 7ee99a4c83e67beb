#include "shim/settle/share.h"

#include <unistd.h>

#include "shim/guard/trial.h"
#include "shim/rules/sharing.h"
#include "shim/space/contents.h"
#include "shim/space/readback.h"
#include "shim/space/remap.h"
#include "shim/space/tensors.h"
#include "shim/space/usage.h"
#include "shim/sync/drain.h"
#include "shim/sync/process.h"
#include "shim/sync/trouble.h"

/* Pages that are to become one extent. */
struct run {
    struct allocation *allocation;
    uint32_t first, end;
    const struct digest *digests;
    bool in_pool;
};

static struct extent *extent_of(struct run run) {
    return run.allocation->pages[run.first].extent;
}

static void leave_private(struct run run, enum reason reason) {
    allocation_set_reason(run.allocation, run.first, run.end, reason);
    const bool may_pass = reason != REASON_SMALL && reason != REASON_NO_MATCH;
    allocation_note_settle(run.allocation, may_pass ? SETTLE_STALLS : SETTLE_LEAVES_OVER);
}

static enum reason report_error(const char *action, CUresult result) {
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return REASON_NO_ROOM;
    trouble_report_result(action, result);
    return REASON_DRIVER_ERROR;
}

static bool needs_copy(struct run run) {
    const struct extent *extent = extent_of(run);
    return extent->first != run.first || extent->end != run.end ||
           (!run.in_pool && (extent->state == EXTENT_SHARED || !extent_can_be_exported(extent)));
}

static CUresult unseal(struct run run) {
    if (extent_of(run)->state != EXTENT_SEALED)
        return CUDA_SUCCESS;
    DRAIN_SCOPE(drained);
    if (drained == CUDA_SUCCESS)
        remap_unseal(run.allocation, extent_of(run));
    return drained;
}

static CUresult abandon(struct run run, enum reason reason) {
    leave_private(run, reason);
    return unseal(run);
}

/* Something wrote between the look and the seal. The other pages get another turn. */
static CUresult cancel(struct run run, const struct page_facts *facts) {
    CUresult result = unseal(run);
    if (extent_of(run)->state != EXTENT_PRIVATE) {
        leave_private(run, REASON_KERNEL_WROTE);
        return result;
    }
    for (uint32_t i = 0; i < run.end - run.first; i++)
        if (!digest_equal(facts[i].digest, run.digests[i]))
            allocation_keep_private(run.allocation, run.first + i, REASON_KERNEL_WROTE);
    allocation_note_settle(run.allocation, SETTLE_SEES_CHANGE);
    process.activity.wants_finish = true;
    return result;
}

/* Puts the exchange, if any, in place, and with `then_seal` makes the run read-only. Returns how
 * the drain went, and the rest in *remapped. */
static CUresult remap_at_rest(struct run run, struct exchange *exchange, bool then_seal,
                              CUresult *remapped) {
    DRAIN_SCOPE(drained);
    if (drained != CUDA_SUCCESS)
        return drained;
    *remapped = exchange ? remap_apply(exchange) : CUDA_SUCCESS;
    if (*remapped == CUDA_SUCCESS && then_seal)
        *remapped = remap_seal(run.allocation, extent_of(run));
    return CUDA_SUCCESS;
}

static CUresult adopt(struct run run, struct extent *held) {
    struct exchange exchange = remap_prepare_attach(run.allocation, held);
    CUresult remapped = CUDA_SUCCESS;
    const CUresult drained = remap_at_rest(run, &exchange, false, &remapped);
    remap_finish(&exchange);
    return remapped ? abandon(run, report_error("map the pool's memory", remapped)) : drained;
}

static CUresult publish(struct run run) {
    struct extent *extent = extent_of(run), *held = NULL;
    const struct offer_request request = {allocation_place(run.allocation, run.first, run.end),
                                          run.allocation->serial};
    struct found found = {0};
    int descriptor = -1;
    descriptor_hold_forks();
    const bool offered = extent->state == EXTENT_SEALED && settings.mode != MODE_READ;
    CUresult exported = offered ? vmm_export(extent->handle, &descriptor) : CUDA_SUCCESS;
    enum offer_outcome outcome =
        request_offer(&request, run.digests, exported ? -1 : descriptor, &found);
    if (offered && exported == CUDA_SUCCESS)
        close(descriptor);
    CUresult imported = outcome == OFFER_DUPLICATE ? extent_import(&found, &held) : CUDA_SUCCESS;
    descriptor_allow_forks();

    if (held)
        return adopt(run, held);
    if (outcome == OFFER_DUPLICATE)
        return abandon(run, report_error("import memory from the keeper", imported));
    if (outcome == OFFER_DECLINED && exported != CUDA_SUCCESS)
        return abandon(run, report_error("export memory for the keeper", exported));
    if (outcome == OFFER_DECLINED) {
        if (offered && client_is_connected())
            trouble_report_keeper(&(struct failure){"the keeper is out of memory or descriptors"});
        return abandon(run, REASON_NO_KEEPER);
    }
    extent_note_committed(run.allocation, extent, found.reference);
    if (outcome == OFFER_LOST)
        leave_private(run, REASON_NO_KEEPER);
    return CUDA_SUCCESS;
}

/* Makes the run one read-only extent. Returns how the drain went, and the rest in *sealed. */
static CUresult seal(struct run run, bool copy, CUresult *sealed, int64_t deadline) {
    struct exchange exchange = {0};
    *sealed = copy ? remap_prepare_copy(&exchange, run.allocation, run.first, run.end, deadline)
                   : CUDA_SUCCESS;
    const CUresult drained = *sealed == CUDA_SUCCESS
                                 ? remap_at_rest(run, copy ? &exchange : NULL, true, sealed)
                                 : CUDA_SUCCESS;
    remap_finish(&exchange);
    return drained;
}

static CUresult share_run(struct run run, int64_t deadline) {
    const struct page *pages = run.allocation->pages;
    const bool copy = needs_copy(run);
    const size_t replaced = pages_bytes(pages[run.end - 1].extent->end - extent_of(run)->first);
    const struct device *device = run.allocation->device;
    /* What lies beside the weights is private memory, and exists twice for a moment. */
    if (copy &&
        (replaced - pages_bytes(run.end - run.first) > usage_headroom(device, COUNT_UNWRITTEN) ||
         !device_has_room(device, replaced))) {
        leave_private(run, REASON_NO_ROOM);
        return CUDA_SUCCESS;
    }
    CUresult result = CUDA_SUCCESS;
    /* One that is sealed already may be so only in part, after a failure of the driver. */
    if (copy || extent_of(run)->state != EXTENT_SHARED) {
        const CUresult drained = seal(run, copy, &result, deadline);
        if (drained != CUDA_SUCCESS)
            return drained;
    }
    /* This is the digest that counts: it is taken when nothing can change the pages any more. */
    struct page_facts facts[MAX_ITEMS];
    if (result == CUDA_SUCCESS)
        result = readback_examine(run.allocation, run.first, run.end, facts);
    if (result != CUDA_SUCCESS)
        return abandon(run, report_error("make weights read-only", result));
    for (uint32_t i = 0; i < run.end - run.first; i++)
        if (!digest_equal(facts[i].digest, run.digests[i]))
            return cancel(run, facts);
    return publish(run);
}

static bool is_constant(struct run run) {
    for (uint32_t index = run.first; index < run.end; index++)
        if (!run.allocation->pages[index].constant ||
            !page_is_writable(&run.allocation->pages[index]))
            return false;
    return true;
}

static struct run_facts facts_of(struct run run, struct share_terms terms) {
    const uint32_t cell = cell_start(run.first);
    return (struct run_facts){.in_pool = run.in_pool,
                              .constant = is_constant(run),
                              .may_commit = settings.mode != MODE_READ,
                              .may_grow = run_may_grow(run.allocation->pages + cell,
                                                       cell_end(run.allocation, cell) - cell,
                                                       run.first - cell, run.end - cell),
                              .load_is_over = terms.load_is_over,
                              .worth_committing = terms.worth_committing};
}

static CUresult consider(struct run run, struct share_terms terms, int64_t deadline) {
    switch (run_decide(facts_of(run, terms))) {
    case RUN_SHARE:
        return share_run(run, deadline);
    case RUN_CONSTANT:
        for (uint32_t index = run.first; index < run.end; index++)
            allocation_keep_private(run.allocation, index, REASON_CONSTANT);
        break;
    case RUN_NO_MATCH:
        leave_private(run, REASON_NO_MATCH);
        /* An orphan is attached again once a writer has committed it to the new keeper. */
        if (extent_of(run)->state == EXTENT_SHARED)
            allocation_note_settle(run.allocation, SETTLE_STALLS);
        break;
    case RUN_POSTPONE:
        allocation_note_settle(run.allocation, SETTLE_POSTPONES);
        process.activity.wants_finish = true;
        break;
    case RUN_TOO_SMALL:
        leave_private(run, REASON_SMALL);
        break;
    }
    return CUDA_SUCCESS;
}

/* The pool may have cut the same bytes in other places, and then its cuts are taken. */
static CUresult share_pages(struct allocation *allocation, uint32_t first, uint32_t end,
                            struct share_terms terms, int64_t deadline) {
    struct digest digests[MAX_ITEMS] = {0};
    uint8_t marks[MAX_ITEMS];
    const uint32_t count = end - first;
    for (uint32_t i = 0; i < count; i++)
        digests[i] = allocation->pages[first + i].digest;
    const struct place place = allocation_place(allocation, first, end);
    if (!request_cover(&place, digests, marks)) {
        leave_private((struct run){.allocation = allocation, .first = first, .end = end},
                      REASON_NO_KEEPER);
        return CUDA_SUCCESS;
    }
    CUresult result = CUDA_SUCCESS;
    for (uint32_t i = 0, next = 0; i < count && result == CUDA_SUCCESS; i = next) {
        const bool in_pool = marks[i] != COVER_NONE;
        for (next = i + 1; next < count && marks[next] == (in_pool ? COVER_MORE : COVER_NONE);)
            next++;
        result = consider((struct run){allocation, first + i, first + next, digests + i, in_pool},
                          terms, deadline);
    }
    return result;
}

static bool is_candidate(const struct allocation *allocation, uint32_t index) {
    const struct page *page = &allocation->pages[index];
    return page->state == PAGE_UPLOADED && !page_is_absent(page) &&
           (page->extent->state == EXTENT_SHARED
                ? extent_is_orphan(page->extent)
                : page->reason != REASON_UNUSED && page->reason != REASON_PINNED);
}

/* Another device may address an excluded page's memory, and cutting its extent would replace it. */
static bool has_excluded_page(const struct allocation *allocation, const struct extent *extent) {
    for (uint32_t index = extent->first; index < extent->end; index++)
        if (allocation->pages[index].excluded)
            return true;
    return false;
}

/* Gives their reason to the private weights of a cell that are not to be shared at present. */
static void set_aside(struct allocation *allocation, uint32_t first, uint32_t end) {
    for (uint32_t index = first; index < end; index++) {
        const struct page *page = &allocation->pages[index];
        if (page->state != PAGE_UPLOADED || page_is_absent(page) ||
            page->extent->state == EXTENT_SHARED)
            continue;
        if (has_excluded_page(allocation, page->extent))
            allocation_set_reason(allocation, index, index + 1, REASON_PINNED);
        else if (page_is_unused(allocation, index))
            allocation_set_reason(allocation, index, index + 1, REASON_UNUSED);
        else if (page->reason == REASON_UNUSED)
            allocation_set_reason(allocation, index, index + 1, REASON_PENDING);
    }
}

CUresult share_cell(struct allocation *allocation, uint32_t first, struct share_terms terms,
                    int64_t deadline) {
    const uint32_t last = cell_end(allocation, first);
    /* Its copies may yet be dropped for the shared extents. The settle that judges it comes back.
     */
    if (trial_is_pending(allocation))
        return CUDA_SUCCESS;
    set_aside(allocation, first, last);
    CUresult result = CUDA_SUCCESS;
    for (uint32_t start = first, end = first; start < last && !result; start = ++end) {
        while (end < last && is_candidate(allocation, end))
            end++;
        if (end > start)
            result = share_pages(allocation, start, end, terms, deadline);
    }
    request_flush_releases();
    return result;
}
