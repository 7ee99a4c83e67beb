#include "shim/rules/watch.h"

#define NANOSECONDS_IN_MILLISECOND 1000000

bool watch_wants_look(struct watch watch) {
    return (watch.stage == WATCH_LISTENED && watch.reads) ||
           (watch.stage == WATCH_LOOKED && watch.reads >= READS_BETWEEN_LOOKS << watch.setbacks);
}

static struct watch enter(struct watch watch, enum watch_stage stage) {
    return (struct watch){.stage = stage, .setbacks = watch.setbacks};
}

struct watch watch_after(struct watch watch, enum watch_event event) {
    if (watch.stage == WATCH_BUFFER)
        return watch;
    switch (event) {
    case WATCH_LISTENING_BEGINS:
        return watch_is_on(watch) ? watch : enter(watch, WATCH_LISTENED);
    case WATCH_LISTENING_ENDS:
        return watch_is_on(watch) ? enter(watch, WATCH_UNREAD) : watch;
    case WATCH_IS_READ:
        watch.reads +=
            watch_is_on(watch) && watch.stage != WATCH_CONFIRMED && !watch_wants_look(watch);
        return watch;
    case WATCH_IS_TOUCHED:
        if (++watch.setbacks >= MOST_SETBACKS)
            return enter(watch, WATCH_BUFFER);
        return enter(watch, watch_is_on(watch) ? WATCH_LISTENED : WATCH_NEW);
    case WATCH_PASSES_LOOK:
        return watch_wants_look(watch) ? enter(watch, watch.stage + 1) : watch;
    case WATCH_CHANGED_UNSEEN:
        return enter(watch, WATCH_BUFFER);
    case WATCH_LOSES_WEIGHTS:
        return enter(watch, watch_is_on(watch) ? WATCH_LISTENED : WATCH_NEW);
    }
    return watch;
}

uint64_t looking_cost(struct looking_work work) {
    return work.launches * HEARD_LAUNCH_NANOSECONDS + (uint64_t)(work.seconds * 1e9);
}

int64_t looking_rests_until(int64_t rested_until, struct looking_work work, int64_t now) {
    return MAX(rested_until, now - QUIET_TIME) +
           (int64_t)howmany(looking_cost(work) * STALL_SHARE, NANOSECONDS_IN_MILLISECOND);
}
