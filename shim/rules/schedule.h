/* When to settle, and when to call a load finished. No engine says when it has loaded, so both are
 * read from the times of its calls. */
#pragma once

#include "shim/rules/thresholds.h"

struct activity {
    int64_t last_change; /* of the amount uploaded or allocated */
    int64_t first_trial; /* that no settle has judged, or 0 */
    /* Bytes lately freed soon after their upload. Uploading as much again is no progress: a server
     * that allocates for each request would otherwise never be quiet. */
    uint64_t churn;
    int64_t churn_time;
    uint64_t most_allocated;
    /* The same for memory that the driver allocated, and when that last grew. */
    uint64_t most_driver_bytes;
    int64_t driver_grew_at;
    bool uploaded; /* since the last allocation that expects weights */
    bool wants_finish;
    /* Bytes uploaded between launches, and since when. A program that computes and keeps uploading
     * a little is not loading. */
    uint64_t trickle;
    int64_t trickle_since;
    bool computes;       /* it has launched since the last change */
    bool is_whole;       /* it holds all of a model that is ready, and so need not wait for quiet */
    int64_t open_until;  /* but until then, and while changes follow, that load may go on */
    uint64_t load_bytes; /* of whole pages that no finish has ended */
    bool has_followed;   /* that load began in deferred memory */
    int64_t load_began;  /* the uploads that no finish has ended, or 0 */
};

/* What the memory looks like at a quiet moment. */
struct load_status {
    bool needs_settle; /* something that was uploaded a while ago has not been settled */
    bool launched;     /* since the last upload */
    bool unwritten;    /* there is room for more weights */
    bool half_loaded;  /* and it is in an allocation that has had some */
};

enum due {
    DUE_NOTHING,
    DUE_SETTLE,
    DUE_FINISH, /* settle, back what is deferred, and declare the model ready */
};

void activity_upload(struct activity *activity, uint64_t bytes, int64_t now);
void activity_allocate(struct activity *activity, uint64_t total, bool deferred, bool loading,
                       int64_t now);
void activity_driver_allocate(struct activity *activity, uint64_t total, int64_t now);
/* `bytes` were uploaded into the allocation, the last of them at `uploaded_at`. */
void activity_free(struct activity *activity, uint64_t bytes, int64_t uploaded_at, int64_t now);
void activity_trial(struct activity *activity, int64_t now);
/* What is shared has changed in some other way. */
void activity_change(struct activity *activity, int64_t now);

/* Whether an upload now would have been part of the first process's load. The pool's model may be
 * only the start of this one's. */
static inline bool activity_load_goes_on(const struct activity *activity, int64_t now) {
    return !activity->computes && now < activity->open_until;
}

enum due schedule_due(const struct activity *activity, struct load_status load_status, int64_t now);

/* When schedule_due() may next say otherwise, if nothing more happens, or FOREVER. `unsettled` is
 * whether any allocation has weights that no settle has seen. */
int64_t schedule_next(const struct activity *activity, bool unsettled, int64_t now);

/* Whether this much, uploaded and not yet shared, is taken for a model without being asked. */
static inline bool burst_is_model(uint64_t bytes) {
    return bytes >= SMALLEST_BURST;
}
