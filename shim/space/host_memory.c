#include "shim/space/host_memory.h"

#include "shim/base/available.h"
#include "shim/base/text.h"

static THREAD_LOCAL enum need current_need;
static uint64_t bytes_in_use;
static struct failure drivers_refusal;

enum need need_scope_begin(enum need need) {
    const enum need outer = current_need;
    current_need = need;
    return outer;
}

void need_scope_end(const enum need *outer) {
    current_need = *outer;
}

bool host_memory_is_owed(void) {
    return current_need != NEED_CAN_FAIL;
}

bool host_memory_is_due(void) {
    return current_need >= NEED_LAST_TRY || (current_need == NEED_FIRST_TRY && bytes_in_use);
}

bool host_memory_comes_first(void) {
    return current_need == NEED_OFF_THE_CARD;
}

static bool allows(uint64_t bytes, struct failure *failure) {
    if (settings.strict)
        return fail(failure, "WEIGHTPOOL_STRICT is set");
    if (!settings.host_memory.bytes && settings.host_memory.fraction <= 0)
        return fail(failure, "WEIGHTPOOL_HOST_MEMORY is 0");
    if (drivers_refusal.text[0])
        return fail(failure, "%s", drivers_refusal.text);
    const uint64_t cap = amount_bytes(settings.host_memory, available_host_bytes() + bytes_in_use);
    return bytes_in_use + bytes <= cap ||
           fail(failure, "%s would pass the cap of %s (WEIGHTPOOL_HOST_MEMORY)",
                text_gib(bytes_in_use + bytes).text, text_gib(cap).text);
}

static void explain_refusal(const struct device *device, const char *cause) {
    static bool explained;
    if (!explained)
        log_warn("GPU %d is full, and host memory cannot stand in: %s", device->ordinal, cause);
    explained = true;
}

bool host_memory_has_room(const struct device *device, uint64_t bytes) {
    struct failure failure;
    if (allows(bytes, &failure))
        return true;
    explain_refusal(device, failure.text);
    return false;
}

CUresult host_memory_create(struct device *device, size_t bytes, vmm_handle *handle) {
    static bool announced;
    if (!host_memory_has_room(device, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    const CUresult result = vmm_create_on_host(&device->vmm, bytes, handle);
    if (result != CUDA_SUCCESS) {
        struct failure failure;
        fail(&failure, "the driver does not map it for the GPU (%s)", driver_error_name(result));
        /* The attributes promise it in containers where it never works. */
        if (result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE)
            drivers_refusal = failure;
        explain_refusal(device, failure.text);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (!announced)
        log_warn(
            "GPU %d is full, so host memory stands in, which is slow; it moves back when there "
            "is room, and `weightpool status` shows how much",
            device->ordinal);
    announced = true;
    bytes_in_use += bytes;
    device->host_bytes += bytes;
    return CUDA_SUCCESS;
}

void host_memory_note_released(struct device *device, size_t bytes) {
    bytes_in_use -= bytes;
    device->host_bytes -= bytes;
}

void credit_note_given(struct device *device, uint64_t bytes) {
    device->credit_mark = bytes ? bytes + device->attached_bytes + device->host_bytes : 0;
}

uint64_t credit_left(const struct device *device) {
    return excess(device->credit_mark, device->attached_bytes + device->host_bytes);
}
