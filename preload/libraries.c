/* The hooks of other libraries than the driver: PyTorch, cuBLAS, NVML, and those that do DMA. */
#include <errno.h>
#include <nvml.h>
#include <string.h>
#include <sys/uio.h>

#include "preload/binding.h"
#include "preload/original.h"
#include "shim/calls/memory/memory.h"
#include "shim/calls/pointers/pointers.h"
#include "shim/guard/uses.h"
#include "shim/space/tensors.h"

/* PyTorch's allocator tells its profiler of every tensor that it makes or frees, whether or not a
 * profiler runs. That is how we learn where tensors begin and end. */

/* c10::reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, c10::Device) */
#define REPORT_SYMBOL "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

struct pytorch_device {
    int8_t type, index;
};

/* `size` is negative at a free. */
typedef void report_function(void *address, int64_t size, size_t allocated, size_t reserved,
                             struct pytorch_device device);

static struct original report = {.symbol = REPORT_SYMBOL, .library = "*/libc10[.-]*"};

EXPORTED report_function pytorch_report __asm__(REPORT_SYMBOL);

void pytorch_report(void *address, int64_t size, size_t allocated, size_t reserved,
                    struct pytorch_device device) {
    tensors_note((uintptr_t)address, size);
    report_function *next = original_for(&report, CALLER);
    if (LIKELY(next))
        next(address, size, allocated, reserved, device);
}

/* cuBLAS's kernels are closed, but its calls say which matrix they write. These hooks hold that up
 * to the guard while the call launches its kernels, and change nothing else. */

enum {
    BLAS_SUCCESS,
    BLAS_NOT_INITIALIZED
};

#define CUBLAS "*/libcublas*"

/* cuBLAS calls cuBLASLt with workspaces and offsets of its own, so the outer contract stands. */
#define PRODUCT(name, parameters, arguments, terms)                                                \
    static struct original original_##name = {.symbol = #name, .library = CUBLAS};                 \
    EXPORTED int name parameters;                                                                  \
    int name parameters {                                                                          \
        __typeof__(name) *next = original_for(&original_##name, CALLER);                           \
        if (UNLIKELY(!next))                                                                       \
            return BLAS_NOT_INITIALIZED;                                                           \
        const struct contract contract = (terms), *outer = contract_in_force;                      \
        contract_in_force = outer ? outer : &contract;                                             \
        const int status = next arguments;                                                         \
        contract_in_force = outer;                                                                 \
        return status;                                                                             \
    }
#include "preload/cublas.def"
#undef PRODUCT

static struct original set_workspace = {.symbol = "cublasSetWorkspace_v2", .library = CUBLAS};

EXPORTED int cublasSetWorkspace_v2(void *handle, void *workspace, size_t size);
int cublasSetWorkspace_v2(void *handle, void *workspace, size_t size) {
    __typeof__(cublasSetWorkspace_v2) *next = original_for(&set_workspace, CALLER);
    const int status = next ? next(handle, workspace, size) : BLAS_NOT_INITIALIZED;
    if (status == BLAS_SUCCESS)
        contract_set_workspace(handle, (struct range){(uintptr_t)workspace, size});
    return status;
}

/* Some engines take free memory from NVML, where idle weights look used. These hooks give them the
 * figure that cuMemGetInfo would. Monitors read `used`, which stays the card's own. */

#define NVML(name, ours)                                                                           \
    { .symbol = #name, .library = "*/libnvidia-ml*", .hook = (ours) }

static struct original query_v1 = NVML(nvmlDeviceGetMemoryInfo, nvmlDeviceGetMemoryInfo);
static struct original query_v2 = NVML(nvmlDeviceGetMemoryInfo_v2, nvmlDeviceGetMemoryInfo_v2);
static struct original get_uuid = NVML(nvmlDeviceGetUUID, NULL);

static THREAD_LOCAL const struct original *in_query;

static nvmlReturn_t ask(struct original *query, const void *caller, nvmlDevice_t device,
                        void *out) {
    const struct original *outer = in_query;
    nvmlReturn_t (*next)(nvmlDevice_t, void *) = original_past(query, outer, caller);
    in_query = query;
    const nvmlReturn_t result = next ? next(device, out) : NVML_ERROR_FUNCTION_NOT_FOUND;
    in_query = outer;
    return result;
}

/* An operator's view of the card must stay true, and so must that of `keep --min-free`. */
static bool wants_true_figures(void) {
    const char *program = program_invocation_short_name;
    return in_query || binding_in_hook || strcmp(program, "nvidia-smi") == 0 ||
           strcmp(program, "weightpool") == 0;
}

static void adjust(const void *caller, nvmlDevice_t device, uint64_t usable_bytes,
                   unsigned long long *free_bytes) {
    __typeof__(nvmlDeviceGetUUID) *name = original_for(&get_uuid, caller);
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    if (name && name(device, uuid, sizeof uuid) == NVML_SUCCESS)
        *free_bytes = memory_free_for_nvml(uuid, *free_bytes, usable_bytes);
}

EXPORTED nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    const nvmlReturn_t result = ask(&query_v2, CALLER, device, memory);
    if (result == NVML_SUCCESS && !wants_true_figures())
        adjust(CALLER, device, excess(memory->total, memory->reserved), &memory->free);
    return result;
}

EXPORTED nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    const nvmlReturn_t result = ask(&query_v1, CALLER, device, memory);
    if (result != NVML_SUCCESS || wants_true_figures())
        return result;
    /* A limit in percent is of what CUDA sees, which is without the driver's reserve. */
    nvmlMemory_v2_t details = {.version = nvmlMemory_v2};
    if (ask(&query_v2, CALLER, device, &details) != NVML_SUCCESS)
        details.reserved = 0;
    adjust(CALLER, device, excess(memory->total, details.reserved), &memory->free);
    return result;
}

/* A network card or a disk writes to physical pages, whatever the GPU's mapping allows, and keeps
 * those that it was given. So memory becomes private for good before their libraries get it. */

/* What we need of the libraries' headers. */
enum {
    VERBS_CHANGES_ADDRESS = 1,
    VERBS_HAS_ADDRESS = 2,
    VERBS_REGION_UNCHANGED = -1,
    CUFILE_READ = 0,
    CUFILE_DRIVER_ERROR = 5011,
};

struct verbs_region {
    size_t size;
    int access;
    uint64_t fields, remote;
    void *address;
};

struct cufile_status {
    int error;
    CUresult cause;
};

struct cufile_transfer {
    int mode;
    uintptr_t base;
    off_t file_offset, offset;
    size_t size;
    void *file;
    int operation;
    void *cookie;
};

static THREAD_LOCAL const struct original *in_dma_call;

#define PIN(address, size) memory_before_dma(symbol, (uintptr_t)(address), size)

static bool pin_ranges(const char *symbol, const struct iovec *ranges, size_t count) {
    for (size_t i = 0; ranges && i < count; i++)
        if (!PIN(ranges[i].iov_base, ranges[i].iov_len))
            return false;
    return true;
}

static bool pin_reads(const char *symbol, const struct cufile_transfer *transfers, size_t count) {
    for (size_t i = 0; transfers && i < count; i++)
        if (transfers[i].operation == CUFILE_READ &&
            !PIN(transfers[i].base + transfers[i].offset, transfers[i].size))
            return false;
    return true;
}

#define DMA(files, type, name, parameters, arguments, prepare, refusal)                            \
    EXPORTED type name parameters;                                                                 \
    static struct original original_##name = {                                                     \
        .symbol = #name, .library = (files), .hook = (name), .when_bypassed = memory_dma_unseen};  \
    type name parameters {                                                                         \
        const char *symbol = #name;                                                                \
        const struct original *outer = in_dma_call;                                                \
        __typeof__(name) *next = original_past(&original_##name, outer, CALLER);                   \
        if (!next || !(prepare)) {                                                                 \
            errno = next ? ENOMEM : ENOSYS;                                                        \
            return refusal;                                                                        \
        }                                                                                          \
        in_dma_call = &original_##name;                                                            \
        type result = next arguments;                                                              \
        in_dma_call = outer;                                                                       \
        return result;                                                                             \
    }
#include "preload/dma.def"
#undef DMA

static struct original *const originals[] = {
    &report,
    &set_workspace,
    &query_v1,
    &query_v2,
#define PRODUCT(name, ...) &original_##name,
#define DMA(files, type, name, ...) &original_##name,
#include "preload/cublas.def"
#include "preload/dma.def"
};

struct original *original_with_symbol(const char *symbol) {
    for (size_t i = 0; i < LENGTH(originals); i++)
        if (strcmp(originals[i]->symbol, symbol) == 0)
            return originals[i];
    return NULL;
}
