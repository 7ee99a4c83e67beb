#include "shim/rules/schedule.h"

/* A pause is more likely a slow disk than the end while memory waits to be written. Both limits are
 * under the 10 s after which waiters go on alone, and both end a wait between ranks that are
 * writers of different replicas. */
#define PATIENCE_UNWRITTEN (3 * SECOND)
#define PATIENCE_HALF_LOADED (5 * SECOND)
/* Trials hold copies of weights, so uploads that never pause must not put them off for ever. */
#define LONGEST_TRIAL (5 * SECOND)

void activity_change(struct activity *activity, int64_t now) {
    activity->last_change = now;
    activity->wants_finish = true;
}

void activity_upload(struct activity *activity, uint64_t bytes, int64_t now) {
    if (now - activity->churn_time > QUIET_TIME)
        activity->churn = 0;
    if (bytes > activity->churn)
        activity_change(activity, now);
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

void activity_grow_elsewhere(struct activity *activity, uint64_t total, int64_t now) {
    if (total > activity->most_foreign)
        activity->foreign_time = now;
    activity->most_foreign = MAX(activity->most_foreign, total);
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

static int64_t patience(const struct activity *activity, struct outlook outlook) {
    if (outlook.half_loaded && !outlook.launched)
        return PATIENCE_HALF_LOADED;
    if (!activity->uploaded || (outlook.unwritten && !outlook.launched))
        return PATIENCE_UNWRITTEN;
    return QUIET_TIME;
}

enum due schedule_due(const struct activity *activity, struct outlook outlook, int64_t now) {
    int64_t quiet = now - activity->last_change;
    int64_t on_trial = activity->first_trial ? now - activity->first_trial : -1;
    if (quiet < QUIET_TIME)
        return on_trial >= LONGEST_TRIAL ? DUE_SETTLE : DUE_NOTHING;
    if (on_trial >= 0 && on_trial < QUIET_TIME)
        return DUE_NOTHING;
    if (activity->wants_finish && quiet >= patience(activity, outlook))
        return DUE_FINISH;
    return outlook.has_news || on_trial >= 0 ? DUE_SETTLE : DUE_NOTHING;
}
