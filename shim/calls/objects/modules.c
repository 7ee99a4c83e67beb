/* Modules and libraries come and go, and the guard needs to know which one a kernel is from. */
#include <stdlib.h>

#include "shim/calls/objects/objects.h"
#include "shim/guard/kernel.h"
#include "shim/guard/module.h"
#include "shim/sync/process.h"

void memory_module_loaded(const void *module, const void *image, const char *path) {
    SLOW_PATH_SCOPE;
    if (!core.sharing || !settings.guard || !module || (!image && !path))
        return;
    struct digest *digest = malloc(sizeof *digest);
    if (digest)
        *digest = image ? module_digest_image(image) : module_digest_file(path);
    core_lock_for_reading();
    module_note(module, digest);
    core_unlock_for_reading();
}

void memory_module_derived(CUmodule module, CUlibrary library) {
    SLOW_PATH_SCOPE;
    if (!core.sharing || !settings.guard || !module)
        return;
    struct digest *digest = malloc(sizeof *digest);
    core_lock_for_reading();
    if (digest)
        *digest = module_digest(library);
    module_note(module, digest);
    core_unlock_for_reading();
}

/* Some programs ask before each launch, so a function that has been launched costs a look-up. */
void memory_function_derived(CUfunction function, CUkernel kernel) {
    CUmodule module = NULL;
    CUlibrary library = NULL;
    if (!handle_map_get(&kernels_by_handle, function) && driver.cuKernelGetLibrary &&
        driver.cuFuncGetModule && driver.cuKernelGetLibrary(&library, kernel) == CUDA_SUCCESS &&
        driver.cuFuncGetModule(&module, function) == CUDA_SUCCESS)
        memory_module_derived(module, library);
}

void memory_module_unloading(const void *module) {
    SLOW_PATH_SCOPE;
    core_lock_for_reading();
    if (module)
        module_note(module, NULL);
    kernel_forget_handles();
    core_unlock_for_reading();
}
