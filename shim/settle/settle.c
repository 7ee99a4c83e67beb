#include "shim/settle/settle.h"

#include <pthread.h>

#include "shim/guard/trial.h"
#include "shim/load/partial_page.h"
#include "shim/settle/share.h"
#include "shim/settle/summary.h"
#include "shim/space/backing.h"
#include "shim/space/readback.h"
#include "shim/space/usage.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"
#include "shim/sync/process.h"

#define COMMIT_PATIENCE (5 * SECOND)
#define COMMIT_INTERVAL 10
#define EXIT_PATIENCE_SECONDS 5

/* Does a little for the allocation from *page on, and advances *page. */
typedef CUresult walk_step(struct allocation *allocation, uint32_t *page);

static pthread_mutex_t settling = PTHREAD_MUTEX_INITIALIZER;
static struct share_terms terms;

bool settle_is_wanted(const struct allocation *allocation, int64_t now) {
    return allocation->life == ALLOCATION_LIVE &&
           (trial_first_page(allocation) != NO_PAGE ||
            (allocation->has_news && now - allocation->uploaded_at >= QUIET_TIME));
}

static bool has_rewritten(const struct allocation *allocation) {
    for (uint32_t index = 0; index < allocation->page_count; index++)
        if (allocation->pages[index].state == PAGE_MUTABLE && allocation->pages[index].copied)
            return !allocation->pinned;
    return false;
}

static bool has_work(const struct allocation *allocation, enum settle_kind kind) {
    if (kind == SETTLE_COMMIT && (allocation->left_over || has_rewritten(allocation)))
        return true;
    if (allocation->weights_end == allocation->base)
        return false;
    if (kind == SETTLE_RETRY)
        return allocation->stalled;
    if (allocation->postponed && (kind == SETTLE_FINISH || kind == SETTLE_COMMIT))
        return true;
    return settle_is_wanted(allocation, kind >= SETTLE_ON_DEMAND ? FOREVER : clock_now());
}

/* What was left over comes along, since small bursts add up. */
static bool choose(enum settle_kind kind) {
    bool any = false;
    for (struct allocation *next = arena.allocations; next; next = next->next) {
        if (next->weights_end == next->base) {
            trial_dismiss(next);
            next->has_news = next->left_over = next->stalled = false;
        }
        next->chosen = next->life == ALLOCATION_LIVE && has_work(next, kind);
        any |= next->chosen;
    }
    for (struct allocation *next = arena.allocations; next && any; next = next->next)
        next->chosen |=
            next->life == ALLOCATION_LIVE && (next->left_over || trial_first_page(next) != NO_PAGE);
    return any;
}

static CUresult walk(walk_step *step) {
    CUresult result = CUDA_SUCCESS;
    for (arena_walk = (struct walk){arena.allocations, 0}; arena_walk.allocation && !result;) {
        struct allocation *allocation = arena_walk.allocation;
        if (!allocation->chosen || allocation->life != ALLOCATION_LIVE ||
            arena_walk.page >= allocation->page_count) {
            arena_walk = (struct walk){allocation->next, 0};
            continue;
        }
        result = core.exiting ? CUDA_ERROR_DEINITIALIZED : step(allocation, &arena_walk.page);
        core_yield();
    }
    arena_walk = (struct walk){0};
    return result;
}

static bool needs_look(const struct allocation *allocation, const struct page *page) {
    if (page_is_absent(page) || page->extent->state == EXTENT_SHARED || page->round == core.round)
        return false;
    bool kernels_have_run = core.launched || allocation->launch_era != core.launch_era ||
                            trial_first_page(allocation) != NO_PAGE;
    return page->state == PAGE_CLAIMED || (page->state == PAGE_UPLOADED && kernels_have_run);
}

/* While the pages are still writable, so that memory which a kernel keeps writing is never sealed.
 */
static CUresult look(struct allocation *allocation, uint32_t *next) {
    while (*next < allocation->page_count && !needs_look(allocation, &allocation->pages[*next]))
        ++*next;
    if (*next == allocation->page_count)
        return CUDA_SUCCESS;
    const uint32_t index = (*next)++;
    struct page *page = &allocation->pages[index];
    struct page_facts facts;
    CUresult result = readback_examine(allocation, index, index + 1, &facts);
    if (result != CUDA_SUCCESS)
        return result;
    if (page->state == PAGE_CLAIMED) {
        bool had_news = allocation->has_news;
        allocation_learn(allocation, index, facts);
        allocation->has_news = had_news;
    } else if (!digest_equal(facts.digest, page->digest) && page_is_writable(page)) {
        trial_blame(allocation, index);
    }
    return CUDA_SUCCESS;
}

static void claim_rewritten(struct allocation *allocation) {
    const bool had_news = allocation->has_news;
    for (uint32_t index = 0; index < allocation->page_count; index++) {
        struct page *page = &allocation->pages[index];
        if (page->state == PAGE_MUTABLE && page->copied && !page->excluded) {
            allocation_apply(allocation, index, PAGE_GETS_CLAIM);
            page->round = 0;
        }
    }
    allocation->has_news = had_news;
}

/* A small burst is still weights if it is the rest of a model, and not an input in a scratch
 * buffer. */
static bool belongs_to_model(const struct allocation *allocation) {
    bool scratch = false;
    for (uint32_t index = 0; index < allocation->page_count; index++) {
        if (allocation->pages[index].was_shared)
            return true;
        scratch |= allocation->pages[index].state == PAGE_MUTABLE;
    }
    return allocation->marked || (core.loading && core.has_shared && !scratch);
}

static CUresult share(struct allocation *allocation, uint32_t *next) {
    const uint32_t first = *next;
    *next = cell_end(allocation, first);
    struct share_terms own = terms;
    own.worth_committing = terms.worth_committing || belongs_to_model(allocation);
    return share_cell(allocation, first, own);
}

static uint64_t burst_bytes(void) {
    uint64_t pages = 0;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        for (uint32_t index = 0; next->chosen && index < next->page_count; index++)
            pages += next->pages[index].state == PAGE_UPLOADED &&
                     !page_is_absent(&next->pages[index]) &&
                     next->pages[index].extent->state != EXTENT_SHARED;
    return pages * arena.page_size;
}

static CUresult look_and_share(enum settle_kind kind) {
    CUresult result = drain_begin();
    if (result != CUDA_SUCCESS)
        return result;
    core.round++;
    core.epoch++;
    drain_end();
    for (struct allocation *next = arena.allocations; next; next = next->next)
        if (next->chosen)
            next->has_news = next->left_over = next->stalled = next->postponed = false;

    result = walk(look);
    if (result == CUDA_SUCCESS)
        trial_judge_all();
    if (result == CUDA_SUCCESS && kind == SETTLE_COMMIT) {
        for (struct allocation *next = arena.allocations; next; next = next->next)
            if (next->chosen && !next->pinned)
                claim_rewritten(next);
        result = walk(look);
    }
    terms.load_is_over = kind != SETTLE_QUIET && kind != SETTLE_ON_DEMAND;
    terms.worth_committing = kind == SETTLE_COMMIT || burst_bytes() >= SMALLEST_BURST;
    if (result == CUDA_SUCCESS)
        result = walk(share);
    for (struct allocation *next = arena.allocations; next && result; next = next->next)
        next->has_news |= next->chosen;
    readback_rest();
    return result;
}

/* An allocation that was wrongly taken for weights must not fault when a kernel reaches it through
 * a pointer that the guard cannot see. */
static void back_the_unwritten(void) {
    for (struct allocation *next = arena.allocations; next; next = next->next) {
        if (next->life != ALLOCATION_LIVE)
            continue;
        if (next->absent_pages &&
            pages_bytes(next->absent_pages) <=
                MIN(device_free_bytes(next->device), tally_headroom(next->device, COUNT_UNWRITTEN)))
            backing_realise_all(next);
        if (!next->absent_pages && next->weights_end == next->base)
            allocation_set_predicted(next, false);
    }
}

void settle_give_up(void) {
    core.loading = false;
    for (struct device *device = devices; device; device = device->next)
        election_resign(&device->election);
}

static CUresult run(enum settle_kind kind) {
    const int64_t start = clock_now();
    const bool wanted_finish = core.activity.wants_finish;
    for (struct allocation *next = arena.allocations; next && core.unfinished; next = next->next)
        if (next->life == ALLOCATION_LIVE)
            arrival_complete(next, 0, next->page_count);
    if (kind == SETTLE_FINISH) {
        arrival_flush();
        core.activity.wants_finish = false;
    }
    CUresult result = CUDA_SUCCESS;
    if (choose(kind)) {
        result = look_and_share(kind);
        if (result == CUDA_SUCCESS && kind != SETTLE_RETRY)
            core.settles++;
        if (result == CUDA_SUCCESS)
            announce_settle(start, kind != SETTLE_RETRY);
    } else if (kind != SETTLE_RETRY) {
        core.activity.first_trial = 0;
    }
    core.activity.wants_finish |= result != CUDA_SUCCESS && wanted_finish;

    /* If uploads went on meanwhile, the model is not whole yet. */
    const bool finished = kind == SETTLE_FINISH && !core.activity.wants_finish;
    if (result == CUDA_SUCCESS && finished) {
        back_the_unwritten();
        announce_unparked();
    }
    if (result == CUDA_SUCCESS && (finished || kind == SETTLE_COMMIT)) {
        arrival_rest();
        /* Before the locks go, so that those who waited find it so. */
        if (core.has_shared)
            request_ready();
        settle_give_up();
    }
    return result;
}

CUresult settle(enum settle_kind kind) {
    if (!arena.size)
        return CUDA_SUCCESS;
    pthread_mutex_lock(&settling);
    CUresult result = CUDA_ERROR_DEINITIALIZED;
    if (!core.exiting) {
        core_lock();
        result = run(kind);
        core_unlock();
    }
    pthread_mutex_unlock(&settling);
    return result;
}

CUresult settle_commit(void) {
    const int64_t deadline = clock_now() + COMMIT_PATIENCE;
    CUresult result = CUDA_SUCCESS;
    while ((result = settle(SETTLE_COMMIT)) == RESULT_BUSY && !capture_open_on_this_thread() &&
           clock_now() < deadline)
        clock_sleep(COMMIT_INTERVAL);
    return result;
}

void settle_stop(void) {
    core.exiting = true;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += EXIT_PATIENCE_SECONDS;
    if (pthread_mutex_timedlock(&settling, &deadline) == 0)
        pthread_mutex_unlock(&settling);
}
