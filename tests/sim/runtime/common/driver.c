#include "tests/sim/runtime/common/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include "tests/sim/runtime/common/release.h"
#include "tests/sim/runtime/common/report.h"

/* cudaErrorInsufficientDriver, which has no name in the driver's enum. */
#define NO_USABLE_DRIVER ((CUresult)35)

struct driver driver_legacy, driver_per_thread;
PFN_cuGetProcAddress_v12000 driver_look_up;
static CUresult start_status;

static void *entry_find(const char *name, int version, cuuint64_t flags) {
    void *entry = NULL;
    return driver_look_up(name, &entry, version, flags, NULL) == CUDA_SUCCESS ? entry : NULL;
}

static void table_fill(struct driver *table, cuuint64_t flags) {
#define ENTRY(name, version)                                                                       \
    table->name = (PFN_##name##_v##version)entry_find(#name, version, flags);
#include "tests/sim/runtime/common/entries.def"
#undef ENTRY
    table->capture_info_with_edges =
        (PFN_cuStreamGetCaptureInfo_v12030)entry_find("cuStreamGetCaptureInfo", 12030, flags);
}

static void load(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        report("%s", dlerror());
        return;
    }
    driver_look_up = (PFN_cuGetProcAddress_v12000)dlsym(library, "cuGetProcAddress_v2");
    if (!driver_look_up) {
        report("the driver is older than CUDA 12.0: it has no cuGetProcAddress_v2");
        return;
    }
    table_fill(&driver_legacy, CU_GET_PROC_ADDRESS_DEFAULT);
    table_fill(&driver_per_thread, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
}

CUresult driver_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return driver_look_up ? CUDA_SUCCESS : NO_USABLE_DRIVER;
}

static CUresult initialise(void) {
    int version = 0;
    TRY(driver_load());
    TRY(DRIVER(cuDriverGetVersion, &version));
    return version / 1000 < release.major ? NO_USABLE_DRIVER : DRIVER(cuInit, 0);
}

static void start(void) {
    start_status = initialise();
}

CUresult driver_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return start_status;
}

CUresult driver_lacks(const char *name) {
    report("the driver has no %s", name);
    return CUDA_ERROR_NOT_SUPPORTED;
}
