#include "shim/gpu/driver.h"

#define QUOTE(symbol) #symbol

struct driver driver;

const char *driver_find(struct driver *calls, void *library,
                        void *(*lookup)(void *library, const char *symbol)) {
    const char *missing = NULL;
#define BIND(name) calls->name = lookup(library, QUOTE(name));
#define REQUIRE(name) missing = missing || calls->name ? missing : QUOTE(name);
    DRIVER_REQUIRED_CALLS(BIND)
    DRIVER_OPTIONAL_CALLS(BIND)
    DRIVER_REQUIRED_CALLS(REQUIRE)
    return missing;
}

const char *driver_bind(void *library, void *(*lookup)(void *library, const char *symbol)) {
    return driver_find(&driver, library, lookup);
}

const char *driver_error_name(CUresult result) {
    const char *name = NULL;
    if (driver.cuGetErrorName)
        driver.cuGetErrorName(result, &name);
    return name ? name : "an unknown CUDA error";
}

bool driver_fail(struct failure *failure, const char *action, CUresult result) {
    return fail(failure, "cannot %s: %s", action, driver_error_name(result));
}

CUresult driver_finish_stream(CUstream stream, CUresult result) {
    const CUresult waited = driver.cuStreamSynchronize(stream);
    /* Callers unmap next, so the work must have run even if the wait failed for a passing reason.
     */
    if (waited != CUDA_SUCCESS)
        driver.cuStreamSynchronize(stream);
    return result != CUDA_SUCCESS ? result : waited;
}
