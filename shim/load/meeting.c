#include "shim/load/meeting.h"

#include "shim/load/layout.h"
#include "shim/rules/page.h"
#include "shim/settings.h"
#include "shim/space/offers.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

bool meeting_is_due(const struct allocation *allocation, size_t size) {
    const bool was_load = burst_is_model(process.activity.load_bytes);
    process.activity.load_bytes += size;
    return !was_load && burst_is_model(process.activity.load_bytes) && settings.mode == MODE_AUTO &&
           !offers_size_is_of_loop(allocation->size);
}

/* The name only brings processes together, so the start of a page will do. */
bool meeting_attend(struct pages pages, uint64_t serial, const char *bytes) {
    struct election *election = &pages.allocation->device->election;
    const struct page_facts start = page_examine(bytes, SMALLEST_PAGE, 0);
    const bool waits = !start.constant && !election_announce_content(election, start.digest) &&
                       !election->gave_up && settings.timeout;
    {
        DRIVER_LOCK_SCOPE;
        /* The finish that this schedules ends the announcement. */
        activity_change(&process.activity, clock_now());
        if (waits && pages.allocation->serial == serial &&
            pages.allocation->life == ALLOCATION_LIVE)
            layout_defer(pages);
    }
    if (waits)
        election_await_content(election, start.digest);
    return waits;
}
