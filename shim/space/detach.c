#include "shim/space/detach.h"

#include <stdio.h>
#include <utlist.h>

#include "shim/base/log.h"
#include "shim/space/move.h"
#include "shim/space/usage.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

static struct extent *spent;
/* The copies that wait for a drain, and the loans that have come back in one. */
static struct moves spares, returns;
static uint64_t batch_of_spares = 1;
static THREAD_LOCAL bool made_spares;

static struct extent *read_only_from(struct detachment detachment, uint32_t index) {
    for (; index < detachment.end; index++)
        if (page_is_read_only(&detachment.allocation->pages[index]))
            return detachment.allocation->pages[index].extent;
    return NULL;
}

bool detach_is_due(struct detachment detachment) {
    return read_only_from(detachment, detachment.first);
}

static bool goes_in_place(const struct extent *extent) {
    return extent->state == EXTENT_SEALED && !extent->stays_sealed;
}

static struct extent *next_from(struct detachment detachment, uint32_t index, bool prepared) {
    struct extent *extent = read_only_from(detachment, index);
    while (extent && (goes_in_place(extent) || extent->copied_in == batch_of_spares) != prepared)
        extent = read_only_from(detachment, extent->end);
    return extent;
}

size_t detach_bytes(struct detachment detachment) {
    size_t bytes = 0;
    for (const struct extent *extent = next_from(detachment, detachment.first, false); extent;
         extent = next_from(detachment, extent->end, false))
        bytes += extent_bytes(extent);
    return bytes;
}

size_t detach_next_bytes(struct detachment detachment) {
    const struct extent *extent = next_from(detachment, detachment.first, false);
    return extent ? extent_bytes(extent) : 0;
}

bool detach_is_prepared(struct detachment detachment) {
    return next_from(detachment, detachment.first, true);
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

/* Asks for as many at a time as one request holds. A kernel that only may write does not take
 * extents from under a process that is about to attach them. */
void detach_withdraw(struct detachment detachment) {
    for (struct extent *next = read_only_from(detachment, detachment.first); next;) {
        const uint64_t keeper = client_keeper();
        struct extent *extents[MAX_ITEMS];
        uint64_t ids[MAX_ITEMS];
        size_t count = 0;
        for (; next && count < MAX_ITEMS; next = read_only_from(detachment, next->end))
            if (next->state == EXTENT_SHARED && next->reference.keeper == keeper) {
                extents[count] = next;
                ids[count++] = next->reference.extent;
            }
        uint8_t withdrawn[MAX_ITEMS];
        if (count)
            request_withdraw(keeper, ids, count, detachment.kernel != NULL, withdrawn);
        for (size_t i = 0; i < count; i++)
            if (withdrawn[i]) {
                extent_apply(extents[i], EXTENT_GETS_WITHDRAW);
                extents[i]->reference = (struct reference){0};
                extents[i]->offered = (struct digest){0};
                process.usage_version++;
            }
    }
}

void detach_prepare_in_place(struct detachment detachment) {
    detach_withdraw(detachment);
    const struct extent *extent = read_only_from(detachment, detachment.first);
    while (extent && !goes_in_place(extent))
        extent = read_only_from(detachment, extent->end);
    if (!extent)
        return;
    /* If the drain never comes, a settle gives them back to the pool. */
    allocation_note_settle(detachment.allocation, SETTLE_SEES_CHANGE);
    if (!detachment.kernel) {
        activity_change(&process.activity, clock_now());
        return;
    }
    activity_trial(&process.activity, clock_now());
    /* The next settle will probably commit these extents again. Acting as the writer makes a new
     * replica wait for that, and not upload a second copy. */
    election_resume(&detachment.allocation->device->election);
}

CUresult detach_prepare_next(struct detachment detachment, struct terms terms) {
    struct extent *extent = next_from(detachment, detachment.first, false);
    made_spares = true;
    const CUresult result = moves_add_copy(
        &spares, (struct pages){detachment.allocation, extent->first, extent->end}, terms);
    if (result == CUDA_SUCCESS) {
        extent->copied_in = batch_of_spares;
        spares.list->prev->kernel = detachment.kernel;
    }
    return result;
}

uint64_t detach_headroom(const struct device *device) {
    return excess(usage_headroom(device, COUNT_UNWRITTEN), spares.bytes);
}

void detach_spend(struct extent *extent) {
    LL_PREPEND(spent, extent);
}

CUresult detach_apply_copies(struct extent **loans) {
    const CUresult result = moves_apply(&spares);
    for (struct move *move = spares.list; move; move = move->next) {
        struct extent *old = move->extents;
        if (!move->applied || !old)
            continue;
        move->extents = NULL;
        note_detached((struct detachment){move->pages.allocation, .kernel = move->kernel}, old,
                      false);
        old->is_overwritten = !move->kernel;
        if (loans && old->state == EXTENT_SHARED) {
            extent_apply(old, EXTENT_GETS_LOAN);
            old->lent_at = page_address(move->pages.allocation, old->first);
            old->lender = move->serial;
            LL_PREPEND(*loans, old);
        } else {
            detach_spend(old);
        }
    }
    return result;
}

CUresult detach_apply_in_place(struct detachment detachment) {
    for (struct extent *extent = read_only_from(detachment, detachment.first); extent;
         extent = read_only_from(detachment, extent->end)) {
        if (!goes_in_place(extent))
            continue;
        extent->stays_sealed = extent_unseal(detachment.allocation, extent) != CUDA_SUCCESS;
        if (extent->stays_sealed)
            return RESULT_BUSY;
        note_detached(detachment, extent, true);
    }
    return CUDA_SUCCESS;
}

void detach_tidy(void) {
    for (struct extent *next = NULL; spent; spent = next) {
        next = spent->next;
        extent_destroy(spent);
    }
    moves_finish(&returns);
    moves_tidy(&spares);
    batch_of_spares += !spares.list;
}

bool detach_has_spares(void) {
    return made_spares;
}

void detach_drop_spares(void) {
    if (!made_spares)
        return;
    made_spares = false;
    moves_finish(&spares);
    batch_of_spares++;
}

struct allocation *detach_lender(const struct extent *loan) {
    struct allocation *allocation = allocation_at(loan->lent_at);
    if (!allocation || allocation->serial != loan->lender || allocation->life != ALLOCATION_LIVE)
        return NULL;
    const bool stands = page_is_writable(&allocation->pages[loan->first]) &&
                        pages_are_one_extent((struct pages){allocation, loan->first, loan->end});
    return stands ? allocation : NULL;
}

void detach_undo(struct allocation *allocation, struct extent *loan) {
    if (moves_add(&returns, allocation, loan, true) == CUDA_SUCCESS)
        moves_apply(&returns);
}

static CUresult prepare_copies(struct detachment detachment, struct terms terms) {
    struct device *device = detachment.allocation->device;
    const size_t bytes = detach_bytes(detachment);
    if (bytes > detach_headroom(device))
        return usage_refuse(device, bytes);
    for (const struct extent *extent = NULL;
         (extent = next_from(detachment, detachment.first, false));) {
        const CUresult result = detach_prepare_next(detachment, terms);
        /* Nobody else may have an orphan, and then giving it up makes room for the next copy. */
        if (result != CUDA_SUCCESS ||
            (extent_is_orphan(extent) && !device_has_room(device, detach_bytes(detachment))))
            return result;
    }
    return CUDA_SUCCESS;
}

static CUresult apply_at_rest(struct detachment detachment) {
    DRAIN_SCOPE(drained);
    const CUresult result = drained == CUDA_SUCCESS ? detach_apply_in_place(detachment) : drained;
    return result == CUDA_SUCCESS ? detach_apply_copies(NULL) : result;
}

CUresult detach_for_write(struct allocation *allocation, uint32_t first, uint32_t end,
                          struct terms terms) {
    const struct detachment detachment = {allocation, first, end, NULL};
    CUresult result = CUDA_SUCCESS;
    while (result == CUDA_SUCCESS && detach_is_due(detachment)) {
        if (capture_open_on_this_thread())
            return RESULT_BUSY;
        detach_prepare_in_place(detachment);
        result = prepare_copies(detachment, terms);
        if (result == CUDA_SUCCESS)
            result = apply_at_rest(detachment);
        detach_tidy();
    }
    return result;
}
