#include "shim/settle/summary.h"

#include <inttypes.h>

#include "shim/base/text.h"
#include "shim/space/allocation.h"
#include "shim/space/usage.h"
#include "shim/sync/process.h"
#include "shim/sync/trouble.h"
#include "shim/trace/trace.h"

#define MOST_REASONS 4

/* The largest reasons first. Returns the remedy for the largest that has one. */
static const char *list_reasons(char *out, size_t capacity, const uint64_t unshared[REASON_COUNT]) {
    const char *remedy = NULL;
    bool listed[REASON_COUNT] = {false};
    for (int count = 0; count < MOST_REASONS; count++) {
        int largest = -1;
        for (int reason = 0; reason < REASON_COUNT; reason++)
            if (!listed[reason] && unshared[reason] > (largest < 0 ? 0 : unshared[largest]))
                largest = reason;
        if (largest < 0)
            break;
        listed[largest] = true;
        text_append(out, capacity, "%s%" PRIu64 " MiB %s", count ? "; " : "",
                    howmany(unshared[largest], MIB), reason_texts[largest].clause);
        remedy = remedy ? remedy : reason_texts[largest].remedy;
    }
    return remedy;
}

static void trace_settle(const struct device *device, const struct usage *usage, int64_t start) {
    char unshared[1024] = "";
    for (int reason = 0; reason < REASON_COUNT; reason++)
        if (usage->unshared[reason])
            text_append(unshared, sizeof unshared, "%s\"%s\":%" PRIu64, *unshared ? "," : "",
                        reason_texts[reason].name, usage->unshared[reason]);
    trace_write("settle",
                "\"gpu\":%d,\"shared_bytes\":%" PRIu64 ",\"private_bytes\":%" PRIu64
                ",\"mappings\":%" PRIu64 ",\"duration\":%" PRId64 ",\"unshared\":{%s}",
                device->ordinal, usage->shared_bytes, usage->private_bytes, usage->mappings,
                (clock_now() - start) * 1000, unshared);
}

static bool was_worked_on(const struct device *device) {
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        if (next->settle.chosen && next->device == device)
            return true;
    return false;
}

void summary_of_settle(int64_t start, bool always) {
    static uint64_t announced[MAX_DEVICES];
    for (const struct device *device = devices; device; device = device->next) {
        const struct usage *usage = usage_of(device);
        if (!was_worked_on(device) ||
            (!always && announced[device->ordinal] == usage->shared_bytes))
            continue;
        announced[device->ordinal] = usage->shared_bytes;
        if (trace_enabled)
            trace_settle(device, usage, start);
        if (!process.has_shared)
            continue;
        char reasons[512] = "";
        list_reasons(reasons, sizeof reasons, usage->unshared);
        log_info("shared %s of %s in %" PRIu64
                 " mapping%s on GPU %d (%s did not need uploading)%s%s",
                 text_gib(usage->shared_bytes).text,
                 text_gib(usage->shared_bytes + usage->private_bytes).text, usage->mappings,
                 usage->mappings == 1 ? "" : "s", device->ordinal,
                 text_gib(device->skipped_bytes).text, *reasons ? ", because " : "", reasons);
    }
}

void summary_of_nothing_shared(void) {
    static bool announced;
    if (announced || process.has_shared || trouble_current().text[0])
        return;
    struct usage total = usage_total();
    for (const struct device *device = devices; device; device = device->next)
        for (int reason = 0; reason < REASON_COUNT; reason++) {
            total.unshared[reason] += device->driver_bytes[reason];
            total.private_bytes += device->driver_bytes[reason];
        }
    if (total.private_bytes < SMALLEST_LARGE_ALLOCATION || total.unshared[REASON_PENDING])
        return;
    announced = true;
    char reasons[512] = "";
    const char *remedy = list_reasons(reasons, sizeof reasons, total.unshared);
    log_info("nothing is shared: %s stays private, because %s%s%s",
             text_gib(total.private_bytes).text, reasons, remedy ? "; what would help: " : "",
             remedy ? remedy : "");
}

void summary_of_unparked(void) {
    static bool announced;
    for (struct device *device = devices; device && !announced; device = device->next) {
        announced = device->elected && settings.mode != MODE_TRACE && !election_parked &&
                    !election_claim_active(&device->election);
        if (announced)
            log_warn("the group %s has another process on GPU %d, but this one runs until its next "
                     "large allocation, and may never be parked",
                     settings.failover, device->ordinal);
    }
}
