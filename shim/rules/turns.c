#include "shim/rules/turns.h"

#include "shim/rules/thresholds.h"

#define EACH_PARTY(name, parties)                                                                  \
    for (struct party * (name) = (parties).items; (name) < (parties).items + (parties).count;      \
         (name)++)

static struct stake stake_on(const struct party *party, uint64_t gpu) {
    for (size_t i = 0; i < party->gpu_count; i++)
        if (party->gpus[i] == gpu)
            return party->stakes[i];
    return (struct stake){0};
}

static bool has_memory(struct stake stake) {
    return stake.resident_bytes || stake.swapped_bytes || stake.wanted_bytes;
}

static bool use_one_gpu(const struct party *one, const struct party *other) {
    for (size_t i = 0; i < one->gpu_count; i++)
        if (has_memory(one->stakes[i]) && has_memory(stake_on(other, one->gpus[i])))
            return true;
    return false;
}

static bool are_one_server(const struct party *one, const struct party *other) {
    return one->standing.server == other->standing.server;
}

static void disband(struct parties parties, uint64_t server) {
    EACH_PARTY (party, parties)
        if (party->standing.server == server)
            party->standing.server = party->name;
}

void turns_find_servers(struct parties parties) {
    disband(parties, 0);
    EACH_PARTY (one, parties)
        for (const struct party *other = parties.items; other < one; other++)
            if (are_one_server(one, other) && use_one_gpu(one, other))
                disband(parties, one->standing.server);
}

/* A server has the earliest place of its ranks. So one that runs in part comes first. */
static int64_t place_of(struct parties parties, const struct party *party) {
    int64_t place = FOREVER;
    EACH_PARTY (rank, parties)
        if (are_one_server(rank, party) && rank->responds && rank->standing.queued_at)
            place = MIN(place, rank->standing.queued_at);
    return place;
}

static bool waits_ahead(struct parties parties, const struct party *party) {
    const struct party *asker = parties.items;
    if (!party->standing.waiting_since || !party->responds || !asker->standing.swaps ||
        are_one_server(party, asker))
        return false;
    if (!party->standing.swaps)
        return true;
    const int64_t its = place_of(parties, party), ours = place_of(parties, asker);
    return its != ours ? its < ours : party->standing.server < asker->standing.server;
}

/* When a holder has to yield: if its work pauses, and if it does not. */
struct expiry {
    int64_t at_pause, at_latest;
};

static struct expiry expiry_of_rank(struct parties parties, const struct party *rank) {
    const struct standing *its = &rank->standing, *asker = &parties.items->standing;
    if (its->stuck || its->ready_at >= FOREVER)
        return (struct expiry){FOREVER, FOREVER};
    /* Its turn is yet to come. */
    if (waits_ahead(parties, rank))
        return (struct expiry){0, FOREVER};
    if (!asker->swaps || its->asleep || its->waiting_since)
        return (struct expiry){0, 0};
    /* It has just got its first memory, and its notice has yet to say so. */
    for (size_t i = 0; i < rank->gpu_count && !its->turn_began; i++)
        if (turn_yieldable(rank, rank->gpus[i]))
            return (struct expiry){0, FOREVER};
    const int64_t at_pause = MIN(its->ready_at, its->turn_began + its->turn_length);
    /* A request that is running gets a turn's time to end. */
    const int64_t at_latest = MAX(its->turn_began, asker->waiting_since) + its->turn_length;
    return (struct expiry){at_pause, its->working ? at_latest : at_pause};
}

static struct expiry expiry_of(struct parties parties, const struct party *holder) {
    if (!holder->responds || are_one_server(holder, parties.items))
        return (struct expiry){FOREVER, FOREVER};
    struct expiry latest = {0};
    EACH_PARTY (rank, parties) {
        if (rank != holder &&
            (!are_one_server(rank, holder) || !rank->responds || !parties.items->standing.swaps))
            continue;
        const struct expiry its = expiry_of_rank(parties, rank);
        latest = (struct expiry){MAX(latest.at_pause, its.at_pause),
                                 MAX(latest.at_latest, its.at_latest)};
    }
    return latest;
}

static bool uses_common_weights(const struct party *party, const struct party *holder,
                                uint64_t gpu) {
    return party->model == holder->model && stake_on(party, gpu).common_bytes;
}

/* What comes free if all yield that have to by then. Weights do so only with their last user. */
static uint64_t freed_by(struct parties parties, const struct party *holder, uint64_t gpu,
                         int64_t time, bool at_pause) {
    uint64_t bytes = turn_yieldable(holder, gpu), common = stake_on(holder, gpu).common_bytes;
    EACH_PARTY (user, parties) {
        if (!bytes || (user != holder && !(common && uses_common_weights(user, holder, gpu))))
            continue;
        const struct expiry expiry = expiry_of(parties, user);
        if ((at_pause ? expiry.at_pause : expiry.at_latest) <= time)
            continue;
        bytes = user == holder ? 0 : excess(bytes, common);
        common = 0;
    }
    return bytes;
}

/* Replicas count as used together, so that they are asked in a row. */
static int64_t last_use(struct parties parties, const struct party *holder) {
    int64_t used_at = holder->standing.asleep ? 0 : holder->standing.used_at;
    EACH_PARTY (replica, parties)
        if (replica->model == holder->model && replica->standing.swaps && !replica->standing.asleep)
            used_at = MAX(used_at, replica->standing.used_at);
    return used_at;
}

static bool goes_before(struct parties parties, const struct party *one,
                        const struct party *other) {
    const int64_t its = last_use(parties, one), others = last_use(parties, other);
    return its != others ? its < others : one->standing.used_at < other->standing.used_at;
}

static struct turn decide_on(struct parties parties, struct room room, int64_t now,
                             int64_t deadline) {
    const uint64_t wanted = stake_on(parties.items, room.gpu).wanted_bytes;
    uint64_t ahead = 0, possible = 0, due = 0;
    struct turn turn = {0};
    for (size_t i = 1; i < parties.count && wanted; i++) {
        const struct party *party = &parties.items[i];
        ahead += waits_ahead(parties, party) ? stake_on(party, room.gpu).wanted_bytes : 0;
        possible += freed_by(parties, party, room.gpu, deadline, true);
        const uint64_t bytes = freed_by(parties, party, room.gpu, now, false);
        due += bytes;
        if (bytes && (!turn.holder || goes_before(parties, party, &parties.items[turn.holder])))
            turn = (struct turn){.holder = i, .bytes = MIN(bytes, excess(wanted, room.bytes))};
    }
    turn.is_behind = ahead;
    if (room.bytes >= ahead + wanted)
        turn.step = TURN_GO;
    else if (room.bytes + possible < wanted || now > deadline)
        turn.step = TURN_NEVER;
    else
        turn.step = ahead || room.bytes + due < wanted ? TURN_WAIT : TURN_ASK;
    return turn;
}

struct turn turn_decide(struct parties parties, const struct room *rooms, size_t room_count,
                        int64_t now, int64_t deadline) {
    struct turn whole = {.step = TURN_GO};
    bool is_behind = false;
    for (size_t i = 0; i < room_count; i++) {
        struct turn turn = decide_on(parties, rooms[i], now, deadline);
        turn.room = i;
        is_behind |= turn.is_behind;
        whole = turn.step > whole.step ? turn : whole;
    }
    whole.is_behind = is_behind;
    return whole;
}

int64_t turn_length(int64_t idle_time, int64_t cost) {
    return MAX(idle_time, SWITCHES_IN_A_TURN * cost);
}

uint64_t turn_yieldable(const struct party *party, uint64_t gpu) {
    const struct stake stake = stake_on(party, gpu);
    return party->standing.swaps && party->standing.ready_at < FOREVER
               ? stake.private_bytes + stake.weight_bytes
               : 0;
}

bool turn_is_rank(struct parties parties, size_t index) {
    const struct party *party = &parties.items[index];
    return index && party->responds && are_one_server(party, parties.items);
}

static bool is_back(const struct party *rank) {
    for (size_t i = 0; i < rank->gpu_count; i++)
        if (rank->stakes[i].swapped_bytes)
            return false;
    /* Otherwise it may be about to swap out. */
    return rank->standing.waiting_since;
}

bool turn_ranks_are_back(struct parties parties) {
    for (size_t i = 0; i < parties.count; i++)
        if (turn_is_rank(parties, i) && parties.items[i].standing.asleep &&
            !is_back(&parties.items[i]))
            return false;
    return true;
}

bool turn_rank_waits(struct parties parties) {
    for (size_t i = 0; i < parties.count; i++)
        if (turn_is_rank(parties, i) && parties.items[i].standing.asleep &&
            parties.items[i].standing.waiting_since)
            return true;
    return false;
}

static bool has(const struct numbers *numbers, uint32_t number) {
    for (size_t i = 0; i < numbers->count; i++)
        if (numbers->items[i] == number)
            return true;
    return false;
}

/* A process can be listed twice: for computing, and for graphics. */
static size_t count_new(const struct numbers *now, const struct numbers *before) {
    struct numbers fresh = {.count = 0};
    for (size_t i = 0; i < now->count; i++)
        if (!has(before, now->items[i]) && !has(&fresh, now->items[i]))
            fresh.items[fresh.count++] = now->items[i];
    return fresh.count;
}

static bool is_quiet(const struct gpu_look *look) {
    return !look->processes.count && look->members_rest;
}

bool arrivals_note(struct arrivals *arrivals, const struct gpu_look *look) {
    const struct gpu_look *last = &arrivals->last;
    const bool is_first = !last->time;
    const size_t members = is_first ? excess(look->members.count, look->processes.count)
                                    : count_new(&look->members, &last->members);
    const size_t processes = is_first ? 0 : count_new(&look->processes, &last->processes);
    const size_t awaited = members + (look->time < arrivals->awaited_until ? arrivals->awaited : 0);
    arrivals->awaited = excess(awaited, processes);
    if (members)
        arrivals->awaited_until = look->time + CONTEXT_PATIENCE;
    /* A member may have come and gone between two looks, and left its weights. */
    const bool is_still = is_quiet(last) && is_quiet(look) && look->pool_bytes == last->pool_bytes;
    /* A member may take memory just before its row shows work, so a fall counts one look later. */
    const bool fell = is_still && look->free_bytes < arrivals->fell_from;
    arrivals->fell_from =
        is_still && !fell && look->free_bytes < last->free_bytes ? last->free_bytes : 0;
    arrivals->last = *look;
    return processes > awaited || fell;
}
