#include "shim/space/host_memory.h"

#include "shim/base/available.h"
#include "shim/base/text.h"
#include "shim/space/swap/backup.h"

static uint64_t bytes_in_use, backups; /* as stand-ins, and for swapping */
static struct failure drivers_refusal;

bool host_memory_is_due(struct terms terms) {
    return terms_fall_back(terms, bytes_in_use);
}

static uint64_t cap(void) {
    return amount_bytes(settings.host_memory, available_host_bytes() + bytes_in_use + backups);
}

uint64_t host_memory_headroom(uint64_t wanted, struct failure *failure) {
    if (settings.strict)
        return fail(failure, "WEIGHTPOOL_STRICT is set");
    if (!settings.host_memory.bytes && settings.host_memory.fraction <= 0)
        return fail(failure, "WEIGHTPOOL_HOST_MEMORY is 0");
    if (drivers_refusal.text[0])
        return fail(failure, "%s", drivers_refusal.text);
    const uint64_t most = cap(), used = bytes_in_use + backups;
    if (used + wanted > most)
        fail(failure, "%s would pass the cap of %s (WEIGHTPOOL_HOST_MEMORY)",
             text_gib(used + wanted).text, text_gib(most).text);
    return excess(most, used);
}

bool host_memory_has_backups(void) {
    return backups;
}

bool host_memory_is_over_cap(void) {
    return backups && bytes_in_use + backups > cap();
}

void host_memory_count(int64_t backup_bytes) {
    backups += (uint64_t)backup_bytes;
}

bool host_memory_allows(uint64_t bytes, struct failure *failure) {
    if (backups && bytes > host_memory_headroom(bytes, failure))
        backups_trim(true);
    return bytes <= host_memory_headroom(bytes, failure);
}

CUresult host_memory_pin(const struct device *device, size_t bytes, vmm_handle *handle,
                         struct failure *failure) {
    const CUresult result = vmm_create_on_host(&device->vmm, bytes, handle);
    if (result != CUDA_SUCCESS)
        fail(failure, "the driver does not map it for the GPU (%s)", driver_error_name(result));
    /* The attributes promise it in containers where it never works. */
    if (result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE)
        drivers_refusal = *failure;
    return result;
}

bool host_memory_works(const struct device *device, struct failure *failure) {
    static bool works;
    if (works || !host_memory_headroom(1, failure))
        return works;
    DEVICE_SCOPE(device);
    vmm_handle handle = 0;
    works = host_memory_pin(device, arena.page_size, &handle, failure) == CUDA_SUCCESS;
    if (works)
        driver.cuMemRelease(handle);
    return works;
}

static void explain_refusal(const struct device *device, const char *cause) {

    if (FIRST_TIME())
        log_warn("GPU %d is full, and host memory cannot stand in: %s", device->ordinal, cause);
}

bool host_memory_has_room(const struct device *device, uint64_t bytes) {
    struct failure failure;
    if (host_memory_allows(bytes, &failure))
        return true;
    explain_refusal(device, failure.text);
    return false;
}

CUresult host_memory_create(struct device *device, size_t bytes, vmm_handle *handle) {

    if (!host_memory_has_room(device, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct failure failure;
    if (host_memory_pin(device, bytes, handle, &failure) != CUDA_SUCCESS) {
        explain_refusal(device, failure.text);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (FIRST_TIME())
        log_warn(
            "GPU %d is full, so host memory stands in, which is slow; it moves back when there "
            "is room, and `weightpool status` shows how much",
            device->ordinal);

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
