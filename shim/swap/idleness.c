#include "shim/swap/idleness.h"

#include "shim/base/thread.h"
#include "shim/settings.h"
#include "shim/sync/capture.h"
#include "shim/sync/drain.h"
#include "shim/sync/gate.h"
#include "shim/sync/process.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int64_t used_at;
static bool waived, at_rest;
static uint64_t fence; /* after which all that was submitted has run, or 0 */

static void note_use(void) {
    used_at = clock_now();
    waived = at_rest = false;
    fence = 0;
}

void idleness_note_work(void) {
    MUTEX_SCOPE(&mutex);
    note_use();
    gate_flags &= ~GATE_WATCHED;
}

bool idleness_is_unbroken(void) {
    return gate_flags & GATE_WATCHED;
}

/* Returns the fence to wait for, or 0. */
static uint64_t watch(void) {
    MUTEX_SCOPE(&mutex);
    const bool submitted = !(atomic_fetch_or(&gate_flags, GATE_WATCHED) & GATE_WATCHED);
    if (submitted || process.loading || process.uploads_in_flight || capture_any_open())
        note_use();
    else if (!fence)
        fence = fence_next();
    return at_rest ? 0 : fence;
}

void idleness_tick(void) {
    const uint64_t awaited = watch();
    if (awaited && !fence_has_passed(awaited) && fence_begin() == CUDA_SUCCESS)
        fence_await(clock_now() + CALL_RETRY_INTERVAL);
    MUTEX_SCOPE(&mutex);
    if (!awaited || fence != awaited)
        return;
    at_rest = fence_has_passed(awaited);
    if (!at_rest)
        used_at = clock_now();
}

void idleness_waive(void) {
    MUTEX_SCOPE(&mutex);
    if (!(atomic_fetch_or(&gate_flags, GATE_WATCHED) & GATE_WATCHED))
        note_use();
    waived = !process.loading;
}

struct idleness idleness_read(void) {
    MUTEX_SCOPE(&mutex);
    const bool unbroken = idleness_is_unbroken();
    const int64_t now = clock_now(), since = unbroken ? used_at : now;
    if (unbroken && waived)
        return (struct idleness){since, 0, false};
    /* However short the setting, it takes a tick to see that nothing runs. */
    const bool working = !unbroken || !at_rest;
    return (struct idleness){
        since, MAX(since + settings.swap_after, working ? now + WORKER_TICK : 0), working};
}

bool idleness_allows_swap(void) {
    return idleness_read().ready_at <= clock_now();
}
