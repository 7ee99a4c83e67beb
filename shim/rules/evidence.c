#include "shim/rules/evidence.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "shim/rules/signature.h"
#include "shim/rules/words.h"

const char *const evidence_names[EVIDENCE_COUNT] = {
    [EVIDENCE_NONE] = "none",
    [EVIDENCE_POOL_READS] = "pool",
    [EVIDENCE_TRIAL_READS] = "trial",
    [EVIDENCE_CONST] = "const",
    [EVIDENCE_FAMILY_READS] = "family",
    [EVIDENCE_FAMILY_WRITES] = "family",
    [EVIDENCE_FAMILY_UNUSED] = "family",
    [EVIDENCE_SUSPECTED] = "trial",
    [EVIDENCE_POOL_WRITES] = "pool",
    [EVIDENCE_TRIAL_WRITES] = "trial",
    [EVIDENCE_FAULT] = "fault",
};

/* What the words of one parameter do. */
enum role {
    ALL_READ,
    ALL_WRITE,
    ALL_UNUSED,
    FIRST_READS_REST_UNUSED,
    FIRST_WRITES_REST_UNUSED,
    FIRST_WRITES_REST_READ,
    FIRST_UNKNOWN_REST_UNUSED,
    OUTPUT_THEN_INPUT, /* the kernel's first parameter writes, and a later one reads */
    STRIDED_OPERANDS,  /* see strided_output() */
    SMALL_STRIDED_OPERANDS,
    REDUCTION,      /* see mark_reduction() */
    NEVER_IN_PLACE, /* no word is known, but an address that comes twice is no update */
};

/* The patterns are fnmatch()'s, over the demangled signature. The first row that fits decides. */
static const struct family {
    const char *function, *type;
    enum role role;
} families[] = {
    /* PyTorch's optimisers and foreach operations, which cast const away. */
    {"*multi_tensor_apply_kernel<*", "*", ALL_WRITE},
    /* Its element-wise kernels take the output and then the inputs, as an array. */
    {"void at::native::*elementwise_kernel<*", "std::array<char[*], *>", FIRST_WRITES_REST_READ},
    {"void at::native::*elementwise_kernel<*", "at::detail::Array<char[*], *>",
     FIRST_WRITES_REST_READ},
    {"void at::native::elementwise_kernel<*", "*::gpu_kernel_impl*<at::native::*Functor*",
     SMALL_STRIDED_OPERANDS},
    {"void at::native::elementwise_kernel<*", "*::gpu_kernel_impl*<at::native::*_kernel_cuda(*",
     SMALL_STRIDED_OPERANDS},
    {"void at::native::elementwise_kernel<*", "*at::native::gpu_kernel_impl*", STRIDED_OPERANDS},
    /* Its lookup of many rows of an embedding. The other parameters are the indices and sizes. */
    {"void at::native::vectorized_gather_kernel<*", "char[*]", OUTPUT_THEN_INPUT},
    /* Indexing, gathering and scattering pass their target once, among many stale words. */
    {"void at::native::index_elementwise_kernel<*", "*{lambda(*", NEVER_IN_PLACE},
    {"void at::native::_scatter_gather_elementwise_kernel<*", "*{lambda(*", NEVER_IN_PLACE},
    {"void at::native::reduce_kernel<*", "at::native::ReduceOp<*", REDUCTION},
    /* A concatenation's inputs and sizes, in arrays that are mostly left uninitialised. */
    {"void at::native::*CatArrayBatchedCopy*", "*::CatArrInputTensorMetadata<*", ALL_READ},
    {"void at::native::*CatArrayBatchedCopy*", "*::TensorSizeStride<*", ALL_UNUSED},
    /* An address, and then sizes and strides that are mostly left uninitialised. */
    {"void at::native::*", "at::cuda::detail::TensorInfo<* const, *>", FIRST_READS_REST_UNUSED},
    {"void at::native::*indexFunc*Index<*", "at::cuda::detail::TensorInfo<*",
     FIRST_WRITES_REST_UNUSED},
    {"void at::*", "at::cuda::detail::TensorInfo<*", FIRST_UNKNOWN_REST_UNUSED},
    /* The bias and gate that llama.cpp fuses into a matrix product. */
    {"*", "ggml_cuda_mm_fusion_args_device", ALL_READ},
};

static bool fits(const char *pattern, const char *text) {
    return fnmatch(pattern, text, 0) == 0;
}

static const struct family *family_of(const char *function, const char *type) {
    for (const struct family *family = families; family < families + LENGTH(families); family++)
        if (fits(family->type, type) && fits(family->function, function))
            return family;
    return NULL;
}

/* PyTorch's kernel for strided operands takes a closure: the sizes of 25 dimensions, their strides
 * for each operand, the operands' addresses with the output's first, and a small functor. So its
 * size tells the number of operands. Returns the output's offset, or 0 if the size fits none. */
static size_t strided_output(size_t size) {
    const size_t sizes = 304, strides = 100, largest_functor = 64, most_operands = 8;
    for (size_t operands = 1; operands <= most_operands; operands++) {
        const size_t output = roundup(sizes + operands * strides, WORD);
        if (size - (output + operands * WORD) <= largest_functor)
            return output;
    }
    return 0;
}

static void mark(uint8_t *words, size_t offset, size_t size, enum evidence evidence) {
    for (size_t word = howmany(offset, WORD); word < (offset + size) / WORD; word++)
        words[word] = evidence;
}

/* Most of the sizes and strides are uninitialised. They are trusted only where the functor is known
 * to be small, since a large one would pass for another operand's strides. */
static bool mark_strided(struct parameter_place place, bool small_functor, uint8_t *words) {
    const size_t output = strided_output(place.size), first_size = 2 * WORD;
    if (output && small_functor)
        mark(words, place.offset + first_size, output - first_size, EVIDENCE_FAMILY_UNUSED);
    if (output)
        mark(words, place.offset + output, WORD, EVIDENCE_FAMILY_WRITES);
    return output != 0;
}

/* A reduction's struct has its operation first and its addresses last. Between them lie sizes and
 * strides, mostly uninitialised. */
static void mark_reduction(struct parameter_place place, uint8_t *words) {
    const size_t operation = 64, addresses = 80;
    mark(words, place.offset + operation, excess(place.size, operation + addresses),
         EVIDENCE_FAMILY_UNUSED);
}

static void mark_tensor_info(struct parameter_place place, enum evidence address, uint8_t *words) {
    mark(words, place.offset, place.size, EVIDENCE_FAMILY_UNUSED);
    mark(words, place.offset, MIN(place.size, WORD), address);
}

/* Returns whether that accounts for the kernel's updates in place. */
static bool apply(enum role role, struct parameter_place place, uint8_t *words) {
    switch (role) {
    case ALL_READ:
        mark(words, place.offset, place.size, EVIDENCE_FAMILY_READS);
        return false;
    case ALL_WRITE:
        mark(words, place.offset, place.size, EVIDENCE_FAMILY_WRITES);
        return true;
    case FIRST_WRITES_REST_READ:
        mark(words, place.offset, place.size, EVIDENCE_FAMILY_READS);
        mark(words, place.offset, MIN(place.size, WORD), EVIDENCE_FAMILY_WRITES);
        return true;
    case ALL_UNUSED:
        mark(words, place.offset, place.size, EVIDENCE_FAMILY_UNUSED);
        return false;
    case FIRST_READS_REST_UNUSED:
        mark_tensor_info(place, EVIDENCE_FAMILY_READS, words);
        return false;
    case FIRST_WRITES_REST_UNUSED:
        mark_tensor_info(place, EVIDENCE_FAMILY_WRITES, words);
        return true;
    case FIRST_UNKNOWN_REST_UNUSED:
        mark_tensor_info(place, EVIDENCE_NONE, words);
        return false;
    case OUTPUT_THEN_INPUT:
        mark(words, place.offset, place.size,
             place.offset ? EVIDENCE_FAMILY_READS : EVIDENCE_FAMILY_WRITES);
        return true;
    case STRIDED_OPERANDS:
    case SMALL_STRIDED_OPERANDS:
        return mark_strided(place, role == SMALL_STRIDED_OPERANDS, words);
    case REDUCTION:
        mark_reduction(place, words);
        return true;
    case NEVER_IN_PLACE:
        return true;
    }
    return false;
}

static bool points_to_const(const char *type, struct parameter_place place) {
    return place.size == WORD && (fits("* const[*]", type) || fits("* const[*] restrict", type));
}

bool evidence_from_name(const char *mangled, const struct parameter_place *parameters, size_t count,
                        uint8_t *words) {
    struct signature signature;
    if (!signature_read(&signature, mangled))
        return false;
    bool outputs_known = false;
    /* If the counts differ, the name was misread, and a type would go to the wrong word. */
    for (size_t i = 0; signature.count == count && i < count; i++) {
        const struct family *family = family_of(signature.function, signature.types[i]);
        if (family)
            outputs_known |= apply(family->role, parameters[i], words);
        else if (points_to_const(signature.types[i], parameters[i]))
            mark(words, parameters[i].offset, WORD, EVIDENCE_CONST);
    }
    free(signature.function);
    return outputs_known;
}
