/* PyPI's packages bring copies of NVIDIA's runtime, and vLLM's sleep mode opens whichever it finds
 * first among the process's mappings. This gives it the stand-in instead. */
#include <dlfcn.h>
#include <fnmatch.h>

void *dlopen(const char *path, int flags) {
    __typeof__(dlopen) *next = dlsym(RTLD_NEXT, "dlopen");
    const int is_runtime = path && fnmatch("*/libcudart[.-]*", path, 0) == 0;
    /* A tail call, so that the search still follows the caller's run path. */
    return next(is_runtime ? "libcudart.so.13" : path, flags);
}
