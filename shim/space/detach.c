#include "shim/space/detach.h"

#include <stdio.h>

#include "shim/base/text.h"
#include "shim/space/remap.h"
#include "shim/space/usage.h"
#include "shim/sync/drain.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

static struct extent *read_only_from(struct detachment detachment, uint32_t index) {
    for (; index < detachment.end; index++)
        if (page_is_read_only(&detachment.allocation->pages[index]))
            return detachment.allocation->pages[index].extent;
    return NULL;
}

size_t detach_bytes(struct detachment detachment) {
    size_t bytes = 0;
    for (const struct extent *extent = read_only_from(detachment, detachment.first); extent;
         extent = read_only_from(detachment, extent->end))
        bytes += extent_bytes(extent);
    return bytes;
}

static void note_detached(struct detachment detachment, const struct extent *extent,
                          bool in_place) {
    struct allocation *allocation = detachment.allocation;
    allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
    process.detaches++;
    if (!detachment.kernel)
        activity_change(&process.activity, clock_now());
    log_debug("detached %s at %#llx %s, for %s", text_gib(extent_bytes(extent)).text,
              page_address(allocation, extent->first), in_place ? "in place" : "by copy",
              detachment.kernel ? detachment.kernel : "a write");
    if (!trace_enabled)
        return;
    char name[2048], quoted[sizeof name + 2] = "null";
    if (detachment.kernel) {
        text_json(name, sizeof name, detachment.kernel);
        snprintf(quoted, sizeof quoted, "\"%s\"", name);
    }
    trace_write("detach", "\"gpu\":%d,\"address\":%llu,\"size\":%zu,\"kernel\":%s,\"in_place\":%s",
                allocation->device->ordinal, page_address(allocation, extent->first),
                extent_bytes(extent), quoted, in_place ? "true" : "false");
}

/* Asks for as many as one request holds, and returns the page to go on from. A kernel that only may
 * write does not take extents from under a process that is about to attach them. */
static uint32_t withdraw_some(struct detachment detachment, uint32_t index) {
    const uint64_t keeper = client_keeper();
    struct extent *extents[MAX_ITEMS];
    uint64_t ids[MAX_ITEMS];
    size_t count = 0;
    for (struct extent *extent = NULL;
         count < MAX_ITEMS && (extent = read_only_from(detachment, index)); index = extent->end)
        if (extent->state == EXTENT_SHARED && extent->reference.keeper == keeper) {
            extents[count] = extent;
            ids[count++] = extent->reference.extent;
        }
    uint8_t withdrawn[MAX_ITEMS];
    if (count)
        request_withdraw(keeper, ids, count, detachment.kernel != NULL, withdrawn);
    for (size_t i = 0; i < count; i++)
        if (withdrawn[i]) {
            extent_apply(extents[i], EXTENT_GETS_WITHDRAW);
            extents[i]->reference = (struct reference){0};
            process.usage_version++;
        }
    return count == MAX_ITEMS ? index : detachment.end;
}

void detach_withdraw(struct detachment detachment) {
    for (uint32_t index = detachment.first; index < detachment.end;)
        index = withdraw_some(detachment, index);
}

void detach_in_place(struct detachment detachment) {
    detach_withdraw(detachment);
    bool any = false;
    for (struct extent *extent = read_only_from(detachment, detachment.first); extent;
         extent = read_only_from(detachment, extent->end))
        if (extent->state == EXTENT_SEALED &&
            remap_unseal(detachment.allocation, extent) == CUDA_SUCCESS) {
            note_detached(detachment, extent, true);
            any = true;
        }
    /* A settle will most likely commit these extents again in a second. Acting as the writer makes
     * a new replica wait for that, and not upload a second copy. */
    if (any && detachment.kernel)
        election_resume(&detachment.allocation->device->election);
}

size_t detach_next_bytes(struct detachment detachment) {
    const struct extent *extent = read_only_from(detachment, detachment.first);
    return extent ? extent_bytes(extent) : 0;
}

CUresult detach_next_by_copy(struct detachment detachment, struct extent **loans,
                             int64_t deadline) {
    struct allocation *allocation = detachment.allocation;
    struct extent *extent = read_only_from(detachment, detachment.first);
    struct exchange exchange;
    CUresult result =
        remap_prepare_copy(&exchange, allocation, extent->first, extent->end, deadline);
    if (result == CUDA_SUCCESS)
        result = remap_apply(&exchange);
    if (result == CUDA_SUCCESS)
        note_detached(detachment, extent, false);
    if (result == CUDA_SUCCESS && loans && extent->state == EXTENT_SHARED) {
        exchange.spent = NULL;
        extent_apply(extent, EXTENT_GETS_LOAN);
        extent->lent_at = page_address(allocation, extent->first);
        extent->lender = allocation->serial;
        extent->next_spent = *loans;
        *loans = extent;
    }
    remap_finish(&exchange);
    return result;
}

struct allocation *detach_lender(const struct extent *loan) {
    struct allocation *allocation = allocation_at(loan->lent_at);
    if (!allocation || allocation->serial != loan->lender || allocation->life != ALLOCATION_LIVE)
        return NULL;
    const struct extent *copy = allocation->pages[loan->first].extent;
    return copy->state == EXTENT_PRIVATE && copy->first == loan->first && copy->end == loan->end
               ? allocation
               : NULL;
}

void detach_undo(struct allocation *allocation, struct extent *loan) {
    struct exchange exchange = remap_prepare_attach(allocation, loan);
    remap_apply(&exchange);
    remap_finish(&exchange);
}

static CUresult detach_by_copy(struct detachment detachment, int64_t deadline) {
    CUresult result = CUDA_SUCCESS;
    while (result == CUDA_SUCCESS && detach_next_bytes(detachment))
        result = detach_next_by_copy(detachment, NULL, deadline);
    request_flush_releases();
    return result;
}

CUresult detach_for_write(struct allocation *allocation, uint32_t first, uint32_t end,
                          int64_t deadline) {
    const struct detachment detachment = {allocation, first, end, NULL};
    if (!read_only_from(detachment, first))
        return CUDA_SUCCESS;
    DRAIN_SCOPE(drained);
    if (drained != CUDA_SUCCESS)
        return drained;
    detach_in_place(detachment);
    const size_t bytes = detach_bytes(detachment);
    return bytes > usage_headroom(allocation->device, COUNT_UNWRITTEN)
               ? usage_refuse(allocation->device, bytes)
               : detach_by_copy(detachment, deadline);
}
