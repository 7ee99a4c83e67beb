#include "tests/sim/runtime/common/function.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/runtime/common/driver.h"

#define EMPTY_BODY "ret;"
#define MISSING_BODY ".pragma \"no PTX in its fat binary\"; trap;"

/* Keyed by id, since a context's handle can outlive a reset or be used again. */
struct instance {
    unsigned long long context_id;
    void *handle;
    struct instance *next;
};

/* The key of libraries and their kernels, which serve all contexts. */
#define EVERY_CONTEXT (~0ULL)

bool kernels_execute(void) {
    const char *setting = getenv("CUSIM_EXECUTE");
    return setting && *setting && strcmp(setting, "0") != 0;
}

static bool instance_find(instances *list, unsigned long long context_id, void **handle) {
    for (struct instance *at = atomic_load(list); at; at = at->next) {
        if (at->context_id == context_id) {
            *handle = at->handle;
            return true;
        }
    }
    return false;
}

static CUresult instance_add(instances *list, unsigned long long context_id, void *handle) {
    struct instance *instance = malloc(sizeof *instance);
    if (!instance)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *instance = (struct instance){context_id, handle, atomic_load(list)};
    atomic_store(list, instance);
    return CUDA_SUCCESS;
}

/* Gives a library or a module, and frees the text. */
static CUresult text_load(const struct function *function, char *text, void **code) {
    CUresult status = function->is_kernel ? DRIVER(cuLibraryLoadData, (CUlibrary *)code, text, NULL,
                                                   NULL, 0, NULL, NULL, 0)
                                          : DRIVER(cuModuleLoadData, (CUmodule *)code, text);
    free(text);
    return status;
}

static CUresult entry_find(const struct function *function, void *code, void **handle) {
    if (function->is_kernel)
        return DRIVER(cuLibraryGetKernel, (CUkernel *)handle, code, function->name);
    return DRIVER(cuModuleGetFunction, (CUfunction *)handle, code, function->name);
}

static CUresult load_from_program(const struct function *function, unsigned long long context_id,
                                  void **handle) {
    struct program *program = function->program;
    void *code = NULL;
    if (!instance_find(&program->loaded, context_id, &code)) {
        char *text = NULL;
        TRY(program->unpack(program, &text));
        if (text)
            TRY(text_load(function, text, &code));
        TRY(instance_add(&program->loaded, context_id, code));
    }
    return code ? entry_find(function, code, handle) : CUDA_ERROR_NOT_FOUND;
}

static CUresult load_declaration(const struct function *function, void **handle) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return CUDA_ERROR_OUT_OF_MEMORY;
    fprintf(out, ".version 8.1\n.target sm_80\n.address_size 64\n\n.visible .entry %s(",
            function->name);
    CUresult status = function->describe(function, out);
    fprintf(out, "\n)\n{\n\t%s\n}\n", kernels_execute() ? MISSING_BODY : EMPTY_BODY);
    if (fclose(out) != 0)
        status = CUDA_ERROR_OUT_OF_MEMORY;
    if (status != CUDA_SUCCESS) {
        free(text);
        return status;
    }
    void *code = NULL;
    TRY(text_load(function, text, &code));
    return entry_find(function, code, handle);
}

static CUresult load(struct function *function, unsigned long long context_id, void **handle) {
    /* A kernel's first launch may fall inside a capture, which lazy loading must not break. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    TRY(DRIVER(cuThreadExchangeStreamCaptureMode, &mode));
    CUresult status = CUDA_ERROR_NOT_FOUND;
    if (function->program && kernels_execute())
        status = load_from_program(function, context_id, handle);
    if (status == CUDA_ERROR_NOT_FOUND)
        status = load_declaration(function, handle);
    DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
    return status == CUDA_SUCCESS ? instance_add(&function->loaded, context_id, *handle) : status;
}

CUresult function_resolve(struct function *function, CUfunction *handle) {
    static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
    unsigned long long context_id = EVERY_CONTEXT;
    if (!function->is_kernel)
        TRY(DRIVER(cuCtxGetId, NULL, &context_id));
    void *found = NULL;
    CUresult status = CUDA_SUCCESS;
    if (!instance_find(&function->loaded, context_id, &found)) {
        /* One instance a context, or an attribute set by one thread would be lost to another. */
        pthread_mutex_lock(&loading);
        if (!instance_find(&function->loaded, context_id, &found))
            status = load(function, context_id, &found);
        pthread_mutex_unlock(&loading);
    }
    *handle = found;
    return status;
}

CUresult function_get_attribute(struct function *function, CUfunction_attribute which, int *value) {
    CUfunction handle = NULL;
    CUdevice device = 0;
    TRY(function_resolve(function, &handle));
    if (!function->is_kernel)
        return DRIVER(cuFuncGetAttribute, value, which, handle);
    TRY(DRIVER(cuCtxGetDevice, &device));
    return DRIVER(cuKernelGetAttribute, value, which, (CUkernel)handle, device);
}

CUresult function_set_attribute(struct function *function, CUfunction_attribute which, int value) {
    CUfunction handle = NULL;
    CUdevice device = 0;
    TRY(function_resolve(function, &handle));
    if (!function->is_kernel)
        return DRIVER(cuFuncSetAttribute, handle, which, value);
    TRY(DRIVER(cuCtxGetDevice, &device));
    return DRIVER(cuKernelSetAttribute, which, value, (CUkernel)handle, device);
}
