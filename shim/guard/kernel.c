#include "shim/guard/kernel.h"

#include <stdlib.h>
#include <string.h>

#include "shim/guard/module.h"
#include "shim/rules/evidence.h"

/* The driver allows 32,764 bytes. */
#define LARGEST_ARGUMENTS (64 * KIB - 1)
#define MOST_EXTRA_OPTIONS 16

/* Of all parameters, also those without a word. Beyond the room here, only `count` grows. */
struct places {
    struct parameter_place items[MOST_NAMED_PARAMETERS];
    size_t count;
};

struct handle_map kernels_by_handle;
struct kernel *_Atomic kernels_known;

static struct table kernels;
static struct kernel opaque_kernel = {.opaque = true, .name = "an unknown kernel"};

const char *kernel_packed_arguments(void **extra, size_t *size) {
    const char *packed = NULL;
    for (int i = 0; extra && i < MOST_EXTRA_OPTIONS && extra[0] != CU_LAUNCH_PARAM_END; i++) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            packed = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[1])
            *size = *(const size_t *)extra[1];
        extra += 2;
    }
    return packed;
}

/* Launches also take a CUkernel in place of a CUfunction, and only a refusal tells them apart. */
static bool is_library_kernel(CUfunction function) {
    size_t offset = 0, size = 0;
    CUresult result = driver.cuFuncGetParamInfo(function, 0, &offset, &size);
    return result != CUDA_SUCCESS && driver.cuKernelGetParamInfo &&
           (result != CUDA_ERROR_INVALID_VALUE ||
            driver.cuKernelGetParamInfo((CUkernel)function, 0, &offset, &size) == CUDA_SUCCESS);
}

static CUresult add_parameter(struct kernel *kernel, size_t index, size_t offset, size_t size) {
    const size_t first = howmany(offset, WORD), end = (offset + size) / WORD;
    if (offset + size > LARGEST_ARGUMENTS)
        return CUDA_ERROR_NOT_SUPPORTED;
    kernel->id = digest_extend(kernel->id, (size_t[]){offset, size}, 2 * sizeof(size_t));
    if (end <= first)
        return CUDA_SUCCESS;
    struct parameter *grown =
        realloc(kernel->parameters, (kernel->parameter_count + 1U) * sizeof *grown);
    if (!grown)
        return CUDA_ERROR_OUT_OF_MEMORY;
    kernel->parameters = grown;
    grown[kernel->parameter_count++] =
        (struct parameter){(uint16_t)index, (uint16_t)(first * WORD - offset), (uint16_t)first,
                           (uint16_t)(end - first)};
    kernel->word_count = (uint16_t)MAX(kernel->word_count, end);
    kernel->has_few_words &= end <= FEW_WORDS && end - first < MAP_WORDS;
    for (size_t word = first; word < end && kernel->has_few_words; word++) {
        kernel->watched |= UINT32_C(1) << word;
        kernel->places[word] =
            (struct word_place){(uint16_t)index, (uint16_t)(word * WORD - offset)};
    }
    return CUDA_SUCCESS;
}

/* There is no count before CUDA 13.2: the index is raised until the driver refuses it. */
static CUresult read_layout(struct kernel *kernel, CUfunction function, bool from_library,
                            struct places *places) {
    CUresult result = CUDA_SUCCESS;
    for (size_t index = 0; index < LARGEST_ARGUMENTS && result == CUDA_SUCCESS; index++) {
        size_t offset = 0, size = 0;
        result = from_library
                     ? driver.cuKernelGetParamInfo((CUkernel)function, index, &offset, &size)
                     : driver.cuFuncGetParamInfo(function, index, &offset, &size);
        if (result != CUDA_SUCCESS)
            break;
        if (places->count++ < LENGTH(places->items))
            places->items[index] = (struct parameter_place){offset, size};
        result = add_parameter(kernel, index, offset, size);
    }
    return result == CUDA_ERROR_INVALID_VALUE ? CUDA_SUCCESS : result;
}

static bool read_identity(struct kernel *kernel, CUfunction function, bool from_library) {
    const char *name = NULL;
    CUmodule module = NULL;
    CUlibrary library = NULL;
    if (from_library && driver.cuKernelGetName)
        driver.cuKernelGetName(&name, (CUkernel)function);
    if (from_library && driver.cuKernelGetLibrary)
        driver.cuKernelGetLibrary(&library, (CUkernel)function);
    if (!from_library && driver.cuFuncGetName)
        driver.cuFuncGetName(&name, function);
    if (!from_library && driver.cuFuncGetModule)
        driver.cuFuncGetModule(&module, function);
    /* Without a name, a layout alone must not pass one kernel's trust to another. */
    struct digest origin =
        name ? module_digest(module ? (void *)module : library) : digest_unique();
    kernel->name = strdup(name ? name : "a kernel without a name");
    if (kernel->name)
        kernel->id = digest_extend(digest_extend(kernel->id, &origin, sizeof origin), kernel->name,
                                   strlen(kernel->name));
    return kernel->name;
}

/* NULL without memory. */
static struct slot *slots_from_name(struct kernel *kernel, const struct places *places) {
    struct slot *slots = calloc(kernel->word_count + 1U, sizeof *slots);
    uint8_t *evidence = calloc(kernel->word_count + 1U, 1);
    if (slots && evidence && places->count <= LENGTH(places->items)) {
        kernel->lists = tensor_lists_of(kernel->name, places->items[0].size);
        kernel->outputs_known =
            evidence_from_name(kernel->name, places->items, places->count, evidence);
        for (uint16_t word = 0; word < kernel->word_count; word++)
            slots[word].evidence = evidence[word];
        kernel->outputs_named =
            kernel->outputs_known && memchr(evidence, EVIDENCE_FAMILY_WRITES, kernel->word_count);
    } else if (!evidence) {
        free(slots);
        slots = NULL;
    }
    free(evidence);
    return slots;
}

static struct kernel *describe(CUfunction function) {
    struct kernel draft = {.has_few_words = true}, *kernel = NULL;
    const bool from_library = is_library_kernel(function);
    struct places places = {.count = 0};
    const CUresult result = read_layout(&draft, function, from_library, &places);
    if (result == CUDA_SUCCESS && read_identity(&draft, function, from_library))
        draft.slots = slots_from_name(&draft, &places);
    for (uint16_t word = 0; draft.slots && word < draft.word_count; word++)
        if (draft.slots[word].evidence != EVIDENCE_NONE || draft.outputs_named ||
            !settings_find_weights())
            draft.slots[word].first_use = FIRST_USE_UNCLEAR;
        else if (word < FEW_WORDS)
            draft.unused |= UINT32_C(1) << word;
    if (draft.slots)
        kernel = table_obtain(&kernels, &draft.id, sizeof draft.id, sizeof draft);
    if (kernel && !kernel->slots) {
        draft.node = kernel->node;
        draft.next_known = kernels_known;
        *kernel = draft;
        kernels_known = kernel;
    } else {
        free(draft.parameters);
        free(draft.slots);
        free(draft.name);
    }
    return result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY ? kernel : &opaque_kernel;
}

struct kernel *kernel_of(CUfunction function) {
    struct kernel *kernel =
        function ? handle_map_get(&kernels_by_handle, function) : &opaque_kernel;
    if (kernel)
        return kernel;
    kernel = &opaque_kernel;
    /* The answer is kept, so a refusal that may be a passing one is not taken at once. */
    for (int tries = 0;
         tries < 2 && kernel == &opaque_kernel && settings.guard && driver.cuFuncGetParamInfo;
         tries++)
        kernel = describe(function);
    if (kernel)
        handle_map_set(&kernels_by_handle, function, kernel);
    return kernel;
}

void kernel_join_handles(CUfunction function, CUkernel kernel) {
    CUmodule module = NULL;
    if (!function || !kernel || handle_map_get(&kernels_by_handle, function))
        return;
    if (driver.cuFuncGetModule)
        driver.cuFuncGetModule(&module, function);
    if (digest_equal(module_digest(module), (struct digest){0}))
        handle_map_set(&kernels_by_handle, function, kernel_of((CUfunction)kernel));
}

void kernel_forget_handles(void) {
    handle_map_clear(&kernels_by_handle);
}
