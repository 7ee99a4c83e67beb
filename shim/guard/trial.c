#include "shim/guard/trial.h"

#include <stdlib.h>
#include <utlist.h>

#include "shim/space/extent.h"

/* A slot that can never be proven would have its reach detached and shared again for ever. The
 * second time within this period, the reach stays private. */
#define STRIKE_MEMORY (60 * SECOND)
/* If there is no room for that, it runs on shared pages, and is left alone for this long. */
#define TOLERANCE (STRIKE_MEMORY - 10 * SECOND)

enum standing {
    TRIAL_FAIR,       /* it is proven if nothing changed */
    TRIAL_UNPROVABLE, /* it is not, whatever happens */
    TRIAL_VOID,       /* something in its reach changed, and another slot got the blame */
};

struct trial {
    struct suspect suspect;
    enum standing standing;
    uint32_t round, page;
    struct trial *next;
};

static _Atomic uint32_t spoilt_round;

static _Atomic uint8_t *slot_of(const struct trial *trial) {
    return &trial->suspect.kernel->slots[trial->suspect.word];
}

static bool is_due(const struct trial *trial) {
    return trial->round != core.round;
}

static bool is_of(const struct trial *trial, struct suspect suspect) {
    return trial->suspect.kernel == suspect.kernel && trial->suspect.word == suspect.word &&
           trial->suspect.doubtful == suspect.doubtful;
}

bool trial_is_open(const struct allocation *allocation, uint32_t index, struct suspect suspect) {
    for (const struct trial *trial = allocation->pages[index].trials; trial; trial = trial->next)
        if (is_of(trial, suspect) && !is_due(trial))
            return true;
    for (const struct trial *trial = allocation->tolerated; trial; trial = trial->next)
        if (is_of(trial, suspect) && trial->page == index)
            return clock_now() - allocation->struck_at < TOLERANCE;
    return false;
}

void trial_open(struct allocation *allocation, uint32_t index, struct suspect suspect) {
    if (trial_is_open(allocation, index, suspect))
        return;
    struct page *page = &allocation->pages[index];
    allocation->trials_from = MIN(allocation->trials_from, index);
    activity_trial(&core.activity, clock_now());
    struct trial *trial = malloc(sizeof *trial);
    if (!trial)
        return;
    /* Only a page whose contents are known can show a write, and zeros over zeros do not show. */
    bool fair = page->state == PAGE_UPLOADED && !page->constant && !suspect.doubtful;
    *trial = (struct trial){suspect, fair ? TRIAL_FAIR : TRIAL_UNPROVABLE, core.round, index, NULL};
    LL_PREPEND(page->trials, trial);
}

void trial_note_failed_launch(void) {
    spoilt_round = core.round;
}

static void keep_private(struct allocation *allocation, uint32_t first) {
    for (uint32_t index = first; page_address(allocation, index) < allocation->weights_end; index++)
        if (page_holds_weights(&allocation->pages[index]) &&
            page_is_writable(&allocation->pages[index]))
            allocation_give_up(allocation, index, REASON_KERNEL_MAY_WRITE);
}

/* The blame goes to the nearest pointer, and to others into the same upload. Blaming all that could
 * reach the page would let one overwritten input refute every slot that reads the weights before
 * it. */
void trial_blame(struct allocation *allocation, uint32_t index) {
    allocation_give_up(allocation, index, REASON_KERNEL_WROTE);
    uint32_t nearest = index + 1;
    while (nearest > allocation->trials_from && !allocation->pages[nearest - 1].trials)
        nearest--;
    if (nearest-- <= allocation->trials_from)
        return;
    const struct page *page = &allocation->pages[nearest];
    const uint32_t blamed_from = page->upload_end ? page->upload_first : nearest;
    uint32_t reach = nearest;
    for (uint32_t other = allocation->trials_from; other <= nearest; other++)
        for (struct trial *trial = allocation->pages[other].trials; trial; trial = trial->next) {
            trial->standing = TRIAL_VOID;
            if (other < blamed_from)
                continue;
            reach = MIN(reach, other);
            if (atomic_exchange(slot_of(trial), SLOT_REFUTED) != SLOT_REFUTED)
                log_debug("%s may write through byte %zu of its arguments",
                          trial->suspect.kernel->name, trial->suspect.word * WORD);
        }
    keep_private(allocation, reach);
}

static void prove_fair(const struct allocation *allocation) {
    for (uint32_t index = allocation->trials_from; index < allocation->page_count; index++)
        for (const struct trial *trial = allocation->pages[index].trials; trial;
             trial = trial->next)
            if (is_due(trial) && trial->standing == TRIAL_FAIR && trial->round > spoilt_round &&
                allocation->pages[index].state == PAGE_UPLOADED)
                kernel_prove(trial->suspect.kernel, trial->suspect.word);
}

static void free_all(struct trial **list) {
    while (*list) {
        struct trial *trial = *list;
        *list = trial->next;
        free(trial);
    }
}

/* Takes over the trials that proved nothing, of which `index` is the first page. */
static void strike(struct allocation *allocation, uint32_t index, struct trial *struck) {
    const int64_t now = clock_now();
    bool still_shared = false;
    if (allocation->struck_at && now - allocation->struck_at < STRIKE_MEMORY) {
        const uint32_t first = MAX(index, allocation->strike_page);
        keep_private(allocation, first);
        still_shared = page_address(allocation, first) < allocation->weights_end;
    }
    if (now - allocation->struck_at >= TOLERANCE)
        free_all(&allocation->tolerated);
    if (still_shared)
        LL_CONCAT(allocation->tolerated, struck);
    else
        free_all(&struck);
    allocation->strike_page = index;
    allocation->struck_at = now;
}

static struct trial *end_trial(struct trial **link) {
    struct trial *trial = *link;
    atomic_compare_exchange_strong(slot_of(trial), &(uint8_t){SLOT_ON_TRIAL}, SLOT_UNKNOWN);
    *link = trial->next;
    return trial;
}

static void close_due(struct allocation *allocation) {
    struct trial *struck = NULL;
    uint32_t first_struck = NO_PAGE, pending = NO_PAGE;
    for (uint32_t index = allocation->trials_from; index < allocation->page_count; index++)
        for (struct trial **link = &allocation->pages[index].trials; *link;) {
            const enum slot_state slot = *slot_of(*link);
            if (slot != SLOT_PROVEN && !is_due(*link)) {
                pending = MIN(pending, index);
                link = &(*link)->next;
                continue;
            }
            struct trial *trial = end_trial(link);
            if (slot == SLOT_REFUTED ||
                (slot != SLOT_PROVEN && trial->standing == TRIAL_UNPROVABLE)) {
                first_struck = MIN(first_struck, index);
                LL_PREPEND(struck, trial);
            } else {
                free(trial);
            }
        }
    if (struck)
        strike(allocation, first_struck, struck);
    allocation->trials_from = pending;
    if (pending != NO_PAGE && page_address(allocation, pending) >= allocation->weights_end)
        trial_dismiss(allocation);
    if (allocation->trials_from != NO_PAGE) {
        allocation->has_news = true;
        activity_trial(&core.activity, clock_now());
    }
}

void trial_judge_all(void) {
    core.activity.first_trial = 0;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (next->chosen && next->life == ALLOCATION_LIVE) /* one that was freed was not compared */
            prove_fair(next);
    for (struct allocation *next = arena.allocations; next; next = next->next)
        if (next->trials_from != NO_PAGE)
            close_due(next);
    kernel_publish_proofs();
}

void trial_dismiss(struct allocation *allocation) {
    for (uint32_t index = allocation->trials_from; index < allocation->page_count; index++)
        while (allocation->pages[index].trials)
            free(end_trial(&allocation->pages[index].trials));
    free_all(&allocation->tolerated);
    allocation->trials_from = NO_PAGE;
}
