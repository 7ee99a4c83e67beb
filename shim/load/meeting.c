#include "shim/load/meeting.h"

#include "shim/load/layout.h"
#include "shim/rules/page.h"
#include "shim/settings.h"
#include "shim/space/offers.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

bool meeting_is_due(const struct allocation *allocation, size_t size, bool is_deferred) {
    struct activity *activity = &process.activity;
    if (burst_is_model(activity->load_bytes) || (is_deferred && activity->has_followed))
        return false;
    activity->load_bytes += size;
    if (!burst_is_model(activity->load_bytes))
        return false;
    /* If only its start is in the pool, the rest is a load to meet others for. */
    if (is_deferred) {
        activity->has_followed = true;
        activity->load_bytes = 0;
    }
    return settings.mode == MODE_AUTO && !offers_size_is_of_loop(allocation->size);
}

/* The name only brings processes together, so the start of a page will do. */
bool meeting_attend(struct pages pages, uint64_t serial, const char *bytes, bool is_deferred) {
    struct election *election = &pages.allocation->device->election;
    const struct page_facts start = page_examine(bytes, SMALLEST_PAGE, 0);
    const bool waits = !start.constant &&
                       (is_deferred || !election_announce_content(election, start.digest)) &&
                       !election->gave_up && settings.timeout;
    {
        DRIVER_LOCK_SCOPE;
        /* The finish that this schedules ends the announcement. */
        activity_change(&process.activity, clock_now());
        if (waits && !is_deferred && pages.allocation->serial == serial &&
            pages.allocation->life == ALLOCATION_LIVE)
            layout_defer(pages);
    }
    if (waits)
        election_await_content(election, start.digest);
    return waits;
}
