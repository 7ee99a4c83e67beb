#include "shim/member/first_use.h"

#include "shim/arbiter/model.h"
#include "shim/client/client.h"
#include "shim/client/neighbours.h"
#include "shim/client/server.h"
#include "shim/load/partial_page.h"
#include "shim/member/member.h"
#include "shim/space/contents.h"
#include "shim/space/exposed.h"
#include "shim/space/extent.h"
#include "shim/space/tensors.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

CUresult first_use_refuse(const struct failure *failure) {
    trouble_report(failure);
    return settings.strict ? CUDA_ERROR_NOT_PERMITTED : RESULT_NOT_OURS;
}

static bool can_be_guarded(struct failure *failure) {
    return !settings.guard || driver.cuFuncGetParamInfo ||
           fail(failure,
                "a driver before CUDA 12.4 does not show what kernels may write to "
                "(WEIGHTPOOL_GUARD=off shares all the same, and such a write then faults)");
}

bool first_use_probe_device(struct device *device) {
    if (device->support == SUPPORT_UNKNOWN) {
        DRIVER_LOCK_SCOPE;
        struct failure *failure = &device->unsupported;
        if (device->support == SUPPORT_UNKNOWN) {
            device_begin_transient(device);
            bool works =
                can_be_guarded(failure) && vmm_init(&device->vmm, device->ordinal, failure) &&
                arena_prepare(device, failure) && vmm_probe(&device->vmm, arena.base, failure);
            device_end_transient(device);
            if (works || !descriptors_are_scarce())
                device->support = works ? SUPPORT_PRESENT : SUPPORT_ABSENT;
            peer_access_update();
        }
    }
    return device->support == SUPPORT_PRESENT;
}

static bool elect(struct device *device, size_t size, struct failure *failure) {
    bool succeeded = true;
    MUTEX_SCOPE(&device->first_allocation);
    if (!device->elected) {
        succeeded = election_run(&device->election, size, failure);
        device->elected = succeeded || !settings.strict;
        /* Schedules a finish, which resigns as the writer even if the allocation now fails. */
        LOCK_SCOPE;
        activity_change(&process.activity, clock_now());
    }
    return succeeded;
}

static bool goes_on_without_keeper(const struct failure *failure) {
    trouble_report_keeper(failure);
    return !settings.strict;
}

void first_use_heed_faults(const struct device *device) {
    if (client_fault_level() != FAULT_AGAIN || !FIRST_TIME())
        return;
    const uint64_t needed = request_usage(device->id).own_model_bytes +
                            neighbours_private_bytes(model_own()->key, device->id);
    DRIVER_LOCK_SCOPE;
    if (!device_has_room(device, needed)) {
        log_warn("%s has faulted twice while it shared; it shares again, since a copy does not fit",
                 model_own()->label);
        return;
    }
    struct failure failure;
    fail(&failure,
         "%s has faulted twice while it shared (`weightpool evict --verdicts` clears that)",
         model_own()->label);
    trouble_report(&failure);
    process.sharing = false;
}

CUresult first_use_prepare(struct device *device, size_t size) {
    struct failure failure;
    const bool joined = heartbeat_join(true, &failure);
    if (!process.sharing) {
        failure = trouble_current();
        return first_use_refuse(&failure);
    }
    if (!joined)
        return first_use_refuse(&failure);
    if (!first_use_probe_device(device))
        return first_use_refuse(&device->unsupported);

    /* Without a keeper the allocation still gets pages, so that it can be shared when one comes. In
     * mode read, the election below waits for a keeper as it waits for the commit. */
    const bool first = !device->elected;
    if (!heartbeat_need_keeper(&failure) && (settings.mode != MODE_READ || !first) &&
        (settings.strict || (first && !client_keeper())) && !goes_on_without_keeper(&failure))
        return CUDA_ERROR_NOT_PERMITTED;
    first_use_heed_faults(device);
    if (!process.sharing) {
        failure = trouble_current();
        return first_use_refuse(&failure);
    }
    if (first && !elect(device, size, &failure) && !goes_on_without_keeper(&failure))
        return CUDA_ERROR_NOT_PERMITTED;
    return CUDA_SUCCESS;
}

static uint64_t predicted_count(const struct device *device, size_t size) {
    LOCK_SCOPE;
    return allocation_predicted_count(device, size);
}

void first_use_stand_by(struct device *device, size_t size, bool can_match) {
    if (!settings.failover[0] || settings.mode == MODE_TRACE || failover_claim(device->id))
        return;
    failover_stand_by(&device->election, size,
                      can_match ? predicted_count(device, size) : UINT64_MAX);
}

/* Even a small gap may be a tensor that is still to come. Only a standby has to guess. */
static bool has_arrived(const struct allocation *allocation, uint32_t index) {
    struct page_buffer *begun = allocation->pages[index].page_buffer;
    if (!begun)
        return allocation->pages[index].state == PAGE_UPLOADED;
    return (pieces_are_whole(&begun->pieces, page_payload(allocation, index)) ||
            partial_page_may_stay_so(begun)) &&
           (settings.failover[0] || partial_page_equals_held(begun));
}

static bool has_its_model(const struct device *device, uint64_t unheld_bytes) {
    if (unheld_bytes > PAGE_BUFFER_BUDGET && !settings.failover[0])
        return false;
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        for (uint32_t index = 0;
             next->device == device && (next->absent_pages || allocation_is_tensor_block(next)) &&
             index < next->page_count;
             index++) {
            const struct extent *extent = next->pages[index].extent;
            if (extent && extent->state == EXTENT_HELD && !has_arrived(next, index))
                return false;
            /* A block whose buffer was needed for another is backed, and merges later. */
            if ((!extent || (allocation_is_tensor_block(next) && next->pages[index].page_buffer)) &&
                has_arrived(next, index))
                unheld_bytes = excess(unheld_bytes, arena.page_size);
        }
    return !unheld_bytes;
}

static bool is_loaded(const struct device *uploaded_to) {
    LOCK_SCOPE;
    for (const struct device *device = devices; device; device = device->next) {
        if (!device_has_context(device))
            continue;
        const struct usage_reply pool = request_usage(device->id);
        if ((device == uploaded_to && !pool.model_ready) || pool.model_is_idle ||
            !has_its_model(device, pool.own_model_bytes))
            return false;
    }
    return true;
}

void first_use_note_matches(struct device *device) {
    const bool may_park = settings.failover[0] && !failover_claim(device->id);
    const bool may_be_whole =
        process.loading && pages_bytes((uint32_t)process.absent_pages) <= PAGE_BUFFER_BUDGET;
    if ((!may_park && !may_be_whole) || !is_loaded(device))
        return;
    if (may_park) {
        failover_stand_by(&device->election, 0, UINT64_MAX);
        return;
    }
    LOCK_SCOPE;
    process.activity.is_whole = true;
    process.activity.open_until = clock_now() + QUIET_TIME;
    job_call_worker();
}
