/* Modules and libraries come and go, and the guard needs to know which one a kernel is from. */
#include <stdlib.h>

#include "shim/calls/objects/objects.h"
#include "shim/guard/kernel.h"
#include "shim/guard/module.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"

void memory_module_loaded(const void *module, const void *image, const char *path) {
    CALL_SCOPE;
    if (!process.sharing || !settings.guard || !module || (!image && !path))
        return;
    struct digest *digest = malloc(sizeof *digest);
    if (digest)
        *digest = image ? module_digest_image(image) : module_digest_file(path);
    LOCK_SCOPE;
    module_note(module, digest);
}

void memory_module_derived(CUmodule module, CUlibrary library) {
    CALL_SCOPE;
    if (!process.sharing || !settings.guard || !module)
        return;
    struct digest *digest = malloc(sizeof *digest);
    LOCK_SCOPE;
    if (digest)
        *digest = module_digest(library);
    module_note(module, digest);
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
    CALL_SCOPE;
    LOCK_SCOPE;
    if (module)
        module_note(module, NULL);
    kernel_forget_handles();
}
