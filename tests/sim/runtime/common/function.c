#include "tests/sim/runtime/common/function.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/runtime/common/driver.h"
#include "tests/sim/runtime/common/report.h"

/* Keyed by id, since a context's handle can outlive a reset or be used again. */
struct instance {
    unsigned long long context_id;
    CUfunction handle;
    struct instance *next;
};

/* PTX places a parameter by alignment alone. Returns one that moves end up to offset, or 0. */
static unsigned alignment_for(unsigned end, unsigned offset) {
    unsigned alignment = 8;
    while (offset % alignment != 0)
        alignment /= 2;
    while (offset >= end && offset - end >= alignment)
        alignment *= 2;
    return offset >= end && offset % alignment == 0 ? alignment : 0;
}

static bool entry_print(FILE *out, const char *name, const struct layout *layout) {
    fprintf(out, ".visible .entry %s(", name);
    unsigned end = 0;
    for (unsigned i = 0; i < layout->count; i++) {
        struct parameter parameter = layout->parameters[i];
        unsigned alignment = alignment_for(end, parameter.offset);
        if (!alignment) {
            report("no alignment puts parameter %u of %s at offset %u", i, name, parameter.offset);
            return false;
        }
        fprintf(out, "%s\n\t.param .align %u .b8 p%u[%u]", i ? "," : "", alignment, i,
                parameter.size);
        end = parameter.offset + parameter.size;
    }
    fputs("\n)\n{\n\tret;\n}\n", out);
    return true;
}

/* On success the caller frees *text. */
static CUresult module_print(const struct function *function, char **text) {
    struct layout layout = {0};
    TRY(function->describe(function, &layout));
    size_t length = 0;
    FILE *out = open_memstream(text, &length);
    if (!out)
        return CUDA_ERROR_OUT_OF_MEMORY;
    fputs(".version 8.1\n.target sm_80\n.address_size 64\n\n", out);
    bool printed = entry_print(out, function->name, &layout);
    if (fclose(out) == 0 && printed)
        return CUDA_SUCCESS;
    free(*text);
    return printed ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_PTX;
}

static CUresult load(const struct function *function, CUfunction *handle) {
    char *text = NULL;
    TRY(module_print(function, &text));
    /* A kernel's first launch may fall inside a capture, which lazy loading must not break. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUresult status = DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
    if (status == CUDA_SUCCESS) {
        CUmodule module = NULL;
        status = DRIVER(cuModuleLoadData, &module, text);
        if (status == CUDA_SUCCESS)
            status = DRIVER(cuModuleGetFunction, handle, module, function->name);
        DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
    }
    free(text);
    return status;
}

static CUfunction instance_find(struct function *function, unsigned long long context_id) {
    for (struct instance *at = atomic_load(&function->instances); at; at = at->next)
        if (at->context_id == context_id)
            return at->handle;
    return NULL;
}

static CUresult instance_add(struct function *function, unsigned long long context_id,
                             CUfunction *handle) {
    TRY(load(function, handle));
    struct instance *instance = malloc(sizeof *instance);
    if (!instance)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *instance = (struct instance){context_id, *handle, atomic_load(&function->instances)};
    atomic_store(&function->instances, instance);
    return CUDA_SUCCESS;
}

CUresult function_resolve(struct function *function, CUfunction *handle) {
    static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
    unsigned long long context_id = 0;
    TRY(DRIVER(cuCtxGetId, NULL, &context_id));
    *handle = instance_find(function, context_id);
    if (*handle)
        return CUDA_SUCCESS;
    /* One instance a context, or an attribute set by one thread would be lost to another. */
    pthread_mutex_lock(&loading);
    *handle = instance_find(function, context_id);
    CUresult status = *handle ? CUDA_SUCCESS : instance_add(function, context_id, handle);
    pthread_mutex_unlock(&loading);
    return status;
}
