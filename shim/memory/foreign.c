#include "shim/memory/foreign.h"

#include <inttypes.h>
#include <stdlib.h>

#include "shim/base/hash_table.h"
#include "shim/memory/admission.h"
#include "shim/memory/capture.h"
#include "shim/memory/core.h"
#include "shim/memory/heartbeat.h"
#include "shim/memory/memory.h"
#include "shim/memory/slow_path.h"
#include "shim/memory/tally.h"
#include "shim/trace/trace.h"

/* The numbers of different kinds of thing can be equal. */
enum key_space {
    KEY_ADDRESS,
    KEY_HANDLE,
    KEY_ARRAY,
    KEY_MAPPING
};

struct foreign {
    uint64_t key[2];
    enum foreign_kind kind;
    struct device *device;
    CUcontext context; /* that takes it along when it ends, or NULL */
    size_t size;
    unsigned handles, mappings;
    struct foreign *target; /* of a mapping */
    UT_hash_handle hh;
};

static const struct {
    const char *name;
    enum key_space space;
    enum reason reason;
} kinds[FOREIGN_KIND_COUNT] = {
    [FOREIGN_DEVICE] = {"device", KEY_ADDRESS, REASON_TROUBLE},
    [FOREIGN_PITCHED] = {"pitched", KEY_ADDRESS, REASON_OTHER_ALLOCATOR},
    [FOREIGN_MANAGED] = {"managed", KEY_ADDRESS, REASON_MANAGED},
    [FOREIGN_STREAM_ORDERED] = {"stream_ordered", KEY_ADDRESS, REASON_STREAM_ORDERED},
    [FOREIGN_VMM] = {"vmm", KEY_HANDLE, REASON_OWN_MAPPINGS},
    [FOREIGN_ARRAY] = {NULL, KEY_ARRAY, REASON_OTHER_ALLOCATOR},
};

static struct foreign *records;
static _Atomic size_t record_count;

static bool is_notable(enum foreign_kind kind, size_t size) {
    return size >= SMALLEST_MANAGED || kind == FOREIGN_VMM;
}

static bool has_limit(void) {
    return settings.memory_limit.bytes || settings.memory_limit.fraction > 0;
}

static struct foreign *find(enum key_space space, uint64_t value) {
    const uint64_t key[] = {space, value};
    struct foreign *record = NULL;
    HASH_FIND(hh, records, key, sizeof key, record);
    return record;
}

static bool list(struct foreign *record) {
    HASH_ADD(hh, records, key, sizeof record->key, record);
    record_count += HASH_WAS_ADDED(record);
    return HASH_WAS_ADDED(record);
}

static void unlist(struct foreign *record) {
    HASH_DEL(records, record);
    record_count--;
}

static struct foreign *add(struct foreign draft) {
    struct foreign *record = malloc(sizeof *record);
    if (!record)
        return NULL;
    *record = draft;
    if (list(record))
        return record;
    free(record);
    return NULL;
}

static void discard_if_unused(struct foreign *record) {
    if (record->handles || record->mappings)
        return;
    record->device->foreign_charged -= record->size;
    if (is_notable(record->kind, record->size))
        record->device->foreign[kinds[record->kind].reason] -= record->size;
    free(record);
}

static CUresult charge(void *argument, bool last) {
    (void)last;
    struct attempt *attempt = argument;
    if (attempt->bytes > tally_headroom(attempt->device, SPARE_UNWRITTEN))
        return CUDA_ERROR_OUT_OF_MEMORY;
    attempt->device->foreign_charged += attempt->bytes;
    attempt->charged = true;
    return CUDA_SUCCESS;
}

CUresult memory_before_foreign(struct attempt *attempt, enum foreign_kind kind, CUstream stream) {
    if (!is_notable(kind, attempt->bytes) && !has_limit() && LIKELY(!trace_enabled))
        return CUDA_SUCCESS;
    SLOW_PATH_SCOPE;
    /* What a graph allocates comes and goes with its launches. */
    if (stream && capture_records(stream))
        return CUDA_SUCCESS;
    memory_aim_here(attempt);
    if (!attempt->device || settings.mode == MODE_TRACE)
        return CUDA_SUCCESS;
    struct failure ignored;
    if (is_notable(kind, attempt->bytes) && heartbeat_join(true, &ignored) &&
        attempt->bytes >= SMALLEST_MANAGED)
        admission_stand_by(attempt->device, attempt->bytes, false);
    return slow_path(NULL, charge, attempt);
}

static void trace_allocation(const struct attempt *attempt, enum foreign_kind kind, uint64_t key,
                             CUresult result) {
    trace_write("alloc", "\"gpu\":%d,\"address\":%" PRIu64 ",\"size\":%zu,\"kind\":\"%s\"%s%s%s%s",
                attempt->device->ordinal, key, attempt->bytes, kinds[kind].name,
                settings.mode == MODE_TRACE ? "" : ",\"backing\":\"driver\"",
                result ? ",\"error\":\"" : "", result ? driver_error_name(result) : "",
                result ? "\"" : "");
}

CUresult memory_after_foreign(struct attempt *attempt, enum foreign_kind kind, uint64_t key,
                              CUresult result) {
    if (UNLIKELY(trace_enabled) && attempt->device && kinds[kind].name)
        trace_allocation(attempt, kind, key, result);
    if (LIKELY(!attempt->charged))
        return result;
    SLOW_PATH_SCOPE;
    struct foreign draft = {.key = {kinds[kind].space, key},
                            .kind = kind,
                            .device = attempt->device,
                            .size = attempt->bytes,
                            .handles = 1};
    if (kind != FOREIGN_VMM && kind != FOREIGN_STREAM_ORDERED)
        driver.cuCtxGetCurrent(&draft.context);
    core_lock_for_reading();
    if (result != CUDA_SUCCESS || !add(draft)) {
        draft.device->foreign_charged -= draft.size;
    } else if (is_notable(kind, draft.size)) {
        draft.device->foreign[kinds[kind].reason] += draft.size;
        activity_grow_elsewhere(&core.activity, draft.device->foreign_charged, clock_now());
    }
    core_unlock_for_reading();
    return result;
}

struct foreign *memory_take_foreign(enum foreign_kind kind, uint64_t key) {
    if (UNLIKELY(trace_enabled) && key && kinds[kind].name)
        trace_write("free", "\"address\":%" PRIu64, key);
    if (LIKELY(!record_count))
        return NULL;
    SLOW_PATH_SCOPE;
    core_lock_for_reading();
    struct foreign *record = find(kinds[kind].space, key);
    if (record && record->handles > 1) {
        record->handles--;
        record = NULL;
    }
    if (record)
        unlist(record);
    core_unlock_for_reading();
    return record;
}

CUresult memory_foreign_freed(struct foreign *foreign, CUresult result) {
    if (LIKELY(!foreign))
        return result;
    SLOW_PATH_SCOPE;
    core_lock_for_reading();
    if (result == CUDA_SUCCESS || !list(foreign)) {
        foreign->handles = 0;
        discard_if_unused(foreign);
    }
    core_unlock_for_reading();
    return result;
}

void memory_foreign_retained(uint64_t handle) {
    SLOW_PATH_SCOPE;
    core_lock_for_reading();
    struct foreign *record = find(KEY_HANDLE, handle);
    if (record)
        record->handles++;
    core_unlock_for_reading();
}

/* A mapping of somebody else's memory is noted too, to step over it when a range is unmapped. */
void memory_foreign_mapped(CUdeviceptr address, size_t size, uint64_t handle) {
    SLOW_PATH_SCOPE;
    core_lock_for_reading();
    struct foreign *target = find(KEY_HANDLE, handle);
    if (add((struct foreign){.key = {KEY_MAPPING, address}, .size = size, .target = target}) &&
        target)
        target->mappings++;
    core_unlock_for_reading();
}

void memory_foreign_unmapped(CUdeviceptr address, size_t size) {
    SLOW_PATH_SCOPE;
    core_lock_for_reading();
    struct foreign *mapping = NULL;
    for (CUdeviceptr next = address;
         next - address < size && (mapping = find(KEY_MAPPING, next));) {
        next += mapping->size;
        unlist(mapping);
        if (mapping->target) {
            mapping->target->mappings--;
            discard_if_unused(mapping->target);
        }
        free(mapping);
    }
    core_unlock_for_reading();
}

void foreign_forget_context(CUcontext context) {
    for (struct foreign *record = records, *next = NULL; record; record = next) {
        next = record->hh.next;
        if (record->context == context) {
            unlist(record);
            record->handles = 0;
            discard_if_unused(record);
        }
    }
}
