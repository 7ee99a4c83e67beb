#include "tests/sim/runtime/cublas/compute.h"

#include <math.h>
#include <stdlib.h>

enum {
    /* So many rows of A and columns of B are made floats at a time, to stay in the caches. */
    BLOCK_ROWS = 16,
    BLOCK_COLUMNS = 64,
    /* So many of them are multiplied at a time, to stay in registers. */
    TILE_ROWS = 4,
    TILE_COLUMNS = 2
};

static int64_t least(int64_t one, int64_t other) {
    return one < other ? one : other;
}

static void *element_at(const struct matrix *matrix, int64_t row, int64_t column) {
    int64_t index = row * matrix->row_step + column * matrix->column_step;
    return (char *)matrix->address + index * (int64_t)element_size(matrix->type);
}

static double element_get(const struct matrix *matrix, int64_t row, int64_t column) {
    return element_load(element_at(matrix, row, column), matrix->type);
}

static void matrix_select(struct matrix *matrix, int64_t set) {
    if (matrix->address && matrix->is_array)
        matrix->address = ((const void *const *)matrix->address)[set];
    else if (matrix->address)
        matrix->address = (const char *)matrix->address +
                          set * matrix->batch_step * (int64_t)element_size(matrix->type);
}

static void scalar_fetch(struct scalar *scalar, cudaDataType type) {
    if (scalar->address)
        scalar->value = element_load(scalar->address, type);
}

/* One set of the batch, with its scalars' values. */
static struct product set_select(struct product product, int64_t set) {
    struct matrix *matrices[] = {&product.a, &product.b, &product.c, &product.d, &product.bias};
    for (size_t i = 0; i < sizeof matrices / sizeof(void *); i++)
        matrix_select(matrices[i], set);
    scalar_fetch(&product.alpha, product.scale_type);
    scalar_fetch(&product.beta, product.scale_type);
    if (product.alpha.value == 0)
        product.k = 0; /* A and B need not be valid then, nor C if beta is zero */
    return product;
}

static void result_store(const struct product *set, int64_t row, int64_t column, double sum) {
    double value = set->alpha.value * sum;
    if (set->beta.value != 0)
        value += set->beta.value * element_get(&set->c, row, column);
    if (set->bias.address)
        value += element_get(&set->bias, row, column);
    if (set->activation == ACTIVATION_RELU && value < 0)
        value = 0;
    if (set->activation == ACTIVATION_GELU) /* cuBLASLt documents this approximation */
        value *= 0.5 + 0.5 * tanh(sqrt(M_2_PI) * (value + 0.044715 * value * value * value));
    element_store(element_at(&set->d, row, column), set->d.type, value);
}

static void sum_store(const struct product *set, double *sums, int64_t row, int64_t column,
                      double sum) {
    if (sums)
        sums[column * set->m + row] = sum;
    else
        result_store(set, row, column, sum);
}

static void multiply_doubles(const struct product *set, double *sums) {
    for (int64_t column = 0; column < set->n; column++) {
        for (int64_t row = 0; row < set->m; row++) {
            const double *a = element_at(&set->a, row, 0), *b = element_at(&set->b, 0, column);
            double sum = 0;
            for (int64_t i = 0; i < set->k; i++)
                sum += a[i * set->a.column_step] * b[i * set->b.row_step];
            sum_store(set, sums, row, column, sum);
        }
    }
}

/* Makes `count` rows of k elements into lines of floats that start `pitch` apart. */
static void rows_pack(float *lines, int64_t pitch, const struct matrix *matrix, int64_t first,
                      int64_t count, int64_t k) {
    if (matrix->row_step != 1 || matrix->column_step == 1) {
        for (int64_t row = 0; row < count; row++)
            elements_load(lines + row * pitch, element_at(matrix, first + row, 0), matrix->type,
                          matrix->column_step, k);
        return;
    }
    for (int64_t i = 0; i < k; i++) {
        float column[BLOCK_COLUMNS];
        elements_load(column, element_at(matrix, first, i), matrix->type, 1, count);
        for (int64_t row = 0; row < count; row++)
            lines[row * pitch + i] = column[row];
    }
}

/* The dot products of TILE_ROWS lines of `a` with TILE_COLUMNS lines of `b`. */
VECTORISED static void tile_multiply(float out[TILE_ROWS][TILE_COLUMNS], const float *a,
                                     const float *b, int64_t pitch) {
    floats sums[TILE_ROWS * TILE_COLUMNS] = {0};
    for (int64_t i = 0; i < pitch; i += LANES) {
#pragma GCC unroll 8
        for (int pair = 0; pair < TILE_ROWS * TILE_COLUMNS; pair++)
            sums[pair] += *(const floats *)(a + pair / TILE_COLUMNS * pitch + i) *
                          *(const floats *)(b + pair % TILE_COLUMNS * pitch + i);
    }
#pragma GCC unroll 8
    for (int pair = 0; pair < TILE_ROWS * TILE_COLUMNS; pair++) {
        floats sum = sums[pair];
        out[pair / TILE_COLUMNS][pair % TILE_COLUMNS] =
            ((sum[0] + sum[4]) + (sum[1] + sum[5])) + ((sum[2] + sum[6]) + (sum[3] + sum[7]));
    }
}

/* Packed rows of A and columns of B. Each line ends in zeros. A tile may reach past the last
 * line that is in use, and those results are dropped. */
struct block {
    float *a, *b;
    int64_t pitch, first_row, rows, first_column, columns;
};

static void block_multiply(const struct product *set, double *sums, const struct block *block) {
    for (int64_t column = 0; column < block->columns; column += TILE_COLUMNS) {
        for (int64_t row = 0; row < block->rows; row += TILE_ROWS) {
            float tile[TILE_ROWS][TILE_COLUMNS];
            tile_multiply(tile, block->a + row * block->pitch, block->b + column * block->pitch,
                          block->pitch);
            for (int64_t j = 0; j < least(TILE_COLUMNS, block->columns - column); j++)
                for (int64_t i = 0; i < least(TILE_ROWS, block->rows - row); i++)
                    sum_store(set, sums, block->first_row + row + i,
                              block->first_column + column + j, tile[i][j]);
        }
    }
}

static void multiply_floats(const struct product *set, double *sums) {
    struct block block = {.pitch = (set->k + LANES - 1) / LANES * LANES};
    int64_t lines = BLOCK_ROWS + least(BLOCK_COLUMNS, set->n) + TILE_COLUMNS;
    /* A fault leaks this, but it also ends the process's use of the GPU. */
    block.a = calloc(lines * block.pitch, sizeof(float));
    if (!block.a) {
        report("out of memory in a product");
        abort();
    }
    block.b = block.a + BLOCK_ROWS * block.pitch;
    struct matrix b = matrix_transposed(set->b);
    for (; block.first_column < set->n; block.first_column += BLOCK_COLUMNS) {
        block.columns = least(BLOCK_COLUMNS, set->n - block.first_column);
        rows_pack(block.b, block.pitch, &b, block.first_column, block.columns, set->k);
        for (block.first_row = 0; block.first_row < set->m; block.first_row += BLOCK_ROWS) {
            block.rows = least(BLOCK_ROWS, set->m - block.first_row);
            rows_pack(block.a, block.pitch, &set->a, block.first_row, block.rows, set->k);
            block_multiply(set, sums, &block);
        }
    }
    free(block.a);
}

void compute_product(const struct product *product, double *sums) {
    for (int64_t i = 0; i < product->count; i++) {
        struct product set = set_select(*product, i);
        double *set_sums = sums ? sums + i * set.m * set.n : NULL;
        /* With k at zero, neither way reads an element. */
        if (set.scale_type == CUDA_R_64F || set.k == 0)
            multiply_doubles(&set, set_sums);
        else
            multiply_floats(&set, set_sums);
    }
}

void compute_from_sums(const struct product *product, const double *sums) {
    for (int64_t i = 0; i < product->count; i++) {
        struct product set = set_select(*product, i);
        for (int64_t column = 0; column < set.n; column++)
            for (int64_t row = 0; row < set.m; row++)
                result_store(&set, row, column, *sums++);
    }
}
