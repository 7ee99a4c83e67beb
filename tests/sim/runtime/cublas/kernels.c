#include "tests/sim/runtime/cublas/kernels.h"

#include <string.h>

#include "tests/sim/runtime/common/context.h"
#include "tests/sim/runtime/common/driver.h"
#include "tests/sim/runtime/common/function.h"
#include "tests/sim/runtime/cublas/compute.h"

enum {
    ARGUMENT_WORDS = 96,
    STALE_WORDS = 16,
    LEAST_STAGED_K = 512 /* a long product goes through the workspace, as a split one would */
};

struct payload {
    struct product product;
    double *sums; /* in the workspace, or NULL */
    struct {
        const void *first, *last;
    } iterators[3];
};

struct arguments {
    const void *words[ARGUMENT_WORDS];
};

enum tile {
    TILE_gemv,
    TILE_16x8,
    TILE_64x32,
    TILE_64x64,
    TILE_128x64,
    TILE_256x128,
    TILE_reduce,
    TILES
};
enum {
    TYPES = 4,
    FORMS = 4
};

#define PAYLOAD_WORD(tile) (1 + 7 * (tile))
_Static_assert(PAYLOAD_WORD(TILES) + sizeof(struct payload) / sizeof(void *) <= ARGUMENT_WORDS,
               "every kernel's payload fits");

static void twin_run(const struct arguments *arguments, enum tile tile) {
    struct payload payload;
    memcpy(&payload, &arguments->words[PAYLOAD_WORD(tile)], sizeof payload);
    if (tile == TILE_reduce)
        compute_from_sums(&payload.product, payload.sums);
    else
        compute_product(&payload.product, payload.sums);
}

static CUresult describe(const struct function *function, FILE *out) {
    (void)function;
    fprintf(out, ".param .align 8 .b8 arguments[%zu]", sizeof(struct arguments));
    return CUDA_SUCCESS;
}

/* clang-format off */
#define EACH_TILE(DO, type, form)                                                                  \
    DO(type, form, gemv) DO(type, form, 16x8) DO(type, form, 64x32) DO(type, form, 64x64)          \
    DO(type, form, 128x64) DO(type, form, 256x128) DO(type, form, reduce)
#define EACH_FORM(DO, type)                                                                        \
    EACH_TILE(DO, type, nn) EACH_TILE(DO, type, nt) EACH_TILE(DO, type, tn) EACH_TILE(DO, type, tt)
#define EACH_KERNEL(DO) EACH_FORM(DO, f16) EACH_FORM(DO, bf16) EACH_FORM(DO, f32) EACH_FORM(DO, f64)
/* clang-format on */

#define TWIN(type, form, tile)                                                                     \
    void cusim_kernel_gemm_##type##_##form##_##tile(void **parameters);                            \
    void cusim_kernel_gemm_##type##_##form##_##tile(void **parameters) {                           \
        twin_run(parameters[0], TILE_##tile);                                                      \
    }
EACH_KERNEL(TWIN)

#define FUNCTION(prefix, type, form, tile)                                                         \
    {.name = prefix "gemm_" #type "_" #form "_" #tile,                                             \
     .describe = describe,                                                                         \
     .is_kernel = TILE_##tile % 2},
#define COMPUTING(...) FUNCTION("", __VA_ARGS__)
#define INERT(...) FUNCTION("inert_", __VA_ARGS__)
static struct function computing[TYPES * FORMS * TILES] = {EACH_KERNEL(COMPUTING)};
static struct function inert[TYPES * FORMS * TILES] = {EACH_KERNEL(INERT)};

static enum tile tile_choose(const struct product *product) {
    if (product->n == 1 || product->m == 1)
        return TILE_gemv;
    if (product->n <= 8)
        return TILE_16x8;
    if (product->n <= 32)
        return TILE_64x32;
    if (product->n <= 128)
        return product->m <= 1024 ? TILE_64x64 : TILE_128x64;
    return product->m <= 1024 ? TILE_128x64 : TILE_256x128;
}

static struct function *kernel_choose(const struct product *product, enum tile tile) {
    static const cudaDataType types[TYPES] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
    int type = 0;
    while (type < TYPES - 1 && types[type] != product->a.type)
        type++;
    int form = 2 * (product->a.row_step != 1) + (product->b.row_step != 1);
    return &(kernels_execute() ? computing : inert)[(type * FORMS + form) * TILES + tile];
}

static const void *last_element(const struct matrix *matrix, int64_t rows, int64_t columns) {
    if (matrix->is_array || !matrix->address || !rows || !columns)
        return matrix->address;
    int64_t index = (rows - 1) * matrix->row_step + (columns - 1) * matrix->column_step;
    return (const char *)matrix->address + index * (int64_t)element_size(matrix->type);
}

/* What the thread's earlier calls left on its stack. */
static _Thread_local struct {
    CUcontext context;
    const void *words[STALE_WORDS];
    unsigned next;
} stale;

static void stale_leave(const struct product *product) {
    const void *left[] = {product->a.address, product->b.address, product->d.address};
    for (size_t i = 0; i < sizeof left / sizeof *left; i++)
        stale.words[stale.next++ % STALE_WORDS] = left[i];
}

/* The simulator takes a twin's pointer to another GPU's memory for a touch, and faults. */
static CUresult stale_keep_to_context(void) {
    CUcontext context = NULL;
    TRY(DRIVER(cuCtxGetCurrent, &context));
    if (context != stale.context)
        memset(&stale, 0, sizeof stale);
    stale.context = context;
    return CUDA_SUCCESS;
}

static CUresult launch(const struct payload *payload, enum tile tile, CUstream stream) {
    struct arguments arguments = {0};
    for (int word = 0; word < ARGUMENT_WORDS; word += 3)
        arguments.words[word] = stale.words[word / 3 % STALE_WORDS];
    memcpy(&arguments.words[PAYLOAD_WORD(tile)], payload, sizeof *payload);
    CUfunction function = NULL;
    TRY(function_resolve(kernel_choose(&payload->product, tile), &function));
    return DRIVER(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&arguments},
                  NULL);
}

static bool is_staged(const struct product *product, const struct call *call) {
    size_t room = call->workspace ? call->workspace_size / sizeof(double) : 0;
    return product->k >= LEAST_STAGED_K &&
           (size_t)product->m <= room / (size_t)product->n / (size_t)product->count;
}

CUresult kernels_launch(const struct product *product, const struct call *call) {
    TRY(context_enter());
    TRY(stale_keep_to_context());
    struct payload payload = {
        *product,
        is_staged(product, call) ? call->workspace : NULL,
        {{product->a.address, last_element(&product->a, product->m, product->k)},
         {product->b.address, last_element(&product->b, product->k, product->n)},
         {product->d.address, last_element(&product->d, product->m, product->n)}},
    };
    TRY(launch(&payload, tile_choose(product), call->stream));
    if (payload.sums)
        TRY(launch(&payload, TILE_reduce, call->stream));
    stale_leave(product);
    return CUDA_SUCCESS;
}
