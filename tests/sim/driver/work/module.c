// Modules and libraries, and what their functions and kernels say about themselves.
#include "tests/sim/driver/work/module.h"

#include "tests/sim/driver/work/queue.h"

#include <stdio.h>
#include <utlist.h>

#define ATTRIBUTE(name) CU_FUNC_ATTRIBUTE_##name

struct function *function_or_kernel(const void *handle) {
    struct function *function = object_find(handle, OBJECT_FUNCTION);
    return function ? function : object_find(handle, OBJECT_KERNEL);
}

static void module_destroy(void *object) {
    struct module *module = object;
    while (module->instances) {
        struct module *instance = module->instances;
        module->instances = instance->next_instance;
        instance->library = NULL;
        module_destroy(instance);
    }
    if (module->library)
        LL_DELETE2(module->library->instances, module, next_instance);
    for (size_t i = 0; i < module->count; i++) {
        object_remove(&module->functions[i].object);
        free(module->functions[i].stored_arguments);
    }
    free(module->functions);
    object_free(module);
}

// Without a context it is a library.
static struct module *module_new(struct signature *signatures, struct context *context) {
    struct module *module = must_allocate(sizeof *module);
    struct signature *signature;
    module->signatures = signatures;
    LL_COUNT(signatures, signature, module->count);
    module->functions = must_allocate(module->count * sizeof *module->functions);
    struct function *function = module->functions + module->count;
    LL_FOREACH (signatures, signature) {
        *--function = (struct function){
            .signature = signature,
            .module = module,
            .attributes = {[ATTRIBUTE(MAX_THREADS_PER_BLOCK)] = MAX_THREADS_PER_BLOCK,
                           [ATTRIBUTE(NUM_REGS)] = 32,
                           [ATTRIBUTE(PTX_VERSION)] = 80,
                           [ATTRIBUTE(BINARY_VERSION)] = 80,
                           [ATTRIBUTE(MAX_DYNAMIC_SHARED_SIZE_BYTES)] = SHARED_MEMORY_PER_BLOCK,
                           [ATTRIBUTE(PREFERRED_SHARED_MEMORY_CARVEOUT)] = -1},
        };
        object_add(&function->object, context ? OBJECT_FUNCTION : OBJECT_KERNEL);
    }
    object_add_owned(&module->object, context ? OBJECT_MODULE : OBJECT_LIBRARY, context,
                     module_destroy);
    return module;
}

static CUresult load(void *handle, const char *text, struct context *context) {
    VALID(handle && text);
    struct signature *signatures;
    TRY(signatures_read(text, &signatures));
    *(void **)handle = module_new(signatures, context);
    return CUDA_SUCCESS;
}

static CUresult load_file(void *handle, const char *path, struct context *context) {
    VALID(path);
    FILE *file = fopen(path, "re");
    if (!file)
        return CUDA_ERROR_FILE_NOT_FOUND;
    char *text = NULL;
    size_t capacity = 0;
    bool has_text = getdelim(&text, &capacity, '\0', file) > 0;
    fclose(file);
    CUresult result = has_text ? load(handle, text, context) : CUDA_ERROR_INVALID_IMAGE;
    free(text);
    return result;
}

static CUresult find_named(void *found, const void *handle, enum object_kind kind,
                           const char *name) {
    VALID(found && name);
    FIND(module, module, handle, kind);
    for (size_t i = 0; i < module->count; i++) {
        if (strcmp(module->functions[i].signature->name, name) == 0) {
            *(void **)found = &module->functions[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

API(cuModuleLoadData, , 2000, IN_CONTEXT | UNSAFE, (CUmodule *, module), (const void *, image)) {
    return load(module, image, context_current());
}

API(cuModuleLoadDataEx, , 2010, IN_CONTEXT | UNSAFE, (CUmodule *, module), (const void *, image),
    (unsigned, count), (CUjit_option *, options), (void **, values)) {
    return load(module, image, context_current());
}

API(cuModuleLoadFatBinary, , 2000, IN_CONTEXT | UNSAFE, (CUmodule *, module),
    (const void *, image)) {
    VALID(module && image);
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
}

API(cuModuleLoad, , 2000, IN_CONTEXT | UNSAFE, (CUmodule *, module), (const char *, path)) {
    return load_file(module, path, context_current());
}

API(cuModuleUnload, , 2000, IN_CONTEXT | UNSAFE, (CUmodule, handle)) {
    FIND(module, module, handle, OBJECT_MODULE);
    if (module->library)
        return CUDA_ERROR_NOT_PERMITTED;
    module_destroy(module);
    return CUDA_SUCCESS;
}

API(cuModuleGetFunction, , 2000, IN_CONTEXT, (CUfunction *, function), (CUmodule, module),
    (const char *, name)) {
    return find_named(function, module, OBJECT_MODULE, name);
}

// Like a context, a module takes none of the card's capacity. Its variables last as long as that.
API(cuModuleGetGlobal, _v2, 3020, IN_CONTEXT, (CUdeviceptr *, address), (size_t *, size),
    (CUmodule, handle), (const char *, name)) {
    VALID(name);
    FIND(module, module, handle, OBJECT_MODULE);
    struct context *context = module->object.owner;
    struct range range = {0};
    if (module->signatures)
        range.start = (uintptr_t)ptx_module_variable(module->signatures->module, name, &range.size);
    if (!range.start)
        return CUDA_ERROR_NOT_FOUND;
    if (!region_at(range.start))
        region_add(&(struct region){.range = range,
                                    .kind = REGION_VARIABLE,
                                    .device = context->device,
                                    .context = context});
    if (address)
        *address = range.start;
    if (size)
        *size = range.size;
    return CUDA_SUCCESS;
}

API(cuModuleGetLoadingMode, , 11070, AFTER_INIT, (CUmoduleLoadingMode *, mode)) {
    VALID(mode);
    *mode = CU_MODULE_EAGER_LOADING;
    return CUDA_SUCCESS;
}

API(cuLibraryLoadData, , 12000, HEALTHY, (CUlibrary *, library), (const void *, image),
    (CUjit_option *, jit_options), (void **, jit_values), (unsigned, jit_count),
    (CUlibraryOption *, options), (void **, values), (unsigned, count)) {
    return load(library, image, NULL);
}

API(cuLibraryLoadFromFile, , 12000, HEALTHY, (CUlibrary *, library), (const char *, path),
    (CUjit_option *, jit_options), (void **, jit_values), (unsigned, jit_count),
    (CUlibraryOption *, options), (void **, values), (unsigned, count)) {
    return load_file(library, path, NULL);
}

API(cuLibraryUnload, , 12000, HEALTHY, (CUlibrary, handle)) {
    FIND(module, library, handle, OBJECT_LIBRARY);
    module_destroy(library);
    return CUDA_SUCCESS;
}

API(cuLibraryGetKernel, , 12000, HEALTHY, (CUkernel *, kernel), (CUlibrary, library),
    (const char *, name)) {
    return find_named(kernel, library, OBJECT_LIBRARY, name);
}

static struct module *instance_in(struct module *library, struct context *context) {
    struct module *module;
    LL_SEARCH_SCALAR2(library->instances, module, object.owner, context, next_instance);
    if (!module) {
        module = module_new(library->signatures, context);
        module->library = library;
        LL_PREPEND2(library->instances, module, next_instance);
    }
    return module;
}

struct function *kernel_function(const struct function *kernel, struct context *context) {
    return &instance_in(kernel->module, context)->functions[kernel - kernel->module->functions];
}

struct function *function_kernel(const struct function *function) {
    const struct module *module = function->module;
    return module->library ? &module->library->functions[function - module->functions] : NULL;
}

API(cuLibraryGetModule, , 12000, IN_CONTEXT, (CUmodule *, module), (CUlibrary, handle)) {
    VALID(module);
    FIND(module, library, handle, OBJECT_LIBRARY);
    *module = (CUmodule)instance_in(library, context_current());
    return CUDA_SUCCESS;
}

API(cuKernelGetFunction, , 12000, IN_CONTEXT, (CUfunction *, function), (CUkernel, handle)) {
    VALID(function);
    FIND(function, kernel, handle, OBJECT_KERNEL);
    *function = (CUfunction)kernel_function(kernel, context_current());
    return CUDA_SUCCESS;
}

static CUresult get_module(void *module, const void *handle, enum object_kind kind) {
    VALID(module);
    FIND(function, function, handle, kind);
    *(void **)module = function->module;
    return CUDA_SUCCESS;
}

API(cuFuncGetModule, , 11000, HEALTHY, (CUmodule *, module), (CUfunction, function)) {
    return get_module(module, function, OBJECT_FUNCTION);
}

API(cuKernelGetLibrary, , 12050, HEALTHY, (CUlibrary *, library), (CUkernel, kernel)) {
    return get_module(library, kernel, OBJECT_KERNEL);
}

static CUresult get_name(const char **name, const void *handle, enum object_kind kind) {
    VALID(name);
    FIND(function, function, handle, kind);
    *name = function->signature->name;
    return CUDA_SUCCESS;
}

API(cuFuncGetName, , 12030, HEALTHY, (const char **, name), (CUfunction, function)) {
    return get_name(name, function, OBJECT_FUNCTION);
}

API(cuKernelGetName, , 12030, HEALTHY, (const char **, name), (CUkernel, kernel)) {
    return get_name(name, kernel, OBJECT_KERNEL);
}

static CUresult get_parameter(const void *handle, enum object_kind kind, size_t index,
                              size_t *offset, size_t *size) {
    FIND(function, function, handle, kind);
    VALID(offset && index < function->signature->count);
    *offset = function->signature->parameters[index].offset;
    if (size)
        *size = function->signature->parameters[index].size;
    return CUDA_SUCCESS;
}

API(cuFuncGetParamInfo, , 12040, HEALTHY, (CUfunction, function), (size_t, index),
    (size_t *, offset), (size_t *, size)) {
    return get_parameter(function, OBJECT_FUNCTION, index, offset, size);
}

API(cuKernelGetParamInfo, , 12040, HEALTHY, (CUkernel, kernel), (size_t, index), (size_t *, offset),
    (size_t *, size)) {
    return get_parameter(kernel, OBJECT_KERNEL, index, offset, size);
}

static CUresult get_attribute(int *value, CUfunction_attribute attribute, const void *handle,
                              enum object_kind kind) {
    VALID(value && attribute < ATTRIBUTE(MAX));
    FIND(function, function, handle, kind);
    *value = function->attributes[attribute];
    return CUDA_SUCCESS;
}

static CUresult set_attribute(int value, CUfunction_attribute attribute, const void *handle,
                              enum object_kind kind) {
    VALID(attribute >= ATTRIBUTE(MAX_DYNAMIC_SHARED_SIZE_BYTES) && attribute < ATTRIBUTE(MAX));
    VALID(value >= -1 && value <= SHARED_MEMORY_OPT_IN);
    FIND(function, function, handle, kind);
    function->attributes[attribute] = value;
    return CUDA_SUCCESS;
}

API(cuFuncGetAttribute, , 2020, HEALTHY, (int *, value), (CUfunction_attribute, attribute),
    (CUfunction, function)) {
    return get_attribute(value, attribute, function, OBJECT_FUNCTION);
}

API(cuFuncSetAttribute, , 9000, HEALTHY, (CUfunction, function), (CUfunction_attribute, attribute),
    (int, value)) {
    return set_attribute(value, attribute, function, OBJECT_FUNCTION);
}

// A preference, which the driver is free to ignore.
API(cuFuncSetCacheConfig, , 3000, HEALTHY, (CUfunction, function), (CUfunc_cache, preference)) {
    VALID(preference <= CU_FUNC_CACHE_PREFER_EQUAL);
    return function_or_kernel(function) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

API(cuKernelGetAttribute, , 12000, HEALTHY, (int *, value), (CUfunction_attribute, attribute),
    (CUkernel, kernel), (CUdevice, device)) {
    TRY(device_check(device));
    return get_attribute(value, attribute, kernel, OBJECT_KERNEL);
}

API(cuKernelSetAttribute, , 12000, HEALTHY, (CUfunction_attribute, attribute), (int, value),
    (CUkernel, kernel), (CUdevice, device)) {
    TRY(device_check(device));
    return set_attribute(value, attribute, kernel, OBJECT_KERNEL);
}

API(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, , 7000, IN_CONTEXT, (int *, blocks),
    (CUfunction, function), (int, threads), (size_t, shared), (unsigned, flags)) {
    VALID(blocks && threads > 0 && function_or_kernel(function));
    size_t most = threads > MAX_THREADS_PER_BLOCK ? 0 : MAX_THREADS_PER_MULTIPROCESSOR / threads;
    if (shared && SHARED_MEMORY_PER_MULTIPROCESSOR / shared < most)
        most = SHARED_MEMORY_PER_MULTIPROCESSOR / shared;
    *blocks = most < MAX_BLOCKS_PER_MULTIPROCESSOR ? (int)most : MAX_BLOCKS_PER_MULTIPROCESSOR;
    return CUDA_SUCCESS;
}

API(cuOccupancyMaxActiveBlocksPerMultiprocessor, , 6050, IN_CONTEXT, (int *, blocks),
    (CUfunction, function), (int, threads), (size_t, shared)) {
    return do_cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads,
                                                                   shared, 0);
}
