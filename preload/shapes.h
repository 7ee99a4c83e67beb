/* The shapes of hooks. Each is the body of one: it gets the call of the driver, unevaluated, and
 * the rest of its row, and sets `result`. `next` is the driver's function. */
#pragma once

#include "shim/calls/copies/copies.h"
#include "shim/calls/ipc/ipc.h"
#include "shim/calls/launches/launches.h"
#include "shim/calls/mappings/mappings.h"
#include "shim/calls/memory/memory.h"
#include "shim/calls/objects/objects.h"
#include "shim/calls/pointers/pointers.h"
#include "shim/space/driver_pools.h"
#include "shim/space/exposed.h"
#include "shim/sync/drain.h"
#include "shim/sync/process.h"

#define STREAM(stream) resolve_stream(stream, per_thread)

static inline CUstream resolve_stream(CUstream stream, bool per_thread) {
    return stream ? stream : per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

/* `ours` answers, unless it gives RESULT_NOT_OURS. */
#define INSTEAD(driver_call, ours)                                                                 \
    if ((result = (ours)) == RESULT_NOT_OURS)                                                      \
    result = (driver_call)

#define IF_OURS(address, ours) (arena_contains((uintptr_t)(address)) ? (ours) : RESULT_NOT_OURS)

#define INSTEAD_OR_NOTE(driver_call, ours, on_drivers_success)                                     \
    if ((result = (ours)) == RESULT_NOT_OURS && (result = (driver_call)) == CUDA_SUCCESS)          \
    (on_drivers_success)

/* The driver gets it unless `check` fails. */
#define UNLESS(driver_call, check)                                                                 \
    if ((result = (check)) == CUDA_SUCCESS)                                                        \
    result = (driver_call)

#define AROUND(driver_call, check, on_success)                                                     \
    UNLESS(driver_call, check);                                                                    \
    if (result == CUDA_SUCCESS)                                                                    \
    (on_success)

#define BEFORE(driver_call, action)                                                                \
    (action);                                                                                      \
    result = (driver_call)

#define AFTER(driver_call, verdict)                                                                \
    result = (driver_call);                                                                        \
    result = (verdict)

#define UNTIL_IT_FITS(driver_call, attempt)                                                        \
    do {                                                                                           \
        result = (driver_call);                                                                    \
    } while (UNLIKELY(result == CUDA_ERROR_OUT_OF_MEMORY) && attempt_make_room(attempt));          \
    pressure_end_call()

/* Work for the GPU. */
#define SUBMIT(driver_call, before)                                                                \
    struct call call = {0};                                                                        \
    UNLESS(driver_call, before);                                                                   \
    result = memory_finish_call(&call, result)

/* A copy or fill that names no contexts. The call is inside the gate only if it touches our memory.
 */
#define TRANSFER(driver_call, before, peer_copy)                                                   \
    struct call call = {0};                                                                        \
    if ((result = (before)) == CUDA_SUCCESS) {                                                     \
        INSTEAD(driver_call,                                                                       \
                call.lane &&UNLIKELY(peer_access_is_partial) ? (peer_copy) : RESULT_NOT_OURS);     \
    }                                                                                              \
    result = memory_finish_call(&call, result)

/* These two go before the shape of a copy or fill that has both forms. */
#define SYNCHRONOUS(driver_call, SHAPE, ...)                                                       \
    CUstream stream = NULL;                                                                        \
    __attribute__((unused)) const bool asynchronous = false;                                       \
    SHAPE(driver_call, __VA_ARGS__)
#define ASYNCHRONOUS(driver_call, SHAPE, ...)                                                      \
    __attribute__((unused)) const bool asynchronous = true;                                        \
    SHAPE(driver_call, __VA_ARGS__)

#define PEER_STREAM (asynchronous ? STREAM(stream) : NULL)
#define LINEAR(to, from, size)                                                                     \
    peer_copy_linear((uintptr_t)(to), (uintptr_t)(from), size, PEER_STREAM)
#define UPLOAD(to, from, size)                                                                     \
    memory_before_upload(&call, &(struct host_copy){to, from, size, STREAM(stream), asynchronous})
#define COPY(to, from, size) memory_before_copy(&call, to, from, size, STREAM(stream))
#define FILL(to, value, count)                                                                     \
    memory_before_fill(&call, (struct fill){to, count, sizeof(value), value, STREAM(stream)})
#define FAR_FILL(to, pitch, value, count, height)                                                  \
    peer_fill((struct fill){to, count, sizeof(value), value, STREAM(stream)}, pitch, height)
#define SPANS(spans) memory_before_spans(&call, spans, STREAM(stream))
#define ROWS(address, pitch, width, height, access)                                                \
    SPANS(spans_of_list((struct span[]){span_of_rows(address, pitch, width, height, access)}, 1))

/* A first launch loads its kernel and sizes local memory, and so may run out. */
#define LAUNCH(driver_call, before)                                                                \
    struct call call = {0};                                                                        \
    UNLESS(driver_call, before);                                                                   \
    if (UNLIKELY(result == CUDA_ERROR_OUT_OF_MEMORY) && !call.refused) {                           \
        struct attempt attempt = {0};                                                              \
        while (result == CUDA_ERROR_OUT_OF_MEMORY && !call.refused &&                              \
               memory_make_room_for_launch(&call, &attempt)) {                                     \
            UNLESS(driver_call, call.lane ? CUDA_SUCCESS : (before));                              \
        }                                                                                          \
        pressure_end_call();                                                                       \
    }                                                                                              \
    result = memory_finish_call(&call, result)

/* Takes some GPU memory, and nobody knows how much. */
#define CREATE(driver_call, on_success)                                                            \
    struct attempt attempt = {0};                                                                  \
    UNTIL_IT_FITS(driver_call, &attempt);                                                          \
    if (result == CUDA_SUCCESS)                                                                    \
    (on_success)

#define CREATE_CONTEXT(driver_call, primary)                                                       \
    struct attempt attempt = {0};                                                                  \
    memory_context_coming(device);                                                                 \
    UNTIL_IT_FITS(driver_call, attempt_set_device(&attempt, device));                              \
    if (result == CUDA_SUCCESS)                                                                    \
    memory_context_created(*context, device, primary)

#define RETAIN_CONTEXT(driver_call, primary)                                                       \
    CREATE_CONTEXT(memory_retain_primary(next, context, device), primary)

#define END_CONTEXT(driver_call, context, device, certain)                                         \
    const struct ending ending = memory_context_ending(context, device);                           \
    result = memory_context_ended(ending, certain, (driver_call))

#define DRIVER_ALLOCATES(driver_call, kind, key, stream)                                           \
    if ((result = driver_memory_allocating(&attempt, kind, stream)) == CUDA_SUCCESS) {             \
        UNTIL_IT_FITS(driver_call, &attempt);                                                      \
    }                                                                                              \
    result = driver_memory_allocated(&attempt, kind, result == CUDA_SUCCESS ? (key) : 0, result)

#define IF_ALLOWED(ours) (capture_forbids_allocation() ? RESULT_NOT_OURS : (ours))

#define ORDERED(pool) IF_ALLOWED(memory_allocate_ordered(address, size, pool, STREAM(stream)))

#define ALLOCATE(driver_call, ours, kind, size, key, stream)                                       \
    if ((result = (ours)) == RESULT_NOT_OURS) {                                                    \
        struct attempt attempt = {.bytes = (size)};                                                \
        DRIVER_ALLOCATES(driver_call, kind, key, stream);                                          \
    }

/* cuMemCreate names its place, which need not be a GPU. */
#define ALLOCATE_AT(driver_call, ours, properties, size, key)                                      \
    if ((result = (ours)) == RESULT_NOT_OURS) {                                                    \
        struct attempt attempt = {.bytes = (size)};                                                \
        if ((properties) && (properties)->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&          \
            attempt_set_device(&attempt, (properties)->location.id)->device) {                     \
            DRIVER_ALLOCATES(driver_call, DRIVER_VMM, key, NULL);                                  \
        } else                                                                                     \
            result = (driver_call);                                                                \
    }                                                                                              \
    if (result == CUDA_SUCCESS)                                                                    \
    mappings_created()

#define FREE(driver_call, ours, kind, key)                                                         \
    if ((result = (ours)) == RESULT_NOT_OURS) {                                                    \
        struct driver_memory *driver_memory = driver_memory_freeing(kind, key);                    \
        result = driver_memory_freed(driver_memory, (driver_call));                                \
    }

#define CAPTURE(driver_call, stream, mode)                                                         \
    struct capture *capture = NULL;                                                                \
    if ((result = capture_beginning(&capture, STREAM(stream), mode)) == CUDA_SUCCESS)              \
    result = capture_begun(capture, (driver_call))

#define MAKE_TENSOR_MAP(driver_call, address)                                                      \
    AROUND(driver_call, memory_before_embedding(address),                                          \
           result = memory_tensor_map_made(map, address))

/* Changes `node` of `executable`. */
#define EDIT(driver_call, description)                                                             \
    const struct node_work work = (description);                                                   \
    AROUND(driver_call, memory_before_node(work), memory_graph_edited(executable, node, &work))
