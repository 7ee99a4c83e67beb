#include "shim/guard/trial.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

#include "shim/guard/kernel.h"
#include "shim/rules/verdict.h"
#include "shim/space/contents.h"
#include "shim/space/extent.h"
#include "shim/sync/process.h"

struct trial {
    struct suspect suspect;
    enum standing standing;
    uint32_t round, page;
    struct trial *next;
};

/* The trials of one allocation. Nobody tells the guard when that is destroyed, so the record
 * outlasts it until the next trial_forget_freed(). */
struct trials {
    struct table_node node;
    uint64_t serial;
    struct allocation *allocation;
    uint32_t page_count;
    uint32_t first_page; /* that has a trial, or NO_PAGE */
    uint32_t strike_page;
    int64_t struck_at;
    struct trial *tolerated;
    struct trial *by_page[]; /* the launches that pointed into each */
};

static struct table trials_by_serial;
static _Atomic uint32_t spoilt_round;

static struct trials *trials_of(const struct allocation *allocation) {
    return table_find(&trials_by_serial, &allocation->serial, sizeof allocation->serial);
}

static struct trials *obtain_trials(struct allocation *allocation) {
    struct trials *trials =
        table_obtain(&trials_by_serial, &allocation->serial, sizeof allocation->serial,
                     sizeof *trials + allocation->page_count * sizeof(struct trial *));
    if (trials && !trials->allocation) {
        trials->allocation = allocation;
        trials->page_count = allocation->page_count;
        trials->first_page = NO_PAGE;
    }
    return trials;
}

uint32_t trial_first_page(const struct allocation *allocation) {
    const struct trials *trials = trials_of(allocation);
    return trials ? trials->first_page : NO_PAGE;
}

static _Atomic uint8_t *slot_of(const struct trial *trial) {
    return &trial->suspect.kernel->slots[trial->suspect.word];
}

static bool is_due(const struct trial *trial) {
    return trial->round != process.round;
}

static bool is_of(const struct trial *trial, struct suspect suspect) {
    return trial->suspect.kernel == suspect.kernel && trial->suspect.word == suspect.word &&
           trial->suspect.doubtful == suspect.doubtful;
}

bool trial_is_open(const struct allocation *allocation, uint32_t index, struct suspect suspect) {
    const struct trials *trials = trials_of(allocation);
    if (!trials)
        return false;
    for (const struct trial *trial = trials->by_page[index]; trial; trial = trial->next)
        if (is_of(trial, suspect) && !is_due(trial))
            return true;
    for (const struct trial *trial = trials->tolerated; trial; trial = trial->next)
        if (is_of(trial, suspect) && trial->page == index)
            return strike_is_tolerated(trials->struck_at, clock_now());
    return false;
}

bool trial_open(struct allocation *allocation, uint32_t index, struct suspect suspect) {
    if (trial_is_open(allocation, index, suspect))
        return true;
    struct trials *trials = obtain_trials(allocation);
    if (!trials)
        return false;
    const struct page *page = &allocation->pages[index];
    trials->first_page = MIN(trials->first_page, index);
    activity_trial(&process.activity, clock_now());
    struct trial *trial = malloc(sizeof *trial);
    if (!trial)
        return true;
    *trial =
        (struct trial){suspect, trial_standing(page, suspect.doubtful), process.round, index, NULL};
    LL_PREPEND(trials->by_page[index], trial);
    return true;
}

void trial_note_failed_launch(void) {
    spoilt_round = process.round;
}

static void keep_private(struct allocation *allocation, uint32_t first) {
    for (uint32_t index = first; page_address(allocation, index) < allocation->weights_end; index++)
        if (page_holds_weights(&allocation->pages[index]) &&
            page_is_writable(&allocation->pages[index]))
            allocation_keep_private(allocation, index, REASON_KERNEL_MAY_WRITE);
}

void trial_blame(struct allocation *allocation, uint32_t index) {
    allocation_keep_private(allocation, index, REASON_KERNEL_WROTE);
    const struct trials *trials = trials_of(allocation);
    if (!trials)
        return;
    uint32_t nearest = index + 1;
    while (nearest > trials->first_page && !trials->by_page[nearest - 1])
        nearest--;
    if (nearest-- <= trials->first_page)
        return;
    const uint32_t blamed_from = trial_blamed_from(&allocation->pages[nearest], nearest);
    uint32_t reach = nearest;
    for (uint32_t other = trials->first_page; other <= nearest; other++)
        for (struct trial *trial = trials->by_page[other]; trial; trial = trial->next) {
            trial->standing = TRIAL_VOID;
            if (other < blamed_from)
                continue;
            reach = MIN(reach, other);
            if (atomic_exchange(slot_of(trial), SLOT_DISTRUSTED) != SLOT_DISTRUSTED)
                log_debug("%s may write through byte %zu of its arguments",
                          trial->suspect.kernel->name, trial->suspect.word * WORD);
        }
    keep_private(allocation, reach);
}

static struct trial_facts facts_of(const struct trials *trials, const struct trial *trial) {
    return (struct trial_facts){.slot = *slot_of(trial),
                                .standing = trial->standing,
                                .due = is_due(trial),
                                .launch_failed = trial->round <= spoilt_round,
                                .page_unchanged =
                                    trials->allocation->pages[trial->page].state == PAGE_UPLOADED};
}

static void give_trust(const struct trials *trials) {
    for (uint32_t index = trials->first_page; index < trials->page_count; index++)
        for (const struct trial *trial = trials->by_page[index]; trial; trial = trial->next)
            if (trial_earns_trust(facts_of(trials, trial)))
                kernel_trust_slot(trial->suspect.kernel, trial->suspect.word);
}

static void free_all(struct trial **list) {
    while (*list) {
        struct trial *trial = *list;
        *list = trial->next;
        free(trial);
    }
}

/* These trials ended without trust, so their kernels will cause new ones. The second time, their
 * reach stays private. Takes over the list, whose first page is `index`. */
static void strike(struct trials *trials, uint32_t index, struct trial *struck) {
    struct allocation *allocation = trials->allocation;
    const int64_t now = clock_now();
    bool still_shared = false;
    if (strike_is_repeat(trials->struck_at, now)) {
        const uint32_t first = MAX(index, trials->strike_page);
        keep_private(allocation, first);
        still_shared = page_address(allocation, first) < allocation->weights_end;
    }
    if (!strike_is_tolerated(trials->struck_at, now))
        free_all(&trials->tolerated);
    if (still_shared)
        LL_CONCAT(trials->tolerated, struck);
    else
        free_all(&struck);
    trials->strike_page = index;
    trials->struck_at = now;
}

static struct trial *end_trial(struct trial **link) {
    struct trial *trial = *link;
    atomic_compare_exchange_strong(slot_of(trial), &(uint8_t){SLOT_ON_TRIAL}, SLOT_UNKNOWN);
    *link = trial->next;
    return trial;
}

static void dismiss(struct trials *trials) {
    for (uint32_t index = trials->first_page; index < trials->page_count; index++)
        while (trials->by_page[index])
            free(end_trial(&trials->by_page[index]));
    free_all(&trials->tolerated);
    trials->first_page = NO_PAGE;
}

void trial_dismiss(const struct allocation *allocation) {
    struct trials *trials = trials_of(allocation);
    if (trials)
        dismiss(trials);
}

void trial_forget_freed(void) {
    static uint64_t destroyed_count;
    if (destroyed_count == arena.destroyed_count)
        return;
    destroyed_count = arena.destroyed_count;
    for (struct trials *trials = table_first(&trials_by_serial), *next = NULL; trials;
         trials = next) {
        next = table_next(trials);
        if (trials->allocation->serial == trials->serial)
            continue;
        dismiss(trials);
        table_delete(&trials_by_serial, trials);
    }
}

static void close_due(struct trials *trials) {
    struct allocation *allocation = trials->allocation;
    struct trial *struck = NULL;
    uint32_t first_struck = NO_PAGE, pending = NO_PAGE;
    for (uint32_t index = trials->first_page; index < trials->page_count; index++)
        for (struct trial **link = &trials->by_page[index]; *link;) {
            const enum trial_outcome outcome = trial_outcome(facts_of(trials, *link));
            if (outcome == TRIAL_GOES_ON) {
                pending = MIN(pending, index);
                link = &(*link)->next;
                continue;
            }
            struct trial *trial = end_trial(link);
            if (outcome == TRIAL_STRIKES) {
                first_struck = MIN(first_struck, index);
                LL_PREPEND(struck, trial);
            } else {
                free(trial);
            }
        }
    if (struck)
        strike(trials, first_struck, struck);
    trials->first_page = pending;
    if (pending != NO_PAGE && page_address(allocation, pending) >= allocation->weights_end)
        dismiss(trials);
    if (trials->first_page != NO_PAGE) {
        allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
        activity_trial(&process.activity, clock_now());
    }
}

void trial_judge_all(void) {
    trial_forget_freed();
    process.activity.first_trial = 0;
    for (const struct trials *next = table_first(&trials_by_serial); next; next = table_next(next))
        /* One that was freed meanwhile was not compared. */
        if (next->allocation->settle.chosen && next->allocation->life == ALLOCATION_LIVE)
            give_trust(next);
    for (struct trials *next = table_first(&trials_by_serial); next; next = table_next(next))
        if (next->first_page != NO_PAGE)
            close_due(next);
    kernel_publish_trusted();
}
