#include "shim/rules/arrivals.h"

#include "shim/rules/thresholds.h"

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
