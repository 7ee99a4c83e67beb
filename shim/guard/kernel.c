#include "shim/guard/kernel.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/base/log.h"
#include "shim/base/thread.h"
#include "shim/client/requests.h"
#include "shim/sync/lock.h"
#include "shim/sync/process.h"
#include "shim/trace/trace.h"

/* -- Modules -- */

#define FAT_BINARY_MAGIC UINT32_C(0xba55ed50)
#define FAT_WRAPPER_MAGIC UINT32_C(0x466243b1)

struct fat_wrapper {
    uint32_t magic, version;
    const void *image;
};

struct fat_header {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
};

static struct handle_map module_digests;

static size_t cubin_size(const char *image) {
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    return MAX(header.e_shoff + (size_t)header.e_shnum * header.e_shentsize,
               header.e_phoff + (size_t)header.e_phnum * header.e_phentsize);
}

struct digest module_digest_image(const void *image) {
    uint32_t magic = 0;
    memcpy(&magic, image, sizeof magic);
    if (magic == FAT_WRAPPER_MAGIC) {
        image = ((const struct fat_wrapper *)image)->image;
        memcpy(&magic, image, sizeof magic);
    }
    if (magic == FAT_BINARY_MAGIC) {
        struct fat_header header;
        memcpy(&header, image, sizeof header);
        return digest_bytes(image, MIN(header.header_size + header.size, FAT_BINARY_SAMPLE), 0);
    }
    bool is_cubin = memcmp(image, ELFMAG, SELFMAG) == 0;
    return digest_bytes(image, is_cubin ? cubin_size(image) : strlen(image), 0);
}

struct digest module_digest_file(const char *path) {
    struct digest digest = digest_unique();
    struct stat status;
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return digest;
    if (fstat(file, &status) == 0) {
        void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
        if (bytes != MAP_FAILED) {
            digest = digest_bytes(bytes, (size_t)status.st_size, 0);
            munmap(bytes, (size_t)status.st_size);
        }
    }
    close(file);
    return digest;
}

struct digest module_digest(const void *module) {
    const struct digest *digest = module ? handle_map_get(&module_digests, module) : NULL;
    return digest ? *digest : (struct digest){0};
}

void module_note(const void *module, struct digest digest) {
    struct digest *kept = digest_known(digest) ? malloc(sizeof *kept) : NULL;
    if (kept)
        *kept = digest;
    free(handle_map_get(&module_digests, module));
    if (!handle_map_set(&module_digests, module, kept))
        free(kept);
}

/* -- Tensor maps -- */

struct hidden {
    struct table_node node;
    char map[sizeof(CUtensorMap)];
    CUdeviceptr address;
};

_Atomic bool tensor_maps_hide;

/* Engines make maps for each launch, so this neither locks nor grows. Forgetting an address only
 * makes the guard more wary. */
static _Atomic CUdeviceptr recently_mapped[1 << 14];

/* These are never forgotten: a store through one would fault. */
static struct table hidden_maps;
static pthread_mutex_t hidden_mutex = PTHREAD_MUTEX_INITIALIZER;

static _Atomic CUdeviceptr *place_of(CUdeviceptr address) {
    return &recently_mapped[handle_hash((const void *)address) % LENGTH(recently_mapped)];
}

bool tensor_map_note(const void *map, CUdeviceptr address) {
    atomic_store_explicit(place_of(address), address, memory_order_relaxed);
    if (LIKELY(memcmp(map, &address, WORD) == 0))
        return true;
    MUTEX_SCOPE(&hidden_mutex);
    struct hidden *hidden = table_obtain(&hidden_maps, map, sizeof hidden->map, sizeof *hidden);
    if (hidden)
        hidden->address = address;
    tensor_maps_hide = true;
    return hidden;
}

bool tensor_map_has(CUdeviceptr address) {
    return *place_of(address) == address;
}

CUdeviceptr tensor_map_reveal(const char *bytes) {
    MUTEX_SCOPE(&hidden_mutex);
    const struct hidden *hidden = table_find(&hidden_maps, bytes, sizeof hidden->map);
    return hidden ? hidden->address : 0;
}

/* -- Kernels -- */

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

static uint32_t word_bit(uint16_t word) {
    return word < FEW_WORDS ? UINT32_C(1) << word : 0;
}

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

/* Leaves `slots` NULL without memory. */
static void make_slots(struct kernel *kernel, const struct places *places) {
    uint8_t *evidence = calloc(kernel->word_count + 1U, 1);
    if (!evidence)
        return;
    if (places->count <= LENGTH(places->items)) {
        kernel->lists = tensor_lists_of(kernel->name, places->items[0].size);
        kernel->outputs_known =
            evidence_from_name(kernel->name, places->items, places->count, evidence);
        kernel->outputs_named =
            kernel->outputs_known && memchr(evidence, EVIDENCE_FAMILY_WRITES, kernel->word_count);
    }
    kernel->slots = calloc(kernel->word_count + 1U, sizeof *kernel->slots);
    for (uint16_t word = 0; kernel->slots && word < kernel->word_count; word++) {
        kernel->slots[word].evidence = evidence[word];
        if (evidence[word] != EVIDENCE_NONE || kernel->outputs_named || !settings_find_weights())
            kernel->slots[word].first_use = FIRST_USE_UNCLEAR;
        else
            kernel->unused |= word_bit(word);
    }
    free(evidence);
}

static struct kernel *describe(CUfunction function) {
    struct kernel draft = {.has_few_words = true}, *kernel = NULL;
    const bool from_library = is_library_kernel(function);
    struct places places = {.count = 0};
    const CUresult result = read_layout(&draft, function, from_library, &places);
    if (result == CUDA_SUCCESS && read_identity(&draft, function, from_library))
        make_slots(&draft, &places);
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

/* -- What this process believes of each slot, and how that travels through the keeper -- */

static _Atomic bool relies_on_trials;

static void trace_as(const struct kernel *kernel, uint16_t word, bool writes, const char *reason) {
    log_debug("%s %s through byte %zu of its arguments (%s)", kernel->name,
              writes ? "may write" : "only reads", word * WORD, reason);
    if (!trace_enabled)
        return;
    char name[2048];
    text_json(name, sizeof name, kernel->name);
    trace_write("slot", "\"kernel\":\"%s\",\"offset\":%zu,\"verdict\":\"%s\",\"reason\":\"%s\"",
                name, word * WORD, writes ? "writes" : "reads", reason);
}

void slot_trace(struct kernel *kernel, uint16_t word) {
    struct slot *slot = &kernel->slots[word];
    const enum evidence evidence = slot->evidence;
    if (atomic_exchange(&slot->traced, evidence) != evidence)
        trace_as(kernel, word, evidence_says_writes(evidence), evidence_names[evidence]);
}

static bool rests_on_trial(const struct slot *slot) {
    return slot->evidence == EVIDENCE_POOL_READS || slot->evidence == EVIDENCE_TRIAL_READS;
}

void slot_learn(struct kernel *kernel, uint16_t word, enum evidence evidence) {
    struct slot *slot = &kernel->slots[word];
    if (evidence <= slot->evidence)
        return;
    slot->evidence = evidence;
    if (evidence != EVIDENCE_POOL_READS && evidence != EVIDENCE_POOL_WRITES)
        kernel->published_to = 0;
    if (rests_on_trial(slot))
        relies_on_trials = true;
    if (!evidence_says_writes(evidence))
        return;
    if (atomic_exchange(&slot->reliance, RELIED_NEVER) != RELIED_NEVER || slot->traced)
        slot_trace(kernel, word);
    kernel->watched |= word_bit(word);
    process.epoch++;
}

void slot_rely(struct kernel *kernel, uint16_t word, enum reliance reliance) {
    struct slot *slot = &kernel->slots[word];
    if (reliance <= slot->reliance)
        return;
    slot->reliance = reliance;
    if (reliance == RELIED_ALWAYS) {
        kernel->watched &= ~word_bit(word);
        slot_trace(kernel, word);
    } else {
        trace_as(kernel, word, false, "cublas");
    }
}

void slots_consult_pool(struct kernel *kernel) {
    uint16_t words[MAX_ITEMS];
    kernel->consulted = true;
    const size_t count = request_trusted_slots(kernel->id, words);
    for (size_t i = 0; i < count; i++) {
        const uint16_t word = words[i] & ~SLOT_WRITES;
        const struct slot *slot = word < kernel->word_count ? &kernel->slots[word] : NULL;
        /* A neighbour must not make a running server copy its whole model, where a name or cuBLAS
         * has vouched for the slot so far. */
        if (slot && (slot->reliance == RELIED_NEVER || rests_on_trial(slot)))
            slot_learn(kernel, word,
                       words[i] & SLOT_WRITES ? EVIDENCE_POOL_WRITES : EVIDENCE_POOL_READS);
    }
}

static bool publish(const struct kernel *kernel) {
    uint16_t words[MAX_ITEMS];
    size_t count = 0;
    for (uint16_t word = 0; word < kernel->word_count && count < MAX_ITEMS; word++)
        if (kernel->slots[word].evidence >= EVIDENCE_POOL_WRITES)
            words[count++] = word | SLOT_WRITES;
        else if (rests_on_trial(&kernel->slots[word]))
            words[count++] = word;
    return !count || request_trust_slots(kernel->id, words, count);
}

void slots_publish(void) {
    const uint64_t keeper = client_keeper();
    for (struct kernel *kernel = kernels_known; kernel; kernel = kernel->next_known)
        if (kernel->published_to != keeper && publish(kernel))
            kernel->published_to = keeper;
}

void slots_refresh(uint64_t writers_noted) {
    static uint64_t seen;
    if (!relies_on_trials || writers_noted == seen)
        return;
    seen = writers_noted;
    for (struct kernel *kernel = kernels_known; kernel; kernel = kernel->next_known) {
        LOCK_SCOPE;
        if (kernel->consulted)
            slots_consult_pool(kernel);
    }
}

bool slot_begins_first_use(struct kernel *kernel, uint16_t word) {
    if (kernel->slots[word].first_use != FIRST_USE_TO_COME)
        return false;
    kernel->slots[word].first_use = FIRST_USE_UNCLEAR;
    kernel->unused &= ~word_bit(word);
    return true;
}
