/* Allocations that get addresses in the arena, and their frees. */
#include <errno.h>

#include "shim/base/log.h"
#include "shim/calls/memory/blocks.h"
#include "shim/client/neighbours.h"
#include "shim/member/first_use.h"
#include "shim/space/backing.h"
#include "shim/space/driver_pools.h"
#include "shim/space/offers.h"
#include "shim/space/pressure.h"
#include "shim/space/release.h"
#include "shim/space/tensors.h"
#include "shim/space/usage.h"
#include "shim/sync/process.h"

/* Of the allocations that the driver serves best, those of a load become ours: small ones, and
 * stream-ordered ones once the first load is over. Telling which they are takes no lock. */

THREAD_LOCAL struct filling thread_filling;

/* Sizes that we served, and that were freed without having been shared. A wrong guess costs a
 * request a mapping, so it is made once for each size. */
static struct size_set scratch;
static _Atomic uint64_t largest_scratch;
/* Sizes of which the pool had no more allocations than the process. It is asked once for each. */
static struct size_set not_in_pool;

/* A model may have a tensor of a request's size. */
static bool is_scratch(size_t size) {
    return size_set_has(&scratch, size) && !thread_filling.confirmed;
}

/* The series of a load that a small allocation continues, or NULL. */
static struct series *load_series_for(size_t size) {
    if (LIKELY(!thread_filling.series_count))
        return NULL;
    struct series *series = filling_series_for(&thread_filling, size);
    return series && (series->slab || !is_scratch(size)) ? series : NULL;
}

enum load_guess {
    GUESS_REQUEST,
    GUESS_LOAD,
    GUESS_ASK_THE_POOL,
};

/* For a stream-ordered allocation that continues no series. */
static enum load_guess load_guess(size_t size) {
    if (!size_gets_pages(size))
        return GUESS_REQUEST;
    if (process.loading)
        return GUESS_LOAD;
    if (is_scratch(size))
        return GUESS_REQUEST;
    /* Only its size can tell of a load's first tensor, which is often its largest. */
    if (filling_goes_on(&thread_filling) || size / 2 > largest_scratch)
        return GUESS_LOAD;
    return size_set_has(&not_in_pool, size) ? GUESS_REQUEST : GUESS_ASK_THE_POOL;
}

/* Memory that is allocated during a capture is the graph's own, and no model. */
struct predict_reply size_predict(const struct device *device, size_t size) {
    offers_take_back_left();
    const uint64_t known = allocation_predicted_count(device, size);
    const struct predict_reply pool =
        capture_any_open() ? (struct predict_reply){0} : request_predict(device->id, size, known);
    return pool.allocations > known ? pool : (struct predict_reply){0};
}

void request_trace(const struct request *request, bool deferred) {
    TRACE("alloc", "\"gpu\":%d,\"address\":%llu,\"size\":%zu,\"kind\":\"%s\",\"backing\":\"%s\"",
          request->device->ordinal, request->address, request->size,
          request->stream_pool ? "stream_ordered" : "device", deferred ? "deferred" : "private");
}

void request_note_created(const struct request *request, const struct allocation *allocation) {
    /* A size is weak evidence, so the next launch looks at it. */
    if (request->is_predicted)
        process.has_pages_to_flush = true;
    activity_allocate(&process.activity, arena.allocated_bytes, allocation->provisional,
                      process.loading, clock_now());
    request_trace(request, allocation->provisional);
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
    terms.has_fallback = request->stream_pool;
    uint64_t on_host = 0;
    if (predicted && rounded > free_bytes && credit_left(device) &&
        !device_has_room(device, excess(rounded, driver_pools_cached(device, false))))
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
    request_note_created(request, allocation);
    return CUDA_SUCCESS;
}

/* The driver gives the error for a request that is wrong in itself. */
static bool find_device(struct request *request) {
    LOCK_SCOPE;
    request->device = device_current(&request->context);
    return request->device && request->size <= request->device->total_bytes;
}

/* Whether that many copies of it would not fit. */
static bool is_crowded(const struct request *request, unsigned copies) {
    DRIVER_LOCK_SCOPE;
    return device_free_bytes(request->device) < copies * request->size &&
           !device_has_room(request->device, copies * request->size) &&
           !size_predict(request->device, request->size).allocations;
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
    /* Several may have found room for two at the same moment. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY && election_await_size(election, request->size))
        return create_and_announce(request);
    return result;
}

CUresult memory_prepare_device(struct device *device, size_t size) {
    const CUresult result = first_use_prepare(device, size);
    if (result == CUDA_SUCCESS) {
        LOCK_SCOPE;
        device_load_digest_kernel(device);
    }
    return result;
}

static CUresult allocate(struct request *request) {
    const size_t hint = request->series ? slab_size_hint(request->size) : request->size;
    CUresult result = memory_prepare_device(request->device, hint);
    if (result != CUDA_SUCCESS)
        return result;
    if (!request->series || !request->series->slab)
        first_use_stand_by(request->device, hint, true);
    result = request->series ? block_create(request) : create_in_turn(request);
    if (result == CUDA_SUCCESS)
        filling_note_allocation(&thread_filling, request->address, request->size, true);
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
    if ((!gets_pages && !size_set_has(&freed_sizes, size)) || !address ||
        settings.mode == MODE_TRACE)
        return RESULT_NOT_OURS;
    CALL_SCOPE;
    struct request request = {.size = size, .series = series};
    if (caller_communicates(caller) || !find_device(&request))
        return RESULT_NOT_OURS;
    CUresult result = CUDA_SUCCESS;
    if (!block_reuse(&request, NULL))
        result = gets_pages ? allocate(&request) : RESULT_NOT_OURS;
    if (result == CUDA_SUCCESS)
        *address = request.address;
    return result;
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
        size_set_put(&not_in_pool, request->size, true);
    return predicted;
}

/* Our memory is usable at once. That is earlier than stream order promises, and so is safe. */
CUresult memory_allocate_ordered(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
    struct series *series = load_series_for(size);
    const enum load_guess guess = series ? GUESS_LOAD : load_guess(size);
    if ((guess == GUESS_REQUEST && !size_set_has(&freed_sizes, size)) || !address ||
        settings.mode == MODE_TRACE)
        return RESULT_NOT_OURS;
    CALL_SCOPE;
    struct request request = {.size = size, .series = series};
    CUcontext context = NULL;
    if (!capture_stream_runs(stream) || !find_device(&request) ||
        driver.cuStreamGetCtx(stream, &context) || context != request.context ||
        !uses_default_pool(&request, pool))
        return RESULT_NOT_OURS;
    if (!block_reuse(&request, stream)) {
        if (guess == GUESS_REQUEST || (guess == GUESS_ASK_THE_POOL && !pool_expects(&request)))
            return RESULT_NOT_OURS;
        const CUresult result = allocate(&request);
        /* The driver's pool can reuse what its stream has yet to free. */
        if (result != CUDA_SUCCESS)
            return result == CUDA_ERROR_OUT_OF_MEMORY ? RESULT_NOT_OURS : result;
    }
    *address = request.address;
    stream_pool_count(allocation_at(request.address), (int64_t)size);
    return CUDA_SUCCESS;
}

static void note_if_scratch(const struct allocation *allocation, struct block block) {
    if (!allocation->stream_pool && !allocation->is_slab)
        return;
    for (uint32_t index = 0; index < allocation->page_count; index++)
        if (allocation->pages[index].in_model)
            return;
    size_set_put(&scratch, block.size, true);
    largest_scratch = MAX(largest_scratch, block.size);
}

CUresult memory_free(CUdeviceptr address, CUstream stream) {
    const bool is_ours = arena_contains(address);
    /* The driver has to refuse the call itself, to invalidate the capture as it would without us.
     * It must not free our address, so it gets one that is never valid. */
    if (is_ours && !stream && capture_forbids_allocation() &&
        driver.cuMemFree(1) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    filling_note_free(&thread_filling);
    if (!is_ours)
        return RESULT_NOT_OURS;
    CALL_SCOPE;
    /* A graph may free only what a graph allocated. */
    if (stream && !capture_stream_runs(stream))
        return capture_records(stream) ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_HANDLE;
    DRIVER_LOCK_SCOPE;
    struct allocation *allocation = allocation_at(address);
    const struct block block = allocation ? block_at(allocation, address) : (struct block){0};
    if (!allocation || block.base != address || allocation->life != ALLOCATION_LIVE ||
        allocation->opened || allocation->reserved)
        return CUDA_ERROR_INVALID_VALUE;
    note_if_scratch(allocation, block);
    stream_pool_count(allocation, -(int64_t)block.size);
    CUresult result = CUDA_SUCCESS;
    if (allocation->is_slab)
        result = block_free(allocation, block, stream);
    else if (stream)
        release_in_order(allocation, stream);
    else if (allocation->stream_pool) /* for which cuMemFree promises not to wait */
        release_later(allocation);
    else
        result = release_when_idle(allocation);
    return result;
}
