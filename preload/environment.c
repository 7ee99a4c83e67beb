/* The one thing that happens in every process, with or without CUDA.
 *
 * The threaded loader of transformers places tensors differently in each run, so replicas would not
 * match. It has to be turned off before Python copies the environment. */
#include <dlfcn.h>
#include <errno.h>

#include "preload/binding.h"
#include "shim/base/values.h"

__attribute__((constructor)) static void make_loads_repeatable(void) {
    static const char *const passive_modes[] = {"off", "trace"};
    int saved_errno = errno;
    /* libc's own: bash defines both, and its versions do not work before its main(). */
    char *(*get)(const char *) = binding_lookup(RTLD_NEXT, "getenv");
    int (*set)(const char *, const char *, int) = binding_lookup(RTLD_NEXT, "setenv");
    const char *mode = get ? get("WEIGHTPOOL_MODE") : NULL;
    if (set && (!mode || value_choice(mode, passive_modes, LENGTH(passive_modes)) < 0))
        set("HF_DEACTIVATE_ASYNC_LOAD", "1", 0);
    errno = saved_errno;
}
