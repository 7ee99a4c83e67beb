// Which lanes and warps run.
//
// A branch may part a warp into groups of lanes. The group that is earliest in the program runs, so
// that groups meet again where their paths do. That is only for speed: an instruction that needs
// other lanes waits for them, wherever they are. A warp runs until it meets a barrier or ends.
#include "tests/sim/ptx/run/warp.h"

enum {
    // A warp may spin on memory that another will write, so a long loop gives way now and then.
    JUMPS_IN_A_TURN = 1 << 12
};

#define NOWHERE ((const struct op *)UINTPTR_MAX)

static void activate(struct warp *warp, uint32_t lanes) {
    if (warp->active == lanes)
        return;
    warp->active = lanes;
    EACH_LANE (i)
        warp->mask32[i] = -(lanes >> i & 1);
    EACH_LANE (i)
        warp->mask64[i] = (uint64_t)(int32_t)warp->mask32[i];
}

static void park(struct warp *warp, const struct op *at, uint32_t lanes, uint32_t awaited) {
    struct group *group = warp->groups, *end = group + warp->group_count;
    while (group < end && (group->at != at || !group->awaited != !awaited))
        group++;
    if (group == end) {
        *group = (struct group){.at = at};
        warp->group_count++;
    }
    group->lanes |= lanes;
    group->awaited |= awaited;
    if (!awaited && at < warp->nearest)
        warp->nearest = at;
}

// A waiting group stands at its "converge". It goes on once all that it awaits are there or have
// ended. bar.warp.sync, whose immediate is set, also meets lanes at another bar.warp.sync.
static void release_groups(struct warp *warp) {
    struct group *end = warp->groups + warp->group_count;
    uint32_t at_warp_barriers = 0;
    for (const struct group *group = warp->groups; group < end; group++)
        at_warp_barriers |= group->awaited && group->at->immediate ? group->lanes : 0;
    for (struct group *group = warp->groups; group < end; group++) {
        uint32_t present = group->at->immediate ? at_warp_barriers : group->lanes;
        if (group->awaited && !(group->awaited & warp->alive & ~present))
            *group = (struct group){group->at + 1, group->lanes, 0};
    }
}

// Picks the lanes to run after the active ones have been parked or have ended.
static const struct op *schedule(struct warp *warp) {
    release_groups(warp);
    const struct op *first = NOWHERE;
    for (unsigned i = 0; i < warp->group_count; i++) {
        if (!warp->groups[i].awaited && warp->groups[i].at < first)
            first = warp->groups[i].at;
    }
    if (first == NOWHERE)
        return warp_fail(warp, PTX_DEADLOCKED);
    uint32_t lanes = 0;
    unsigned kept = 0;
    warp->nearest = NOWHERE;
    for (unsigned i = 0; i < warp->group_count; i++) {
        struct group group = warp->groups[i];
        if (!group.awaited && group.at == first) {
            lanes |= group.lanes;
            continue;
        }
        warp->groups[kept++] = group;
        if (!group.awaited && group.at < warp->nearest)
            warp->nearest = group.at;
    }
    warp->group_count = kept;
    activate(warp, lanes);
    return first;
}

// Where the active lanes come to a place at which others may be, or which lies beyond others.
static inline const struct op *arrive(struct warp *warp, const struct op *at) {
    if (at < warp->nearest)
        return at;
    park(warp, at, warp->active, 0);
    return schedule(warp);
}

// It stands at each label. A branch goes to the operation after it.
OPERATION(label, "label") {
    return arrive(warp, op + 1);
}

// A long loop may wait for lanes of its own warp, so those get the warp's next turn.
static void give_way(struct warp *warp, const struct op *loop) {
    uint32_t looping = warp->active;
    warp->resume = loop;
    for (unsigned i = 0; i < warp->group_count; i++) {
        if (!warp->groups[i].awaited) {
            warp->resume = schedule(warp);
            park(warp, loop, looping, 0);
            warp->nearest = NOWHERE;
            return;
        }
    }
}

static inline const struct op *branch(struct warp *warp, const struct op *op, uint32_t taken) {
    const struct op *target = op + op->immediate;
    bool backward = target <= op;
    if (!taken)
        return arrive(warp, op + 1);
    if (taken != warp->active) {
        park(warp, backward ? op + 1 : target, backward ? warp->active & ~taken : taken, 0);
        activate(warp, backward ? taken : warp->active & ~taken);
        if (!backward)
            return arrive(warp, op + 1);
    }
    if (!backward || --warp->patience)
        return arrive(warp, target);
    give_way(warp, target);
    return NULL;
}

OPERATION(jump, "jump") {
    return branch(warp, op, warp->active);
}

OPERATION(jump_if, "jump.if") {
    return branch(warp, op, lanes_where(warp, lanes32(warp, op, 0)));
}

OPERATION(jump_unless, "jump.unless") {
    return branch(warp, op, warp->active & ~lanes_where(warp, lanes32(warp, op, 0)));
}

// Waits for the lanes that its operand names.
OPERATION(converge, "converge") {
    if (warp->active == warp->alive)
        return op + 1;
    uint32_t awaited = warp->active;
    EACH_LANE (i)
        awaited |= lanes32(warp, op, 0)[i] & warp->mask32[i];
    park(warp, op, warp->active, awaited);
    return schedule(warp);
}

static void open_if_complete(struct block *block, struct barrier *barrier) {
    unsigned expected = barrier->expected && barrier->expected < block->live_warps
                            ? barrier->expected
                            : block->live_warps;
    if (!barrier->arrived || barrier->arrived < expected)
        return;
    for (unsigned i = 0; i < block->warp_count; i++) {
        struct warp *warp = block->warps[i];
        if (warp->barrier == barrier) {
            warp->barrier = NULL;
            warp->barrier_votes = barrier->votes;
            warp->barrier_voters = barrier->voters;
        }
    }
    block->busy_barriers &= ~(1U << (barrier - block->barriers));
    *barrier = (struct barrier){0};
}

// The operands are the barrier's number, its threads, and a vote. It waits if the immediate is set.
OPERATION(barrier, "barrier") {
    unsigned lane = (unsigned)__builtin_ctz(warp->active), number = lanes32(warp, op, 0)[lane];
    if (number >= BARRIERS)
        return warp_fail(warp, PTX_TRAPPED);
    struct barrier *barrier = &warp->block->barriers[number];
    warp->block->busy_barriers |= 1U << number;
    barrier->expected = lanes32(warp, op, 1)[lane] / LANES;
    barrier->arrived++;
    barrier->votes += (unsigned)__builtin_popcount(lanes_where(warp, lanes32(warp, op, 2)));
    barrier->voters += (unsigned)__builtin_popcount(warp->active);
    warp->barrier = op->immediate ? barrier : NULL;
    open_if_complete(warp->block, barrier);
    warp->resume = op + 1;
    return warp->barrier ? NULL : op + 1;
}

#define BARRIER_RESULT(mode, expression)                                                           \
    OPERATION(barrier_##mode, "barrier.red." #mode) {                                              \
        uint32_t results[LANES];                                                                   \
        EACH_LANE (i)                                                                              \
            results[i] = expression;                                                               \
        store32(warp, op, 0, results);                                                             \
        return op + 1;                                                                             \
    }
BARRIER_RESULT(popc, warp->barrier_votes)
BARRIER_RESULT(and, warp->barrier_votes == warp->barrier_voters ? UINT32_MAX : 0)
BARRIER_RESULT(or, warp->barrier_votes ? UINT32_MAX : 0)

// A barrier does not wait for threads that have ended.
OPERATION(end_threads, "exit") {
    warp->alive &= ~warp->active;
    if (warp->alive)
        return schedule(warp);
    struct block *block = warp->block;
    block->live_warps--;
    for (uint32_t busy = block->busy_barriers; busy; busy &= busy - 1)
        open_if_complete(block, &block->barriers[__builtin_ctz(busy)]);
    return NULL;
}

OPERATION(trap, "trap") {
    return warp_fail(warp, PTX_TRAPPED);
}

static void warp_run(struct warp *warp) {
    warp->patience = JUMPS_IN_A_TURN;
    for (const struct op *op = warp->resume; op;)
        op = op->run(warp, op);
}

void block_run_prologue(struct block *block, const struct op *first, const struct op *end) {
    for (unsigned i = 0; i < block->warp_count; i++) {
        activate(block->warps[i], block->warps[i]->threads);
        for (const struct op *op = first; op < end;)
            op = op->run(block->warps[i], op);
    }
}

void block_run(struct block *block, const struct op *first) {
    block->live_warps = block->warp_count;
    for (unsigned i = 0; i < block->warp_count; i++) {
        struct warp *warp = block->warps[i];
        warp->alive = warp->threads;
        warp->resume = first;
        warp->nearest = NOWHERE;
        activate(warp, warp->threads);
    }
    while (block->live_warps && block->outcome == PTX_FINISHED) {
        bool any_ran = false;
        for (unsigned i = 0; i < block->warp_count && block->outcome == PTX_FINISHED; i++) {
            if (block->warps[i]->alive && !block->warps[i]->barrier) {
                warp_run(block->warps[i]);
                any_ran = true;
            }
        }
        if (!any_ran)
            block->outcome = PTX_DEADLOCKED;
    }
}
