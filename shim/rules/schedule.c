#include "shim/rules/schedule.h"

void activity_change(struct activity *activity, int64_t now) {
    activity->open_until = activity_load_goes_on(activity, now) ? now + QUIET_TIME : 0;
    activity->last_change = now;
    activity->wants_finish = true;
    activity->is_whole = false;
}

void activity_upload(struct activity *activity, uint64_t bytes, int64_t now) {
    if (now - activity->churn_time > QUIET_TIME)
        activity->churn = 0;
    if (now - activity->trickle_since > QUIET_TIME) {
        activity->trickle = 0;
        activity->trickle_since = now;
    }
    activity->trickle += excess(bytes, activity->churn);
    if (bytes > activity->churn && (!activity->computes || burst_is_model(activity->trickle))) {
        activity_change(activity, now);
        activity->computes = false;
        activity->load_began = activity->load_began ? activity->load_began : now;
    }
    activity->churn = excess(activity->churn, bytes);
    activity->uploaded = true;
}

void activity_allocate(struct activity *activity, uint64_t total, bool deferred, bool loading,
                       int64_t now) {
    if (deferred || (loading && total > activity->most_allocated))
        activity_change(activity, now);
    activity->most_allocated = MAX(activity->most_allocated, total);
    activity->uploaded &= !deferred;
}

void activity_driver_allocate(struct activity *activity, uint64_t total, int64_t now) {
    if (total > activity->most_driver_bytes)
        activity->driver_grew_at = now;
    activity->most_driver_bytes = MAX(activity->most_driver_bytes, total);
}

void activity_free(struct activity *activity, uint64_t bytes, int64_t uploaded_at, int64_t now) {
    if (bytes && now - uploaded_at < QUIET_TIME) {
        activity->churn += bytes;
        activity->churn_time = now;
    }
}

void activity_trial(struct activity *activity, int64_t now) {
    if (!activity->first_trial)
        activity->first_trial = now;
    activity->wants_finish = true;
}

static int64_t patience(const struct activity *activity, struct load_status load_status) {
    if (load_status.half_loaded && !load_status.launched)
        return PATIENCE_HALF_LOADED;
    if (!activity->uploaded || (load_status.unwritten && !load_status.launched))
        return PATIENCE_UNWRITTEN;
    return QUIET_TIME;
}

enum due schedule_due(const struct activity *activity, struct load_status load_status,
                      int64_t now) {
    int64_t quiet = now - activity->last_change;
    int64_t on_trial = activity->first_trial ? now - activity->first_trial : -1;
    if (activity->is_whole)
        return DUE_FINISH;
    if (quiet < QUIET_TIME)
        return on_trial >= LONGEST_TRIAL ? DUE_SETTLE : DUE_NOTHING;
    if (on_trial >= 0 && on_trial < QUIET_TIME)
        return DUE_NOTHING;
    if (activity->wants_finish && quiet >= patience(activity, load_status))
        return DUE_FINISH;
    return load_status.needs_settle || on_trial >= 0 ? DUE_SETTLE : DUE_NOTHING;
}

int64_t schedule_next(const struct activity *activity, bool unsettled, int64_t now) {
    if (!activity->wants_finish && !activity->first_trial && !unsettled)
        return FOREVER;
    const int64_t quiet_at = activity->last_change + QUIET_TIME;
    const int64_t overdue_at =
        activity->first_trial ? activity->first_trial + LONGEST_TRIAL : FOREVER;
    /* After that, a launch can end a longer patience, and calls nobody. */
    return MIN(quiet_at, overdue_at) > now ? MIN(quiet_at, overdue_at) : now + WORKER_TICK;
}
