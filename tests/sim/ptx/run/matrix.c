// The tensor cores. A register holds a piece of a matrix with 8 rows: lane 4r + q has the q-th
// quarter of row r.
#include "tests/sim/ptx/run/access.h"
#include "tests/sim/ptx/run/numbers.h"

#include <math.h>

enum {
    ROWS = 8,
    QUARTERS = 4,
    ROW_BYTES = 16,
    MAX_PACKED = 4, // elements in a lane
};

static inline void transpose(uint32_t *matrix) {
    uint16_t before[ROWS][ROWS], after[ROWS][ROWS];
    memcpy(before, matrix, sizeof before);
    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < ROWS; column++)
            after[row][column] = before[column][row];
    }
    memcpy(matrix, after, sizeof after);
}

// Eight lanes in turn give the addresses of each output's rows.
static inline const struct op *load_matrices(struct warp *warp, const struct op *op,
                                             bool transposed) {
    uint64_t rows[LANES], giving[LANES];
    EACH_LANE (i)
        giving[i] = i < ROWS * op->outputs ? warp->mask64[i] : 0;
    if (!resolve(warp, op, op->outputs, op->in_shared_memory, op->immediate, giving, ROW_BYTES,
                 rows))
        return NULL;
    for (unsigned output = 0; output < op->outputs; output++) {
        uint32_t matrix[LANES];
        for (size_t row = 0; row < ROWS; row++)
            memcpy(&matrix[row * QUARTERS], (void *)rows[(size_t)output * ROWS + row], ROW_BYTES);
        if (transposed)
            transpose(matrix);
        store32(warp, op, output, matrix);
    }
    return op + 1;
}

OPERATION(matrix_load, "matrix.load") {
    return load_matrices(warp, op, false);
}

OPERATION(matrix_load_transposed, "matrix.load.trans") {
    return load_matrices(warp, op, true);
}

OPERATION(matrix_transpose, "matrix.transpose") {
    uint32_t matrix[LANES];
    memcpy(matrix, lanes32(warp, op, 1), sizeof matrix);
    transpose(matrix);
    store32(warp, op, 0, matrix);
    return op + 1;
}

// Returns how many elements a lane holds.
static inline unsigned unpack(const uint32_t *restrict packed, enum matrix_element element,
                              float (*restrict values)[LANES]) {
#define UNPACK(count, expression)                                                                  \
    for (unsigned place = 0; place < (count); place++) {                                           \
        EACH_LANE (i)                                                                              \
            values[place][i] = expression;                                                         \
    }                                                                                              \
    return count
    switch (element) {
    case ELEMENT_F16:
        UNPACK(2, f16_value(packed[i] >> 16 * place));
    case ELEMENT_BF16:
        UNPACK(2, bf16_value(packed[i] >> 16 * place));
    case ELEMENT_S8:
        UNPACK(4, (float)((int32_t)(packed[i] << (24 - 8 * place)) >> 24));
    case ELEMENT_U8:
        UNPACK(4, (float)(int32_t)(packed[i] >> 8 * place & 0xff));
    default:
        UNPACK(1, float_of(packed[i] & 0xffffe000));
    }
}

typedef float row_of_sums __attribute__((vector_size(ROWS * sizeof(float))));

// The product of A, of 16 rows, and B, of 8 columns, which are the operands after the outputs. Each
// step along K takes a register of B and two of A. Floats hold sums of 32 products of bytes
// exactly. Returns the place of the first operand of C.
static unsigned multiply(struct warp *warp, const struct op *op, float product[2][2 * LANES]) {
    unsigned steps = (unsigned)op->immediate >> 8, first_a = op->outputs;
    unsigned first_b = first_a + 2 * steps;
    memset(product, 0, 2 * sizeof *product);
    for (unsigned step = 0; step < steps; step++) {
        float a[MAX_PACKED][LANES], b[MAX_PACKED][LANES];
        uint32_t by_quarter[LANES];
        for (unsigned column = 0; column < ROWS; column++) {
            for (unsigned quarter = 0; quarter < QUARTERS; quarter++)
                by_quarter[quarter * ROWS + column] =
                    lanes32(warp, op, first_b + step)[column * QUARTERS + quarter];
        }
        unpack(by_quarter, op->immediate >> 4 & 15, b);
        for (unsigned half = 0; half < 2; half++) {
            unsigned packed =
                unpack(lanes32(warp, op, first_a + 2 * step + half), op->immediate & 15, a);
            row_of_sums sums[ROWS];
            memcpy(sums, product[half], sizeof sums);
            for (unsigned k = 0; k < packed * QUARTERS; k++) {
                size_t place = k / QUARTERS, quarter = k % QUARTERS;
                row_of_sums columns;
                memcpy(&columns, &b[place][quarter * ROWS], sizeof columns);
                for (size_t row = 0; row < ROWS; row++)
                    sums[row] += a[place][row * QUARTERS + quarter] * columns;
            }
            memcpy(product[half], sums, sizeof sums);
        }
    }
    return first_b + steps;
}

// A lane has two neighbouring sums of each half of the rows: in two registers, or as f16 in one.
#define MULTIPLY_ADD(T, count, expression)                                                         \
    OPERATION(mma_##T, "mma." #T) {                                                                \
        float product[2][2 * LANES];                                                               \
        uint32_t results[count][LANES];                                                            \
        unsigned first_c = multiply(warp, op, product);                                            \
        for (unsigned output = 0; output < (count); output++) {                                    \
            const uint32_t *c = lanes32(warp, op, first_c + output);                               \
            const float *sums = (count) == 2 ? product[output] : product[output / 2] + output % 2; \
            for (size_t i = 0; i < LANES; i++)                                                     \
                results[output][i] = expression;                                                   \
        }                                                                                          \
        for (unsigned output = 0; output < (count); output++)                                      \
            store32(warp, op, output, results[output]);                                            \
        return op + 1;                                                                             \
    }
MULTIPLY_ADD(f32, 4, bits_of(float_of(c[i]) + sums[2 * i]))
MULTIPLY_ADD(s32, 4, c[i] + (uint32_t)(int32_t)sums[2 * i])
MULTIPLY_ADD(f16, 2,
             f16_nearest(f16_value(c[i]) + sums[2 * i]) |
                 f16_nearest(f16_value(c[i] >> 16) + sums[2 * i + 1]) << 16)
