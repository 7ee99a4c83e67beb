#include "shim/settle/batch.h"

#include <utlist.h>

#include "shim/guard/trial.h"
#include "shim/settle/rest.h"
#include "shim/space/contents.h"
#include "shim/space/move.h"
#include "shim/space/offers.h"
#include "shim/space/readback.h"
#include "shim/space/usage.h"
#include "shim/sync/gate.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

enum stage {
    STAGE_SEAL,
    STAGE_DIGEST,
    STAGE_ATTACH,
    STAGE_UNSEAL,
    STAGE_DONE
};

struct item {
    struct run run;
    struct device *device;
    uint64_t serial, stamps[2]; /* of its allocation, and of the extents at its ends */
    enum stage stage;
    struct moves moves;
    struct item *prev, *next;
    bool changed[]; /* the pages that differed from their digest when they were sealed */
};

static struct item *items;
/* Of the items that were added since the last closing. */
static uint64_t added_bytes, copied_bytes;
static bool was_overtaken;

bool page_is_candidate(const struct allocation *allocation, uint32_t index) {
    const struct page *page = &allocation->pages[index];
    return page->state == PAGE_UPLOADED && !page_is_absent(page) &&
           (page->extent->state == EXTENT_SHARED
                ? extent_is_orphan(page->extent)
                : page->reason != REASON_UNUSED && page->reason != REASON_PINNED);
}

void run_leave_private(struct run run, enum reason reason) {
    allocation_set_reason(run.allocation, run.first, run.end, reason);
    const bool may_pass = reason != REASON_SMALL && reason != REASON_NO_MATCH;
    allocation_note_settle(run.allocation, may_pass ? SETTLE_STALLS : SETTLE_LEAVES_OVER);
}

static struct extent *first_extent(struct run run) {
    return run.allocation->pages[run.first].extent;
}

static struct extent *last_extent(struct run run) {
    return run.allocation->pages[run.end - 1].extent;
}

static void enter_stage(struct item *item, enum stage stage) {
    item->stage = stage;
    item->stamps[0] = first_extent(item->run)->stamp;
    item->stamps[1] = last_extent(item->run)->stamp;
}

static bool is_live(const struct item *item) {
    const struct allocation *allocation = item->run.allocation;
    return allocation->serial == item->serial && allocation->life == ALLOCATION_LIVE;
}

static bool is_untouched(const struct item *item) {
    const struct run run = item->run;
    if (!is_live(item) || trial_is_pending(run.allocation))
        return false;
    /* First, since a slab's page may have lost its extent. */
    for (uint32_t index = run.first; index < run.end; index++)
        if (!page_is_candidate(run.allocation, index))
            return false;
    return first_extent(run)->stamp == item->stamps[0] &&
           last_extent(run)->stamp == item->stamps[1] &&
           !extent_has_excluded_page(run.allocation, first_extent(run)) &&
           !extent_has_excluded_page(run.allocation, last_extent(run));
}

static void settle_again(struct allocation *allocation) {
    allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
    process.activity.wants_finish = true;
}

/* Drops the item if the program has touched it. */
static bool goes_on(struct item *item) {
    if (item->stage != STAGE_DONE && !is_untouched(item)) {
        if (is_live(item))
            settle_again(item->run.allocation);
        item->stage = STAGE_DONE;
    }
    return item->stage != STAGE_DONE;
}

static enum reason report_error(const char *action, CUresult result) {
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return REASON_NO_ROOM;
    if (result == RESULT_BUSY)
        return REASON_PENDING;
    trouble_report_result(action, result);
    return REASON_DRIVER_ERROR;
}

static void abandon(struct item *item, enum reason reason) {
    run_leave_private(item->run, reason);
    enter_stage(item, first_extent(item->run)->state == EXTENT_SEALED ? STAGE_UNSEAL : STAGE_DONE);
}

/* -- Adding -- */

static struct pages pages_of(struct run run) {
    return (struct pages){run.allocation, run.first, run.end};
}

static size_t run_copied_bytes(struct run run) {
    const struct extent *first = first_extent(run);
    if (pages_are_one_extent(pages_of(run)) && (run.in_pool || extent_can_be_exported(first)))
        return 0;
    return pages_bytes(last_extent(run)->end - first->first);
}

/* What lies beside the weights is private memory, and exists twice for a moment. A call that waits
 * for room comes first. */
static bool run_copy_fits(struct run run, size_t copied) {
    const struct device *device = run.allocation->device;
    return !device->room_waiters &&
           copied - pages_size(pages_of(run)) <= usage_headroom(device, COUNT_UNWRITTEN) &&
           device_has_room(device, copied);
}

static bool is_on_host(struct run run) {
    for (uint32_t index = run.first; index < run.end; index++)
        if (run.allocation->pages[index].extent->stands_in_on)
            return true;
    return false;
}

/* A copy replaces all of the extents that it cuts. */
static bool is_about_to_be_replaced(struct run run) {
    const struct item *last = items ? items->prev : NULL;
    return last && last->stage == STAGE_SEAL && last->moves.list &&
           last->serial == run.allocation->serial && last->moves.list->pages.end > run.first;
}

bool batch_add(struct run run, struct terms terms) {
    struct device *device = run.allocation->device;
    /* Moving it back brings on the next settle. */
    if (!run.in_pool && is_on_host(run)) {
        allocation_set_reason(run.allocation, run.first, run.end, REASON_NO_ROOM);
        allocation_note_settle(run.allocation, SETTLE_LEAVES_OVER);
        return true;
    }
    DEVICE_SCOPE(device);
    const size_t bytes = pages_size(pages_of(run));
    const size_t copied = run_copied_bytes(run);
    const bool fits = !copied || run_copy_fits(run, copied);
    if (items && (!fits || added_bytes + bytes > SEALED_AT_ONCE ||
                  copied_bytes + copied > CELL_SIZE || is_about_to_be_replaced(run)))
        return false;
    struct item *item = fits ? calloc(1, sizeof *item + (run.end - run.first)) : NULL;
    if (!item) {
        run_leave_private(run, REASON_NO_ROOM);
        return true;
    }
    *item = (struct item){.run = run, .device = device, .serial = run.allocation->serial};
    /* One that is sealed already may be so only in part, after a failure of the driver. */
    enter_stage(item,
                copied || first_extent(run)->state != EXTENT_SHARED ? STAGE_SEAL : STAGE_DIGEST);
    const CUresult result =
        copied ? moves_add_copy(&item->moves, pages_of(run), terms) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS) {
        moves_finish(&item->moves);
        abandon(item, report_error("make weights read-only", result));
    }
    added_bytes += bytes;
    copied_bytes += copied;
    DL_APPEND(items, item);
    return true;
}

/* -- With the gate closed -- */

static CUresult apply_move(struct item *item) {
    const struct move *move = item->moves.list;
    return move && !move_is_current(move) ? RESULT_BUSY : moves_apply(&item->moves);
}

static void seal(struct item *item) {
    CUresult result = apply_move(item);
    if (result == CUDA_SUCCESS && item->run.stays_writable) {
        item->stage = STAGE_DONE;
        settle_again(item->run.allocation);
        return;
    }
    if (result == CUDA_SUCCESS)
        result = extent_seal(item->run.allocation, first_extent(item->run));
    if (result == CUDA_SUCCESS)
        enter_stage(item, STAGE_DIGEST);
    else
        abandon(item, report_error("make weights read-only", result));
}

static void attach(struct item *item) {
    const CUresult result = apply_move(item);
    if (result == CUDA_SUCCESS)
        item->stage = STAGE_DONE;
    else
        abandon(item, report_error("map the pool's memory", result));
}

/* If something wrote between the look and the seal, the other pages get another turn. */
static void unseal(struct item *item) {
    const struct run run = item->run;
    item->stage = STAGE_DONE;
    if (extent_unseal(run.allocation, first_extent(run)) != CUDA_SUCCESS ||
        !memchr(item->changed, true, run.end - run.first))
        return;
    allocation_set_reason(run.allocation, run.first, run.end, REASON_PENDING);
    for (uint32_t index = run.first; index < run.end; index++)
        if (item->changed[index - run.first])
            allocation_keep_private(run.allocation, index, REASON_KERNEL_WROTE);
    settle_again(run.allocation);
}

static bool needs_closing(const struct item *item) {
    return item->stage != STAGE_DIGEST && item->stage != STAGE_DONE;
}

/* From *next on, until the program has been held up for long enough. Each closing waits for the end
 * of one of its steps, so a program with long steps gets fewer and longer ones. */
static CUresult remap_some(struct item **next, int64_t patience) {
    static void (*const remaps[])(struct item *) = {
        [STAGE_SEAL] = seal, [STAGE_ATTACH] = attach, [STAGE_UNSEAL] = unseal};
    const int64_t start = clock_now();
    REST_SCOPE(rested, patience);
    const int64_t step = clock_now() - start,
                  deadline = start + step + MAX(step, CLOSING_ALLOWANCE);
    for (; *next && rested == CUDA_SUCCESS; *next = (*next)->next) {
        if (clock_now() > deadline && gate_has_waiters())
            break;
        if (goes_on(*next) && needs_closing(*next)) {
            DEVICE_SCOPE((*next)->device);
            remaps[(*next)->stage](*next);
        }
    }
    return rested;
}

/* `patience` is for all its closings together. */
static CUresult remap_all(int64_t patience) {
    const int64_t start = clock_now();
    for (struct item *first = items, *next = NULL; first; first = next) {
        next = needs_closing(first) ? first : first->next;
        if (next == first) {
            const CUresult result = remap_some(&next, patience - (clock_now() - start));
            if (result != CUDA_SUCCESS)
                return result;
            /* Before the old extents go, so that a taker never finds their pages missing. */
            offers_update();
        }
        for (; first != next; first = first->next)
            moves_finish(&first->moves);
    }
    return CUDA_SUCCESS;
}

/* -- With the gate open -- */

static void publish(struct item *item, const struct digest *digests) {
    const struct run run = item->run;
    struct extent *extent = first_extent(run), *held = NULL;
    CUresult error = CUDA_SUCCESS;
    const enum commit_outcome outcome =
        extent_publish(run.allocation, extent, digests, &held, &error);
    if (held && (error = moves_add(&item->moves, run.allocation, held, true)) == CUDA_SUCCESS) {
        item->stage = STAGE_ATTACH;
    } else if (outcome == COMMIT_DUPLICATE) {
        abandon(item, report_error("import memory from the keeper", error));
    } else if (outcome == COMMIT_OVERTAKEN) {
        abandon(item, REASON_PENDING);
        was_overtaken = true;
    } else if (outcome == COMMIT_DECLINED && error != CUDA_SUCCESS) {
        abandon(item, report_error("export memory for the keeper", error));
    } else if (outcome == COMMIT_DECLINED) {
        if (extent->state == EXTENT_SEALED && settings.mode != MODE_READ && client_is_connected())
            trouble_report_keeper(&(struct failure){"the keeper is out of memory or descriptors"});
        abandon(item, REASON_NO_KEEPER);
    } else {
        item->stage = STAGE_DONE;
        if (outcome == COMMIT_LOST)
            run_leave_private(run, REASON_NO_KEEPER);
    }
}

/* These are the digests that count: they were taken when nothing could change the pages. */
static void compare_and_publish(struct item *item, const struct page_facts *facts) {
    const struct run run = item->run;
    struct digest digests[MAX_ITEMS];
    bool any = false;
    for (uint32_t i = 0; i < run.end - run.first; i++) {
        digests[i] = run.allocation->pages[run.first + i].digest;
        any |= item->changed[i] = !digest_equal(facts[i].digest, digests[i]);
    }
    if (any)
        abandon(item, REASON_KERNEL_WROTE);
    else
        publish(item, digests);
}

/* Takes as many items of one GPU as are digested at once. Returns the next. */
static struct item *digest_some(struct item *first) {
    CUdeviceptr addresses[MAX_ITEMS] = {0};
    struct page_facts facts[MAX_ITEMS];
    uint32_t count = 0;
    struct item *stop = first;
    for (; stop && stop->device == first->device; stop = stop->next) {
        const struct run run = stop->run;
        if (stop->stage != STAGE_DIGEST || !goes_on(stop))
            continue;
        if (count + (run.end - run.first) > readback_batch_pages(first->device))
            break;
        for (uint32_t index = run.first; index < run.end; index++)
            addresses[count++] = page_address(run.allocation, index);
    }
    const CUresult result = readback_digest_unlocked(first->device, addresses, count, facts);
    count = 0;
    for (struct item *item = first; item != stop; item = item->next) {
        if (item->stage != STAGE_DIGEST)
            continue;
        const struct page_facts *its_facts = facts + count;
        count += item->run.end - item->run.first;
        if (!goes_on(item))
            continue;
        if (result == CUDA_SUCCESS)
            compare_and_publish(item, its_facts);
        else
            abandon(item, report_error("make weights read-only", result));
    }
    return stop;
}

static void remove_items(bool all) {
    for (struct item *item = items, *next = NULL; item; item = next) {
        next = item->next;
        if (!all && item->stage != STAGE_DONE)
            continue;
        moves_finish(&item->moves);
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a lone head is its own `prev` */
        DL_DELETE(items, item);
        free(item);
    }
    added_bytes = copied_bytes = 0;
    request_flush_releases();
}

/* A neighbour may be waiting for their memory, and does so for CALL_PATIENCE. */
static void drop_copies(void) {
    for (struct item *item = items; item; item = item->next)
        if (item->moves.announced_gpus) {
            if (goes_on(item))
                abandon(item, REASON_PENDING);
            moves_finish(&item->moves);
        }
}

CUresult batch_advance(void) {
    CUresult result = remap_all(copied_bytes ? CALL_PATIENCE / 2 : FOREVER);
    if (result == RESULT_BUSY && rest_may_wait_on()) {
        drop_copies();
        result = remap_all(FOREVER);
    }
    if (result != CUDA_SUCCESS)
        return result;
    for (struct item *item = items; item && !process.exiting; memory_lock_yield())
        item = digest_some(item);
    remove_items(false);
    return process.exiting ? CUDA_ERROR_DEINITIALIZED : CUDA_SUCCESS;
}

CUresult batch_finish(CUresult result) {
    while (items && result == CUDA_SUCCESS)
        result = batch_advance();
    remove_items(true);
    /* The settle is then run again, and finds the neighbour's extents. */
    if (result == CUDA_SUCCESS && was_overtaken)
        result = RESULT_BUSY;
    was_overtaken = false;
    return result;
}
