#include "shim/rules/evidence.h"

#include <fnmatch.h>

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
};

/* The C++ ABI's demangler. GCC's is plain C, and the link takes nothing else from libsupc++. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
char *__cxa_demangle(const char *mangled, char *buffer, size_t *length, int *status);

static int depth_change(char character) {
    return !!strchr("(<[{", character) - !!strchr(")>]}", character);
}

/* From the end, because the function's own name may hold anything. */
static char *opening_of_list(const char *text, char *closing) {
    int depth = 0;
    for (char *next = closing; next > text; next--) {
        depth += depth_change(*next);
        if (depth == 0)
            return *next == '(' ? next : NULL;
    }
    return NULL;
}

static bool split_list(struct signature *signature, char *list) {
    int depth = 0;
    signature->count = 0;
    if (*list)
        signature->types[signature->count++] = list;
    for (char *next = list; *next; next++) {
        depth += depth_change(*next);
        if (depth != 0 || next[0] != ',' || next[1] != ' ')
            continue;
        if (signature->count == MOST_NAMED_PARAMETERS)
            return false;
        *next++ = '\0';
        signature->types[signature->count++] = next + 1;
    }
    return true;
}

bool signature_read(struct signature *signature, const char *mangled) {
    /* Without the prefix, the demangler would take a kernel named "f" for the type float. */
    char *text = strncmp(mangled, "_Z", 2) == 0 ? __cxa_demangle(mangled, NULL, NULL, NULL) : NULL;
    char *closing = text ? strrchr(text, ')') : NULL;
    char *opening = closing && !closing[1] ? opening_of_list(text, closing) : NULL;
    if (opening) {
        *opening = *closing = '\0';
        signature->function = text;
        if (split_list(signature, opening + 1))
            return true;
    }
    free(text);
    return false;
}

/* What the words of one parameter do. */
enum role {
    ALL_READ,
    ALL_WRITE,
    ALL_UNUSED,
    FIRST_READS_REST_UNUSED,
    FIRST_WRITES_REST_UNUSED,
    FIRST_WRITES_REST_READ,
    FIRST_UNKNOWN_REST_UNUSED,
    OUTPUT_THEN_INPUT, /* the kernel's first word writes, and its second reads */
    STRIDED_OPERANDS,  /* see mark_strided() */
    SMALL_STRIDED_OPERANDS,
    REDUCTION,      /* sizes and strides, mostly uninitialised, lie between its operation and its
                       addresses */
    NEVER_IN_PLACE, /* no word is known, but an address that comes twice is no update */
};

/* The evidence of the first word and of the others, for the roles that need no more. */
static const struct {
    enum evidence first, rest;
    bool outputs_known;
} roles[] = {
    [ALL_READ] = {EVIDENCE_FAMILY_READS, EVIDENCE_FAMILY_READS, false},
    [ALL_WRITE] = {EVIDENCE_FAMILY_WRITES, EVIDENCE_FAMILY_WRITES, true},
    [ALL_UNUSED] = {EVIDENCE_FAMILY_UNUSED, EVIDENCE_FAMILY_UNUSED, false},
    [FIRST_READS_REST_UNUSED] = {EVIDENCE_FAMILY_READS, EVIDENCE_FAMILY_UNUSED, false},
    [FIRST_WRITES_REST_UNUSED] = {EVIDENCE_FAMILY_WRITES, EVIDENCE_FAMILY_UNUSED, true},
    [FIRST_WRITES_REST_READ] = {EVIDENCE_FAMILY_WRITES, EVIDENCE_FAMILY_READS, true},
    [FIRST_UNKNOWN_REST_UNUSED] = {EVIDENCE_NONE, EVIDENCE_FAMILY_UNUSED, false},
    [NEVER_IN_PLACE] = {EVIDENCE_NONE, EVIDENCE_NONE, true},
};

/* A struct that was looked at: its size, and the offset of its first address. A struct of another
 * size may have gained an output, so its words are left to trials. A list ends with a zero.
 *
 * PyTorch's were read from the PTX of 2.10, and the sizes are the same in 2.16. */
struct layout {
    uint16_t size, addresses;
};

/* Left out are the sizes from 616 to 640, 672 and 680, which closures with different numbers of
 * operands have, or could well have. */
static const struct layout strided[] = {
    {432, 408}, {440, 408},   {448, 408},   {536, 504},   {544, 504}, {552, 504},
    {560, 504}, {568, 504},   {576, 504},   {584, 504},   {648, 608}, {656, 608},
    {664, 608}, {688, 608},   {752, 704},   {760, 704},   {768, 704}, {776, 704},
    {784, 704}, {800, 704},   {864, 808},   {880, 808},   {888, 808}, {896, 808},
    {968, 904}, {1080, 1008}, {1192, 1104}, {1200, 1104}, {0, 0}};
static const struct layout reduction[] = {{1040, 976},  {1048, 984},  {1056, 992}, {1064, 1000},
                                          {1072, 1008}, {1088, 1024}, {0, 0}};
static const struct layout cat_inputs[] = {{2720, 0}, {3392, 0}, {0, 0}};
static const struct layout cat_sizes[] = {{32, 0}, {0, 0}};
static const struct layout tensor_info[] = {{216, 0}, {416, 0}, {0, 0}};
/* llama.cpp's bias, gate and the gate's bias, and later two scales too. */
static const struct layout fusion[] = {{32, 0}, {48, 0}, {0, 0}};

/* The patterns are fnmatch()'s, over the demangled signature. The first row that fits decides. A
 * row has no layouts if it trusts no word, or if the type spells its layout out. */
static const struct family {
    const char *function, *type;
    enum role role;
    const struct layout *layouts;
} families[] = {
    /* PyTorch's optimisers and foreach operations, which cast const away. */
    {"*multi_tensor_apply_kernel<*", "*", ALL_WRITE, NULL},
    /* Its element-wise kernels take the output and then the inputs, as an array. */
    {"void at::native::*elementwise_kernel<*", "std::array<char[*], *>", FIRST_WRITES_REST_READ,
     NULL},
    {"void at::native::*elementwise_kernel<*", "at::detail::Array<char[*], *>",
     FIRST_WRITES_REST_READ, NULL},
    {"void at::native::elementwise_kernel<*", "*::gpu_kernel_impl*<at::native::*Functor*",
     SMALL_STRIDED_OPERANDS, strided},
    {"void at::native::elementwise_kernel<*", "*::gpu_kernel_impl*<at::native::*_kernel_cuda(*",
     SMALL_STRIDED_OPERANDS, strided},
    {"void at::native::elementwise_kernel<*", "*at::native::gpu_kernel_impl*", STRIDED_OPERANDS,
     strided},
    /* Its lookup of many rows of an embedding. The other parameters are the indices and sizes. */
    {"void at::native::vectorized_gather_kernel<*", "char[*]", OUTPUT_THEN_INPUT, NULL},
    /* Indexing, gathering and scattering pass their target once, among many stale words. */
    {"void at::native::index_elementwise_kernel<*", "*{lambda(*", NEVER_IN_PLACE, NULL},
    {"void at::native::_scatter_gather_elementwise_kernel<*", "*{lambda(*", NEVER_IN_PLACE, NULL},
    {"void at::native::reduce_kernel<*", "at::native::ReduceOp<*", REDUCTION, reduction},
    /* A concatenation's inputs and sizes, in arrays that are mostly left uninitialised. */
    {"void at::native::*CatArrayBatchedCopy*", "*::CatArrInputTensorMetadata<*", ALL_READ,
     cat_inputs},
    {"void at::native::*CatArrayBatchedCopy*", "*::TensorSizeStride<*", ALL_UNUSED, cat_sizes},
    /* An address, and then sizes and strides that are mostly left uninitialised. */
    {"void at::native::*", "at::cuda::detail::TensorInfo<* const, *>", FIRST_READS_REST_UNUSED,
     tensor_info},
    {"void at::native::*indexFunc*Index<*", "at::cuda::detail::TensorInfo<*",
     FIRST_WRITES_REST_UNUSED, tensor_info},
    {"void at::*", "at::cuda::detail::TensorInfo<*", FIRST_UNKNOWN_REST_UNUSED, tensor_info},
    /* What llama.cpp fuses into a matrix product. */
    {"*", "ggml_cuda_mm_fusion_args_device", ALL_READ, fusion},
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

static void mark(uint8_t *words, size_t offset, size_t size, enum evidence evidence) {
    for (size_t word = howmany(offset, WORD); word < (offset + size) / WORD; word++)
        words[word] = evidence;
}

/* PyTorch's kernel for strided operands takes a closure: the sizes of 25 dimensions, their strides
 * for each operand, the operands' addresses with the output's first, and a functor. The sizes and
 * strides are mostly uninitialised. They are trusted only where the functor is known to be small,
 * since a large one could give the closure the size of one with another operand. */
static void mark_strided(size_t offset, size_t output, bool small_functor, uint8_t *words) {
    const size_t first_size = 2 * WORD;
    if (small_functor)
        mark(words, offset + first_size, output - first_size, EVIDENCE_FAMILY_UNUSED);
    mark(words, offset + output, WORD, EVIDENCE_FAMILY_WRITES);
}

/* Returns whether that accounts for the kernel's updates in place. */
static bool apply(const struct family *family, struct parameter_place place, uint8_t *words) {
    const size_t largest_operation = 64;
    const struct layout *layout = family->layouts;
    while (layout && layout->size && layout->size != place.size)
        layout++;
    if (layout && !layout->size)
        return false;
    const size_t addresses = layout ? layout->addresses : 0;
    switch (family->role) {
    case OUTPUT_THEN_INPUT:
        if (place.offset > WORD)
            return false;
        mark(words, place.offset, place.size,
             place.offset ? EVIDENCE_FAMILY_READS : EVIDENCE_FAMILY_WRITES);
        return true;
    case STRIDED_OPERANDS:
    case SMALL_STRIDED_OPERANDS:
        mark_strided(place.offset, addresses, family->role == SMALL_STRIDED_OPERANDS, words);
        return true;
    case REDUCTION:
        mark(words, place.offset + largest_operation, addresses - largest_operation,
             EVIDENCE_FAMILY_UNUSED);
        return true;
    default:
        mark(words, place.offset, place.size, roles[family->role].rest);
        mark(words, place.offset, MIN(place.size, WORD), roles[family->role].first);
        return roles[family->role].outputs_known;
    }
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
            outputs_known |= apply(family, parameters[i], words);
        else if (points_to_const(signature.types[i], parameters[i]))
            mark(words, parameters[i].offset, WORD, EVIDENCE_CONST);
    }
    free(signature.function);
    return outputs_known;
}

/* No tensor has 2^40 elements, and a stale address or a negative number is more. */
#define SIZE_BITS 40

/* From MultiTensorApply.cuh of PyTorch 2.10. */
static const struct tensor_lists known_lists[] = {
    {"18TensorListMetadataILi1E", 3368, 1, 110},
    {"18TensorListMetadataILi2E", 3144, 2, 64},
    {"18TensorListMetadataILi3E", 3144, 3, 48},
    {"18TensorListMetadataILi4E", 3048, 4, 36},
    {"28TensorListScalarListMetadataIfLi1E", 3520, 1, 96},
    {"28TensorListScalarListMetadataIfLi2E", 3392, 2, 64},
    {"28TensorListScalarListMetadataIfLi3E", 3328, 3, 48},
    {"28TensorListScalarListMetadataIfLi4E", 3184, 4, 36},
};

const struct tensor_lists *tensor_lists_of(const char *mangled, size_t first_parameter_size) {
    for (size_t i = 0; i < LENGTH(known_lists); i++)
        if (known_lists[i].size == first_parameter_size &&
            strstr(mangled, "multi_tensor_apply_kernel") && strstr(mangled, known_lists[i].type))
            return &known_lists[i];
    return NULL;
}

bool tensor_lists_leave_unused(const struct tensor_lists *lists, const char *bytes, size_t word) {
    const size_t addresses = (size_t)lists->count * lists->length;
    if (word >= addresses)
        return word < lists->size / WORD;
    uint64_t elements = 0;
    for (size_t entry = 0; entry <= word % lists->length && !(elements >> SIZE_BITS); entry++)
        memcpy(&elements, bytes + (addresses + entry) * WORD, WORD);
    return !elements || elements >> SIZE_BITS;
}
