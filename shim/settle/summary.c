#include "shim/settle/summary.h"

#include <inttypes.h>

#include "shim/base/log.h"
#include "shim/client/requests.h"
#include "shim/client/server.h"
#include "shim/space/tensors.h"
#include "shim/space/usage.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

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

static uint64_t sum_of_reasons(const struct holdings *holdings) {
    uint64_t sum = 0;
    for (int reason = 0; reason < REASON_COUNT; reason++)
        sum += holdings->unshared[reason];
    return sum;
}

/* It had to put pages into the pool, although others of its model hold as many that it does not.
 * After its own load, such others may simply be newcomers with more to load. Nothing is known of
 * what this keeper has yet to get back, or of offers that are about to be merged. Returns how much
 * it has called a second copy. */
static uint64_t warn_of_second_copy(const struct device *device, const struct holdings *holdings,
                                    uint64_t found) {
    if (!process.loading || holdings->pooled <= found)
        return 0;
    const struct usage_reply pool = request_usage(device->id);
    const uint64_t added = excess(MIN(holdings->pooled, pool.referenced_bytes), found);
    const uint64_t others = excess(pool.own_model_bytes, pool.wanted_bytes);
    const uint64_t apart = MIN(added, others);
    if (!holdings_notice(holdings, apart) || request_wanted((uint64_t[MAX_ITEMS]){0}))
        return 0;
    const char *cause = advice_on_layout(holdings, found + others);
    /* A command line names a program, which may load anything. */
    if (!settings.model[0] && !model_own()->file_bytes) {
        log_info("%s on GPU %d differs from what others with the same command line hold; if they "
                 "load one model, %s",
                 text_gib(apart).text, device->ordinal, cause);
        return 0;
    }
    log_warn("%s on GPU %d is a second copy of %s, because %s", text_gib(apart).text,
             device->ordinal, model_own()->label, cause);
    return apart;
}

static void say_what_is_shared(const struct device *device, const struct holdings *holdings) {
    const uint64_t found = usage_tally(device).imported, mappings = usage_of(device)->mappings;
    const uint64_t apart = warn_of_second_copy(device, holdings, found);
    const uint64_t once = holdings->pooled - apart;
    char reasons[512];
    advice_list_reasons(reasons, sizeof reasons, holdings, false);
    if (!holdings->pooled && holdings_private_weights(holdings))
        log_info("nothing is shared on GPU %d any more, because %s", device->ordinal, reasons);
    if (!once)
        return;
    if (apart)
        text_append(reasons, sizeof reasons, "%s%" PRIu64 " MiB is a second copy",
                    *reasons ? "; " : "", howmany(apart, MIB));
    log_info("shared %s of %s in %" PRIu64 " mapping%s on GPU %d "
             "(%s was in the pool already, and %s did not need uploading)%s%s",
             text_some_gib(once).text,
             text_some_gib(holdings->pooled + sum_of_reasons(holdings)).text, mappings,
             mappings == 1 ? "" : "s", device->ordinal, text_gib(found).text,
             text_gib(device->skipped_bytes).text, *reasons ? ", because " : "", reasons);
}

void summary_of_settle(int64_t start, bool always) {
    static uint64_t traced_bytes[MAX_DEVICES];
    for (const struct device *device = devices; device && trace_enabled; device = device->next) {
        const struct usage *usage = usage_of(device);
        if (!was_worked_on(device) ||
            (!always && traced_bytes[device->ordinal] == usage->shared_bytes))
            continue;
        trace_settle(device, usage, start);
        traced_bytes[device->ordinal] = usage->shared_bytes;
    }
}

void summary_at_rest(void) {
    static uint64_t announced_bytes[MAX_DEVICES];
    for (const struct device *device = devices; device; device = device->next) {
        const uint64_t now = usage_tally(device).lasting, before = announced_bytes[device->ordinal];
        const uint64_t change = MAX(now, before) - MIN(now, before);
        if (!change)
            continue;
        const struct holdings holdings = usage_holdings(device);
        /* Pages that wait for a settle may undo the change. */
        if ((before && !holdings_notice(&holdings, change)) ||
            (now < before && holdings_notice(&holdings, holdings.unshared[REASON_PENDING])))
            continue;
        say_what_is_shared(device, &holdings);
        announced_bytes[device->ordinal] = now;
    }
}

static struct holdings holdings_on_all_gpus(void) {
    struct holdings total = {0};
    for (const struct device *device = devices; device; device = device->next) {
        const struct holdings holdings = usage_holdings(device);
        total.sent += holdings.sent;
        total.has_tensors |= holdings.has_tensors;
        total.finds_weights = holdings.finds_weights;
        for (int reason = 0; reason < REASON_COUNT; reason++)
            total.unshared[reason] += holdings.unshared[reason];
    }
    return total;
}

/* An engine may allocate its weights, upload a few tables, and then pause for any time. So memory
 * that waits for an upload proves nothing, unless a model's worth has come or kernels use it. */
static bool has_missed_a_model(const struct holdings *holdings, uint64_t private_bytes) {
    const uint64_t weights = holdings_private_weights(holdings);
    if (burst_is_model(weights) || (size_gets_pages(weights) && weights >= private_bytes / 2))
        return true;
    return process.launched && !holdings_are_searched(holdings) &&
           size_gets_pages(holdings->unshared[REASON_NOT_UPLOADED]) &&
           advice_on_reason(holdings, REASON_NOT_UPLOADED);
}

void summary_of_nothing_shared(void) {
    static bool announced;
    if (announced || process.has_shared || tensors_are_listened_to() || trouble_current().text[0] ||
        clock_now() - outside_uploaded_at() < SILENCE_BEFORE_VERDICT)
        return;
    const struct holdings total = holdings_on_all_gpus();
    const uint64_t private_bytes = sum_of_reasons(&total);
    if (total.unshared[REASON_PENDING] || !has_missed_a_model(&total, private_bytes))
        return;
    announced = true;
    char reasons[640];
    advice_list_reasons(reasons, sizeof reasons, &total, true);
    log_info("nothing is shared: %s stays private, because %s", text_gib(private_bytes).text,
             reasons);
}

void summary_of_unparked(void) {
    static bool announced;
    for (struct device *device = devices; device && !announced; device = device->next) {
        announced = device->elected && settings.mode != MODE_TRACE && !failover_parked &&
                    !failover_claim(device->id);
        if (announced)
            log_warn("the group %s has another process on GPU %d, but this one runs until its next "
                     "large allocation, and may never be parked",
                     settings.failover, device->ordinal);
    }
}
