/* PyTorch's allocator tells its profiler of every tensor that it makes or frees, whether or not a
 * profiler runs. That is how we learn where tensors begin and end. */
#include "preload/binding.h"
#include "preload/original.h"
#include "shim/space/tensors.h"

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
    report_function *next = original_for(&report, __builtin_return_address(0));
    if (LIKELY(next))
        next(address, size, allocated, reserved, device);
}

struct original *original_in_pytorch(const char *symbol) {
    return original_among(&report, 1, symbol);
}
