// Calls every macro of weightpool.h, and prints what each gave as JSON.
#include "tests/support/gpu.h"
#include "tests/support/pattern.h"
#include "tests/support/require.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <weightpool.h>

#define PART (64 * MIB)

int main(void) {
    gpu_open();
    unsigned char *source = gpu_allocate_pinned(PART);
    pattern_fill(source, 1, 0, PART);
    CUdeviceptr uploaded = gpu_allocate(PART), produced = gpu_allocate(PART);
    REQUIRE_CUDA(cuMemcpyHtoD(uploaded, source, PART));
    REQUIRE_CUDA(cuMemcpyDtoD(produced, uploaded, PART));

    struct weightpool_counters counters = {.shared_bytes = 7, .private_bytes = 7};
    errno = EDOM;
    int excluded = WEIGHTPOOL_EXCLUDE(uploaded, PART);
    int marked = WEIGHTPOOL_MARK_WEIGHTS(produced, PART);
    int64_t committed = WEIGHTPOOL_COMMIT();
    int counted = WEIGHTPOOL_READ_COUNTERS(&counters);
    REQUIRE(errno == EDOM);

    printf("{\"present\": %d, \"results\": [%d, %d, %" PRId64 ", %d], ", WEIGHTPOOL_PRESENT(),
           excluded, marked, committed, counted);
    printf("\"shared\": %" PRIu64 ", \"private\": %" PRIu64 "}\n", counters.shared_bytes,
           counters.private_bytes);
    return 0;
}
