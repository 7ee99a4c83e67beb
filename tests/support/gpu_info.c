// Prints key=value lines about the first GPU, for scripts. Fails if there is none.
#include "tests/support/gpu.h"
#include "tests/support/require.h"

#include <stdio.h>

int main(void) {
    char name[256];
    REQUIRE_CUDA(cuDeviceGetName(name, sizeof name, gpu_device()));
    int version = gpu_driver_version();
    gpu_open();

    printf("name=%s\n", name);
    // The caller's library path may lead to the simulator without the caller knowing.
    printf("kind=%s\n", gpu_is_simulated() ? "simulated" : "real");
    printf("cuda=%d.%d\n", version / 1000, version % 1000 / 10);
    printf("mps=%s\n", gpu_shares_faults() ? "on" : "off");
    int count;
    REQUIRE_CUDA(cuDeviceGetCount(&count));
    printf("gpus=%d\n", count);
    printf("capability=%d\n", gpu_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
    size_t total_bytes;
    REQUIRE_CUDA(cuDeviceTotalMem(&total_bytes, gpu_device()));
    printf("total_bytes=%zu\n", total_bytes);
    printf("used_bytes=%zu\n", gpu_used_bytes());
    return 0;
}
