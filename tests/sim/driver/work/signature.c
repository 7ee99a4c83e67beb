#include "tests/sim/driver/work/signature.h"

#include "tests/sim/driver/core/switches.h"
#include "tests/sim/driver/work/cubin.h"
#include "tests/sim/driver/work/product_twins.h"

#include <dlfcn.h>
#include <string.h>
#include <utlist.h>

#define TWIN_PREFIX "cusim_kernel_"

CUresult signatures_read(const char *text, struct signature **signatures) {
    // Kernels are translated long after the caller has freed its text.
    char *kept = cubin_is_one(text) ? cubin_copy_ptx(text) : must_copy(text, strlen(text) + 1);
    if (!kept)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    struct ptx_module *module;
    enum ptx_reading reading = ptx_module_read(kept, &module);
    if (reading != PTX_READ) {
        free(kept);
        return reading == PTX_IS_NOT_PTX ? CUDA_ERROR_INVALID_IMAGE : CUDA_ERROR_INVALID_PTX;
    }
    *signatures = NULL;
    for (const struct ptx_entry *entry = ptx_module_entries(module); entry; entry = entry->next) {
        struct signature *signature = must_allocate(sizeof *signature);
        *signature = (struct signature){entry->name, entry->parameters, entry->count, entry->size,
                                        .module = module};
        LL_PREPEND(*signatures, signature);
    }
    return CUDA_SUCCESS;
}

// The loader's lock must not be taken under ours: a library's constructor may be calling us.
static void *find_twin(const char *name) {
    char *symbol = must_allocate(sizeof TWIN_PREFIX + strlen(name));
    stpcpy(stpcpy(symbol, TWIN_PREFIX), name);
    driver_unlock();
    void *twin = dlsym(RTLD_DEFAULT, symbol);
    dlerror();
    driver_lock();
    free(symbol);
    return twin;
}

CUresult signature_seek_code(struct signature *signature) {
    if (signature->code_sought)
        return CUDA_SUCCESS;
    signature->twin = find_twin(signature->name);
    if (!signature->twin && !switches.execute)
        signature->twin = product_twin(signature->name);
    if (switches.execute && !signature->twin && !signature->translation) {
        char refusal[PTX_MESSAGE_SIZE];
        signature->translation = ptx_translate(signature->module, signature->name, refusal);
        if (!signature->translation) {
            complain("%s, in kernel %s", refusal, signature->name);
            return CUDA_ERROR_INVALID_PTX;
        }
    }
    signature->code_sought = true;
    return CUDA_SUCCESS;
}
