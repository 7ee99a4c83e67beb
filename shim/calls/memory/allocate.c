/* Allocations that get addresses in the arena. */
#include <errno.h>

#include "shim/base/text.h"
#include "shim/calls/memory/loads.h"
#include "shim/calls/memory/memory.h"
#include "shim/calls/memory/request.h"
#include "shim/calls/slow_path.h"
#include "shim/client/neighbours.h"
#include "shim/member/first_use.h"
#include "shim/space/backing.h"
#include "shim/space/host_memory.h"
#include "shim/space/offers.h"
#include "shim/space/outside.h"
#include "shim/space/release.h"
#include "shim/space/tensors.h"
#include "shim/space/usage.h"
#include "shim/sync/capture.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/sync/trouble.h"
#include "shim/trace/trace.h"

/* Memory that is allocated during a capture is the graph's own, and no model. */
struct predict_reply size_predict(const struct device *device, size_t size) {
    offers_take_back_left();
    const uint64_t known = allocation_predicted_count(device, size);
    const struct predict_reply pool =
        capture_any_open() ? (struct predict_reply){0} : request_predict(device->id, size, known);
    return pool.allocations > known ? pool : (struct predict_reply){0};
}

static void explain_credit(const struct device *device, size_t bytes) {
    if (FIRST_TIME())
        log_warn(
            "%s of the model %s on GPU %d counted as free, but this allocation of %s matches "
            "none of it and does not fit; the layout of the running server would have shared it "
            "(llama.cpp: --fit off), and another model needs another WEIGHTPOOL_MODEL",
            text_gib(credit_left(device)).text, model_own()->label, device->ordinal,
            text_gib(bytes).text);
}

/* How much of an allocation that does not fit goes to the host, or 0 if it fails. It is owed what
 * was counted as free, what a turn would bring, and what the program has freed and we still hold.
 */
static uint64_t overdraft(const struct device *device, size_t bytes) {
    const uint64_t credit = credit_left(device);
    const uint64_t of_turn =
        excess(neighbours_yieldable_in_the_end(device->id), device->host_bytes);
    const uint64_t owed = MIN(credit + of_turn + release_pending_bytes(device), bytes);
    if (!owed || !device_has_room(device, bytes - owed))
        return 0;
    if (credit)
        explain_credit(device, bytes);
    const uint64_t room = device_free_bytes(device) + request_usage(device->id).idle_bytes;
    return host_memory_has_room(device, excess(bytes, room)) ? owed : 0;
}

/* The driver takes back what its pool has cached when one of its own allocations needs the room. */
static void trim_default_pool(const struct device *device) {
    CUmemoryPool pool = NULL;
    if (driver.cuMemPoolTrimTo && !driver.cuDeviceGetDefaultMemPool(&pool, device->ordinal))
        driver.cuMemPoolTrimTo(pool, 0);
}

static CUresult create(void *argument, struct terms terms) {
    struct request *request = argument;
    struct device *device = request->device;
    const size_t rounded = roundup(request->size, arena.page_size);
    /* First, because it also finds a context that has faulted, where a deferred allocation would
     * not. */
    size_t free_bytes = 0;
    CUresult result = driver.cuMemGetInfo(&free_bytes, &(size_t){0});
    if (result != CUDA_SUCCESS)
        return result;
    const struct predict_reply prediction = size_predict(device, request->size);
    const bool predicted = prediction.allocations;
    /* It would pass the memory limit, but may be for weights, which the limit does not count. So
     * its pages are deferred, and are counted when they are used for anything else. */
    const bool provisional = !predicted && rounded > usage_headroom(device, COUNT_UNWRITTEN);
    if (provisional && !process.loading)
        return terms.last ? usage_refuse(device, rounded) : CUDA_ERROR_OUT_OF_MEMORY;
    if (!predicted && rounded > free_bytes)
        trim_default_pool(device);
    uint64_t on_host = 0;
    if (predicted && rounded > free_bytes && credit_left(device) &&
        !device_has_room(device, rounded))
        on_host = credit_left(device); /* if its bytes turn out to differ */
    /* Checked as a whole, so that nothing is evicted for an allocation that cannot succeed. */
    if (!predicted && rounded > free_bytes && !pressure_await_room(device, rounded, false, terms)) {
        on_host = terms.last ? overdraft(device, rounded) : 0;
        if (!on_host)
            return CUDA_ERROR_OUT_OF_MEMORY;
    }

    errno = 0;
    struct allocation *allocation = allocation_create(device, request->context, request->size);
    if (!allocation) {
        request->lacks_addresses = errno != ENOMEM;
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    allocation_set_origin(allocation, request->stream_pool, predicted || provisional);
    allocation_expect(allocation, prediction);
    if (on_host)
        allocation_overdraw(allocation, on_host);
    if (!allocation->provisional)
        result = backing_realise_new(pages_of_all(allocation), FOR_USE,
                                     terms_with(terms, on_host ? HOST_IF_FULL : HOST_NEVER));
    if (result != CUDA_SUCCESS) {
        release_now(allocation);
        return result;
    }
    request->address = allocation->base;
    request->is_predicted = predicted;
    /* A size is weak evidence, so the next launch looks at it. */
    if (predicted)
        process.has_pages_to_flush = true;
    activity_allocate(&process.activity, arena.allocated_bytes, allocation->provisional,
                      process.loading, clock_now());
    TRACE("alloc", "\"gpu\":%d,\"address\":%llu,\"size\":%zu,\"kind\":\"%s\",\"backing\":\"%s\"",
          device->ordinal, request->address, request->size,
          request->stream_pool ? "stream_ordered" : "device",
          allocation->provisional ? "deferred" : "private");
    return CUDA_SUCCESS;
}

/* The driver gives the error for a request that is wrong in itself. */
static bool find_device(struct request *request) {
    LOCK_SCOPE;
    request->device = device_current(&request->context);
    return request->device && request->size <= request->device->total_bytes;
}

static void prepare_digests(const struct device *device) {
    LOCK_SCOPE;
    device_load_digest_kernel(device);
}

/* Whether that many copies of it would not fit. */
static bool is_crowded(const struct request *request, unsigned copies) {
    DRIVER_LOCK_SCOPE;
    return device_free_bytes(request->device) < copies * request->size &&
           !device_has_room(request->device, copies * request->size) &&
           !size_predict(request->device, request->size).allocations;
}

static bool has_replica(const struct device *device) {
    return neighbours_have_model(model_own()->key, device->id);
}

static CUresult create_and_announce(struct request *request) {
    const CUresult result = slow_path(NULL, create, request);
    if (result == CUDA_SUCCESS && !request->is_predicted && is_crowded(request, 1) &&
        election_announce_size(&request->device->election, request->size)) {
        /* The finish that this schedules ends the announcement. */
        LOCK_SCOPE;
        activity_change(&process.activity, clock_now());
    }
    return result;
}

/* Replicas that name their model differently have nothing but the size in common yet. So one that
 * would fail waits for the load of a neighbour that has just made an equal allocation. */
static CUresult create_in_turn(struct request *request) {
    struct election *election = &request->device->election;
    struct lock turn = {0};
    if (is_crowded(request, 2)) {
        turn = election_take_size_turn(election, request->size);
        if (is_crowded(request, 1)) {
            election_end_size_turn(&turn);
            election_await_size(election, request->size);
        }
    }
    const CUresult result = create_and_announce(request);
    election_end_size_turn(&turn);
    /* Several may have found room for two at the same moment. And the room that this call waited
     * for may have gone to a replica's temporary copy, which a second try outlasts. */
    return result == CUDA_ERROR_OUT_OF_MEMORY &&
                   (election_await_size(election, request->size) || has_replica(request->device))
               ? create_and_announce(request)
               : result;
}

static CUresult allocate(struct request *request, CUdeviceptr *address) {
    const size_t hint = request->series ? slab_size_hint(request->size) : request->size;
    CUresult result = first_use_prepare(request->device, hint);
    if (result != CUDA_SUCCESS)
        return result;
    prepare_digests(request->device);
    if (!request->series || !request->series->slab)
        first_use_stand_by(request->device, hint, true);
    result = request->series ? small_allocate(request) : create_in_turn(request);
    if (result == CUDA_SUCCESS) {
        *address = request->address;
        filling_note_allocation(&thread_filling, request->address, request->size, true);
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        TRACE("alloc", "\"gpu\":%d,\"address\":0,\"size\":%zu,\"kind\":\"device\",\"error\":\"%s\"",
              request->device->ordinal, request->size, driver_error_name(result));
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY || result == RESULT_NOT_OURS)
        return result;
    if (result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_FAILED)
        return trouble_explain_fault(result);
    struct failure failure;
    if (request->lacks_addresses)
        fail(&failure,
             "the %s of addresses that weightpool reserved are used up (is `ulimit -v` set?)",
             text_gib(arena.size).text);
    else
        driver_fail(&failure, "allocate through VMM", result);
    return first_use_refuse(&failure);
}

static bool reuses_block(struct request *request, CUstream stream, CUdeviceptr *address) {
    if (!small_may_reuse(request->size) || small_reuse(request, stream) != CUDA_SUCCESS)
        return false;
    *address = request->address;
    return true;
}

/* PyTorch fills these with its small tensors. They are whole pages, so they waste nothing. */
static bool is_block_of_a_load(size_t size) {
    CUdevice ordinal = 0;
    if (size != SMALL_TENSOR_BLOCK || !tensor_counts.any || (process.launched && !process.loading))
        return false;
    return arena.size ? size >= arena.page_size
                      : driver.cuCtxGetDevice(&ordinal) == CUDA_SUCCESS && ordinal < MAX_DEVICES &&
                            outside_of(ordinal)->small_bytes >= size / 2;
}

CUresult memory_allocate(CUdeviceptr *address, size_t size, const void *caller) {
    struct series *series = load_series_for(size);
    const bool gets_pages = series || size_gets_pages(size) || is_block_of_a_load(size);
    if ((!gets_pages && !small_may_reuse(size)) || !address || settings.mode == MODE_TRACE)
        return RESULT_NOT_OURS;
    CALL_SCOPE;
    struct request request = {.size = size, .series = series};
    if (caller_communicates(caller) || !find_device(&request))
        return RESULT_NOT_OURS;
    return reuses_block(&request, NULL, address) ? CUDA_SUCCESS
           : gets_pages                          ? allocate(&request, address)
                                                 : RESULT_NOT_OURS;
}

/* A pool that the program made may be exported, or be opened to other GPUs. */
static bool uses_default_pool(struct request *request, CUmemoryPool pool) {
    const CUdevice device = request->device->ordinal;
    return driver.cuDeviceGetDefaultMemPool && driver.cuDeviceGetMemPool &&
           !driver.cuDeviceGetDefaultMemPool(&request->stream_pool, device) &&
           (pool || !driver.cuDeviceGetMemPool(&pool, device)) && pool == request->stream_pool;
}

static bool pool_expects(const struct request *request) {
    LOCK_SCOPE;
    const bool predicted = size_predict(request->device, request->size).allocations;
    if (!predicted)
        load_note_not_in_pool(request->size);
    return predicted;
}

/* Our memory is usable at once. That is earlier than stream order promises, and so is safe. */
CUresult memory_allocate_ordered(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
    struct series *series = load_series_for(size);
    const enum load_guess guess = series                  ? GUESS_LOAD
                                  : size_gets_pages(size) ? load_guess(size)
                                                          : GUESS_REQUEST;
    if ((guess == GUESS_REQUEST && !small_may_reuse(size)) || !address ||
        settings.mode == MODE_TRACE)
        return RESULT_NOT_OURS;
    CALL_SCOPE;
    struct request request = {.size = size, .series = series};
    CUcontext context = NULL;
    if (!capture_stream_runs(stream) || !find_device(&request) ||
        driver.cuStreamGetCtx(stream, &context) || context != request.context ||
        !uses_default_pool(&request, pool))
        return RESULT_NOT_OURS;
    if (reuses_block(&request, stream, address))
        return CUDA_SUCCESS;
    if (guess == GUESS_REQUEST || (guess == GUESS_ASK_THE_POOL && !pool_expects(&request)))
        return RESULT_NOT_OURS;
    /* The driver's pool can reuse what its stream has yet to free. */
    const CUresult result = allocate(&request, address);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? RESULT_NOT_OURS : result;
}
