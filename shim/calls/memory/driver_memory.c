/* Memory that the driver allocates itself. It is accounted for, to say why it is not shared and to
 * hold it to the memory limit, and room is made for it. Without a limit, small allocations are not
 * noted at all. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "shim/base/table.h"
#include "shim/calls/memory/memory.h"
#include "shim/member/first_use.h"
#include "shim/member/member.h"
#include "shim/space/usage.h"

/* gcc's analyser does not follow counted references. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wanalyzer-malloc-leak"
#endif

/* The numbers of different kinds of thing can be equal. */
enum key_space {
    KEY_ADDRESS,
    KEY_HANDLE,
    KEY_ARRAY,
    KEY_MAPPING
};

/* It lasts while any listing has it. */
struct driver_memory {
    enum driver_memory_kind kind;
    struct device *device;
    CUcontext context; /* that takes it along when it ends, or NULL */
    uint64_t key;
    size_t size;
    unsigned references;
};

/* One of the program's ways to that memory: an address, a handle or a mapping. */
struct listing {
    struct table_node node;
    uint64_t key[2];
    struct driver_memory *memory; /* NULL for a mapping of somebody else's */
    size_t count;                 /* how often a handle is held, or the size of a mapping */
};

static const struct {
    const char *name;
    enum key_space space;
    enum reason reason;
} kinds[DRIVER_KIND_COUNT] = {
    [DRIVER_PLAIN] = {"device", KEY_ADDRESS, REASON_TROUBLE},
    [DRIVER_COMMUNICATION] = {"device", KEY_ADDRESS, REASON_PINNED},
    [DRIVER_PITCHED] = {"pitched", KEY_ADDRESS, REASON_OTHER_ALLOCATOR},
    [DRIVER_MANAGED] = {"managed", KEY_ADDRESS, REASON_MANAGED},
    [DRIVER_STREAM_ORDERED] = {"stream_ordered", KEY_ADDRESS, REASON_STREAM_ORDERED},
    [DRIVER_VMM] = {"vmm", KEY_HANDLE, REASON_OWN_MAPPINGS},
    [DRIVER_ARRAY] = {NULL, KEY_ARRAY, REASON_OTHER_ALLOCATOR},
};

static struct table listings;
/* How many listings have a key of each hash, so that most frees of other memory need no lock. */
static _Atomic uint32_t listing_counts[1 << 10];

static _Atomic uint32_t *listing_count(uint64_t value) {
    return &listing_counts[value * UINT64_C(0x9e3779b97f4a7c15) >> (64 - 10)];
}

static bool is_notable(enum driver_memory_kind kind, size_t size) {
    return size >= SMALLEST_LARGE_ALLOCATION || kind == DRIVER_VMM;
}

static struct listing *find(enum key_space space, uint64_t value) {
    return table_find(&listings, (uint64_t[]){space, value}, 2 * sizeof value);
}

static void release(struct driver_memory *memory) {
    if (!memory || --memory->references)
        return;
    memory->device->driver_bytes_charged -= memory->size;
    if (is_notable(memory->kind, memory->size))
        memory->device->driver_bytes[kinds[memory->kind].reason] -= memory->size;
    free(memory);
}

static void list(enum key_space space, uint64_t value, struct driver_memory *memory, size_t count) {
    const size_t before = table_count(&listings);
    struct listing *listing =
        table_obtain(&listings, (uint64_t[]){space, value}, 2 * sizeof value, sizeof *listing);
    if (!listing)
        return;
    if (memory)
        memory->references++;
    release(listing->memory); /* freed where no hook saw it */
    listing->memory = memory;
    listing->count = count;
    *listing_count(value) += table_count(&listings) > before;
}

/* The caller gets the listing's reference. */
static struct driver_memory *unlist(struct listing *listing) {
    struct driver_memory *memory = listing->memory;
    --*listing_count(listing->key[1]);
    table_delete(&listings, listing);
    return memory;
}

/* Drops one count of a listing. If that was its last, the caller gets its reference. */
static struct driver_memory *let_go(enum key_space space, uint64_t value) {
    struct listing *listing = find(space, value);
    return listing && --listing->count == 0 ? unlist(listing) : NULL;
}

static void add(enum driver_memory_kind kind, struct device *device, CUcontext context,
                uint64_t key, size_t size) {
    struct driver_memory *memory = malloc(sizeof *memory);
    if (!memory)
        return;
    *memory = (struct driver_memory){kind, device, context, key, size, 1};
    device->driver_bytes_charged += size;
    if (is_notable(kind, size))
        device->driver_bytes[kinds[kind].reason] += size;
    list(kinds[kind].space, key, memory, 1);
    release(memory);
}

/* A stream-ordered allocation is made on its stream's GPU, whichever is current. */
#define STREAM_SCOPE(stream)                                                                       \
    SCOPED(context_scope_end) const CUresult pushed = push_context_of(stream)

static CUresult push_context_of(CUstream stream) {
    CUcontext context = NULL;
    return stream && driver.cuStreamGetCtx(stream, &context) == CUDA_SUCCESS
               ? driver.cuCtxPushCurrent(context)
               : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult charge(void *argument, struct terms terms) {
    struct attempt *attempt = argument;
    /* Memory that waits for its weights must not crowd out the small allocations of the same load.
     */
    const enum counting counting =
        attempt->bytes < SMALLEST_LARGE_ALLOCATION ? SPARE_UNWRITTEN : COUNT_UNWRITTEN;
    if (attempt->bytes > usage_headroom(attempt->device, counting))
        return terms.last ? usage_refuse(attempt->device, attempt->bytes)
                          : CUDA_ERROR_OUT_OF_MEMORY;
    attempt->device->driver_bytes_charged += attempt->bytes;
    attempt->charged = true;
    return CUDA_SUCCESS;
}

CUresult driver_memory_allocating(struct attempt *attempt, enum driver_memory_kind kind,
                                  CUstream stream) {
    attempt->stream = stream;
    const bool has_limit = settings.memory_limit.bytes || settings.memory_limit.fraction > 0;
    if (!is_notable(kind, attempt->bytes) && !has_limit && LIKELY(!trace_enabled))
        return CUDA_SUCCESS;
    CALL_SCOPE;
    /* What a graph allocates comes and goes with its launches. */
    if (stream && capture_records(stream))
        return CUDA_SUCCESS;
    STREAM_SCOPE(stream);
    attempt_default_device(attempt);
    if (!attempt->device || settings.mode == MODE_TRACE)
        return CUDA_SUCCESS;
    struct failure ignored;
    if (is_notable(kind, attempt->bytes) && heartbeat_join(true, &ignored) &&
        attempt->bytes >= SMALLEST_LARGE_ALLOCATION)
        first_use_stand_by(attempt->device, attempt->bytes, false);
    return slow_path(NULL, charge, attempt);
}

static void trace_allocation(const struct attempt *attempt, enum driver_memory_kind kind,
                             uint64_t key, CUresult result) {
    trace_write("alloc", "\"gpu\":%d,\"address\":%" PRIu64 ",\"size\":%zu,\"kind\":\"%s\"%s%s%s%s",
                attempt->device->ordinal, key, attempt->bytes, kinds[kind].name,
                settings.mode == MODE_TRACE ? "" : ",\"backing\":\"driver\"",
                result ? ",\"error\":\"" : "", result ? driver_error_name(result) : "",
                result ? "\"" : "");
}

CUresult driver_memory_allocated(struct attempt *attempt, enum driver_memory_kind kind,
                                 uint64_t key, CUresult result) {
    if ((kind == DRIVER_PLAIN || kind == DRIVER_STREAM_ORDERED) && result == CUDA_SUCCESS)
        filling_note_allocation(&thread_filling, key, attempt->bytes, false);
    if (LIKELY(!attempt->device))
        return result;
    if (UNLIKELY(trace_enabled) && kinds[kind].name)
        trace_allocation(attempt, kind, key, result);
    if (!attempt->charged)
        return result;
    CALL_SCOPE;
    struct device *device = attempt->device;
    CUcontext context = NULL;
    if (kind != DRIVER_VMM && kind != DRIVER_STREAM_ORDERED)
        driver.cuCtxGetCurrent(&context);
    LOCK_SCOPE;
    if (result == CUDA_SUCCESS && is_notable(kind, attempt->bytes))
        activity_driver_allocate(&process.activity, device->driver_bytes_charged, clock_now());
    device->driver_bytes_charged -= attempt->bytes; /* its record takes the charge over */
    if (result == CUDA_SUCCESS)
        add(kind, device, context, key, attempt->bytes);
    return result;
}

struct driver_memory *driver_memory_freeing(enum driver_memory_kind kind, uint64_t key) {
    if (UNLIKELY(trace_enabled) && key && kinds[kind].name)
        trace_write("free", "\"address\":%" PRIu64, key);
    if (kinds[kind].space == KEY_ADDRESS)
        outside_forget(key);
    if (LIKELY(!*listing_count(key)))
        return NULL;
    CALL_SCOPE;
    LOCK_SCOPE;
    return let_go(kinds[kind].space, key);
}

CUresult driver_memory_freed(struct driver_memory *driver_memory, CUresult result) {
    if (LIKELY(!driver_memory))
        return result;
    CALL_SCOPE;
    LOCK_SCOPE;
    if (result != CUDA_SUCCESS)
        list(kinds[driver_memory->kind].space, driver_memory->key, driver_memory, 1);
    release(driver_memory);
    return result;
}

void driver_memory_add_handle(struct device *device, uint64_t handle, size_t size) {
    add(DRIVER_VMM, device, NULL, handle, size);
}

void driver_memory_drop_handle(uint64_t handle) {
    release(let_go(KEY_HANDLE, handle));
}

void driver_memory_retained(uint64_t handle) {
    struct listing *listing = find(KEY_HANDLE, handle);
    if (listing)
        listing->count++;
}

/* A mapping of somebody else's memory is noted too, to step over it when a range is unmapped. */
void driver_memory_mapped(CUdeviceptr address, size_t size, uint64_t handle) {
    const struct listing *target = find(KEY_HANDLE, handle);
    list(KEY_MAPPING, address, target ? target->memory : NULL, size);
}

void driver_memory_unmapped(CUdeviceptr address, size_t size) {
    outside_forget(address);
    struct listing *mapping = NULL;
    for (CUdeviceptr next = address;
         next - address < size && (mapping = find(KEY_MAPPING, next));) {
        next += mapping->count;
        release(unlist(mapping));
    }
}

void driver_memory_forget_context(CUcontext context) {
    outside_forget_context(context);
    for (struct listing *listing = table_first(&listings), *next = NULL; listing; listing = next) {
        next = table_next(listing);
        if (listing->memory && listing->memory->context == context)
            release(unlist(listing));
    }
}

struct attempt *attempt_set_device(struct attempt *attempt, CUdevice device) {
    CALL_SCOPE;
    LOCK_SCOPE;
    attempt->device = device_get(device);
    return attempt;
}

void attempt_default_device(struct attempt *attempt) {
    CUdevice ordinal = 0;
    if (attempt->device || driver.cuCtxGetDevice(&ordinal) != CUDA_SUCCESS)
        return;
    attempt->device = device_find(ordinal);
    if (!attempt->device)
        attempt_set_device(attempt, ordinal);
}

bool attempt_make_room(struct attempt *attempt) {
    CALL_SCOPE;
    STREAM_SCOPE(attempt->stream);
    attempt_default_device(attempt);
    if (!attempt->device)
        return false;
    if (!attempt->deadline) {
        /* Without a row, it has no place in the queue. */
        if (settings.mode != MODE_TRACE && neighbours_yieldable(attempt->device->id))
            heartbeat_join(false, FAILURE_IGNORED);
        attempt->deadline = clock_now() + CALL_PATIENCE;
    }
    if (pressure_relieve(&attempt->pressure, attempt->device, attempt->bytes, attempt->deadline))
        return true;
    if (attempt->reclaimed)
        return false;
    attempt->reclaimed = true;
    return slow_path_reclaim(true, attempt->deadline);
}

/* Empty for code that lies in no file. */
static const char *file_name_of(const void *caller) {
    Dl_info found;
    if (!dladdr(caller, &found) || !found.dli_fname)
        return "";
    const char *slash = strrchr(found.dli_fname, '/');
    return slash ? slash + 1 : found.dli_fname;
}

static bool begins_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

bool caller_is_in(const void *caller, const char *prefix) {
    return begins_with(file_name_of(caller), prefix);
}

bool caller_communicates(const void *caller) {
    const char *name = file_name_of(caller);
    return begins_with(name, "libnccl") || begins_with(name, "libnvshmem") ||
           begins_with(name, "libuct");
}
