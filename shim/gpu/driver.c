#include "shim/gpu/driver.h"

#define QUOTE(symbol) #symbol

struct driver driver;

const char *driver_bind(void *library, void *(*lookup)(void *library, const char *symbol)) {
    const char *missing = NULL;
#define BIND(name) driver.name = lookup(library, QUOTE(name));
#define REQUIRE(name) missing = missing || driver.name ? missing : QUOTE(name);
    DRIVER_REQUIRED_CALLS(BIND)
    DRIVER_OPTIONAL_CALLS(BIND)
    DRIVER_REQUIRED_CALLS(REQUIRE)
    driver.kernel_node_params_v1 = lookup(library, "cuGraphKernelNodeGetParams");
    return missing;
}

const char *driver_error_name(CUresult result) {
    const char *name = NULL;
    if (driver.cuGetErrorName)
        driver.cuGetErrorName(result, &name);
    return name ? name : "an unknown CUDA error";
}
