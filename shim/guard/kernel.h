/* What is known of each kernel: which one it is, where its arguments can hold pointers, and which
 * of those slots only read. */
#pragma once

#include "shim/base/handle_map.h"
#include "shim/base/table.h"
#include "shim/rules/verdict.h"
#include "shim/rules/words.h"
#include "shim/space/allocation.h"

/* The aligned words of one parameter. */
struct parameter {
    uint16_t index, skipped_bytes;
    uint16_t first_word, word_count;
};

/* Up to this many, taking the words one by one is faster than a vector scan. */
#define FEW_WORDS 32

struct word_place {
    uint16_t parameter, offset;
};

/* Which launches pass a slot without the lock, because an earlier one was trusted on weights. */
enum reliance {
    RELIED_NEVER,
    RELIED_IN_CUBLAS, /* those for which the call says that it reads */
    RELIED_ALWAYS,
    RELIED_BEYOND_ANY, /* which no slot reaches, for a pointer that is known to write */
};

/* One word of a kernel's arguments. */
struct slot {
    _Atomic uint8_t reliance, evidence;
    _Atomic uint8_t traced; /* the evidence that the trace has */
    _Atomic uint8_t first_use;
    bool observed; /* observe.h has yet to judge it */
    bool tried;    /* by this process */
};

/* One for each identity, and never freed. Only the two masks, `slots` and the last two change. */
struct kernel {
    struct table_node node;
    struct digest id;
    bool opaque; /* the driver does not tell its layout */
    /* If it has FEW_WORDS at most, and no room for a tensor map: a bit for each word that is not
     * RELIED_ALWAYS, and where it lies. */
    bool has_few_words;
    _Atomic uint32_t watched;
    _Atomic uint32_t unused; /* and one for each whose first use is to come */
    struct word_place places[FEW_WORDS];
    uint16_t parameter_count, word_count;
    struct parameter *parameters; /* those that have a word */
    struct slot *slots;           /* one for each word */
    char *name;
    const struct tensor_lists *lists; /* or NULL */
    bool outputs_known; /* so an address that comes twice is no sign of an update in place */
    bool outputs_named; /* its name even says which words they are */
    struct kernel *next_known;
    bool consulted;                /* the pool has been asked about it */
    _Atomic uint64_t published_to; /* the keeper that has all its verdicts */
};

extern struct handle_map kernels_by_handle;

/* All of them. It grows at its head only, so it can be walked without the lock. */
extern struct kernel *_Atomic kernels_known;

/* NULL without memory. */
struct kernel *kernel_of(CUfunction function);

/* A graph's node has named one kernel by both. The function is known as the kernel from now on, if
 * the driver made its module unseen. */
void kernel_join_handles(CUfunction function, CUkernel kernel);

/* Handles may come to mean other kernels. */
void kernel_forget_handles(void);

/* Keeps the stronger of this evidence and the slot's own. */
void slot_learn(struct kernel *kernel, uint16_t word, enum evidence evidence);

/* From now on, launches pass this slot without the lock. */
void slot_rely(struct kernel *kernel, uint16_t word, enum reliance reliance);

/* True once, when it first points into our memory. That use is unclear until it is judged. */
bool slot_begins_first_use(struct kernel *kernel, uint16_t word);

/* Puts the slot's evidence in the trace, unless it is there already. */
void slot_trace(struct kernel *kernel, uint16_t word);

/* Asks the keeper what other processes have found out about this kernel. */
void slots_consult_pool(struct kernel *kernel);

/* Tells the keeper what it has not heard from this process yet. Needs no lock. */
void slots_publish(void);

/* Called without the lock: stops trusting a trial's word where the pool has since seen a write. */
void slots_refresh(uint64_t writers_noted);

/* Generated kernels that differ often have one name, so a kernel's identity includes the digest of
 * its CUmodule or CUlibrary. That is zero if the loading was not seen. */
struct digest module_digest(const void *module);

/* Of PTX text, a cubin or a fat binary that the driver has accepted. Needs no lock. */
struct digest module_digest_image(const void *image);

/* Of the file that one was loaded from. Needs no lock. */
struct digest module_digest_file(const char *path);

/* A zero digest forgets the module. */
void module_note(const void *module, struct digest digest);

/* A tensor map describes a tensor to the GPU's copy unit, and travels in a kernel's arguments. Its
 * format is private. The known one has the address in its first word, where a scan finds it.
 * Nothing about tensor maps needs the memory lock. */
#define MAP_WORDS (sizeof(CUtensorMap) / WORD)

/* Whether the driver has made a map in which a scan would not find our address. */
extern _Atomic bool tensor_maps_hide;

/* The driver has put this address of ours into the map. Fails without memory. */
bool tensor_map_note(const void *map, CUdeviceptr address);

/* Whether a map was made of it. That may be forgotten after thousands of others. */
bool tensor_map_has(CUdeviceptr address);

/* The address, if these bytes are a map that hides one. Otherwise 0. */
CUdeviceptr tensor_map_reveal(const char *bytes);

/* The packed form of a launch's arguments, or NULL. */
const char *kernel_packed_arguments(void **extra, size_t *size);

/* Returns false to stop the scan. */
typedef bool pointer_visitor(void *argument, uint16_t word, CUdeviceptr address);

__attribute__((always_inline)) static inline bool
scan_words(const char *bytes, size_t first, size_t count, pointer_visitor *visit, void *argument) {
    CUdeviceptr address;
    if (LIKELY(count == 1)) {
        memcpy(&address, bytes, WORD);
        return !arena_contains(address) || visit(argument, (uint16_t)first, address);
    }
    for (size_t done = 0; done < count; done += WORDS_AT_ONCE) {
        uint64_t found = words_in_range(bytes + done * WORD, MIN(count - done, WORDS_AT_ONCE),
                                        arena.base, arena.size_shift);
        for (; found; found &= found - 1) {
            const size_t index = done + (size_t)__builtin_ctzll(found);
            memcpy(&address, bytes + index * WORD, WORD);
            if (!visit(argument, (uint16_t)(first + index), address))
                return false;
        }
    }
    for (size_t index = 0; UNLIKELY(tensor_maps_hide) && index + MAP_WORDS <= count; index++)
        if ((address = tensor_map_reveal(bytes + index * WORD)) &&
            !visit(argument, (uint16_t)(first + index), address))
            return false;
    return true;
}

/* Visits each word of the arguments that is an address in the arena, which must exist, or begins a
 * tensor map of one. Needs no lock. Returns false if the visitor did. */
__attribute__((always_inline)) static inline bool kernel_scan(const struct kernel *kernel,
                                                              void **parameters, void **extra,
                                                              pointer_visitor *visit,
                                                              void *argument) {
    if (UNLIKELY(!parameters)) {
        size_t size = 0;
        const char *packed = kernel_packed_arguments(extra, &size);
        return !packed ||
               scan_words(packed, 0, MIN(size / WORD, kernel->word_count), visit, argument);
    }
    const struct parameter *end = kernel->parameters + kernel->parameter_count;
    for (const struct parameter *next = kernel->parameters; next < end; next++) {
        const char *bytes = parameters[next->index];
        if (LIKELY(bytes) && !scan_words(bytes + next->skipped_bytes, next->first_word,
                                         next->word_count, visit, argument))
            return false;
    }
    return true;
}
