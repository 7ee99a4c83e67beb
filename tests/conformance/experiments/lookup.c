// How much of a program's use of the driver a preloaded library can see.
#include "tests/conformance/experiments/experiment.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void say_lookup(const char *name, int version, cuuint64_t flags, const char *symbol) {
    void *function = NULL;
    CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
    CUresult result = cuGetProcAddress(name, &function, version, flags, &status);
    void *exported = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), symbol);
    say("\"%s\" at %d, flags %d: %s, status %d, %s%s", name, version, (int)flags,
        result_brief(result), status,
        !function              ? "NULL"
        : function == exported ? "equals "
                               : "DIFFERS from ",
        function ? symbol : "");
}

void experiment_lookup(void) {
    gpu_device();
    say_lookup("cuNoSuchCall", 12000, 0, "cuNoSuchCall");
    say_lookup("", 0, 0, "");
    say_lookup("cuMemCreate", 10010, 0, "cuMemCreate");
    say_lookup("cuMemCreate", 12000, 0, "cuMemCreate");
    say_lookup("cuMemAlloc", 3010, 0, "cuMemAlloc");
    say_lookup("cuMemAlloc", 12000, 0, "cuMemAlloc_v2");
    say_lookup("cuMemcpyHtoDAsync", 12000, 0, "cuMemcpyHtoDAsync_v2");
    say_lookup("cuMemcpyHtoDAsync", 12000, 2, "cuMemcpyHtoDAsync_v2_ptsz");
    say_lookup("cuLaunchKernel", 12000, 0, "cuLaunchKernel");
    say_lookup("cuLaunchKernel", 12000, 2, "cuLaunchKernel_ptsz");
    say_lookup("cuGraphLaunch", 12000, 0, "cuGraphLaunch");
    say_lookup("cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2");
}

// A program of its own, because it replaces dlsym.
void experiment_library_launches(void) {
    char self[PATH_MAX] = "", census[PATH_MAX + 16];
    REQUIRE(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    snprintf(census, sizeof census, "%s/launch-census", dirname(self));
    execl(census, census, (char *)NULL);
    fatal("cannot run %s: %s", census, strerror(errno));
}
