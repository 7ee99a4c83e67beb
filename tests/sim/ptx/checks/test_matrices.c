// The tensor-core instructions, against the manual's tables of which lane holds which element.
#include "tests/sim/ptx/checks/kernel.h"

#include <stdio.h>

#include "tests/sim/ptx/run/numbers.h"

enum {
    LANES = 32,
    FIRST_B = 4,
    FIRST_C = 6,
    REGISTERS = 10,
};

// Runs the instruction on %r0 to %r9, which the warp loads and stores.
static void run_on_registers(const char *instruction, uint32_t registers[REGISTERS][LANES]) {
    char body[2048];
    FILE *out = fmemopen(body, sizeof body, "w");
    assert_non_null(out);
    for (int i = 0; i < REGISTERS; i++)
        fprintf(out, "ld.u32 %%r%d, [%%mine+%d];", i, i * LANES * 4);
    fputs(instruction, out);
    for (int i = 0; i < REGISTERS; i++)
        fprintf(out, "st.u32 [%%mine+%d], %%r%d;", i * LANES * 4, i);
    assert_int_equal(fclose(out), 0);
    run_kernel((struct test_kernel){.body = body, .threads = LANES}, registers);
}

// Small numbers with no symmetry, whose sums every type holds exactly.
static int a_at(int row, int k) {
    return (row * 7 + k * k) % 9 - 4;
}

static int b_at(int k, int column) {
    return (k * 3 + column * column + k / 5) % 7 - 3;
}

static int c_at(int row, int column) {
    return row * 8 - column;
}

struct format {
    int bits;
    uint32_t (*encode)(float value);
};

static uint32_t integer_of(float value) {
    return (uint32_t)(int32_t)value;
}

static const struct format F16 = {16, f16_nearest}, BF16 = {16, bf16_nearest}, F32 = {32, bits_of},
                           S8 = {8, integer_of}, S32 = {32, integer_of};

// The index counts a lane's elements through its registers.
static void put(uint32_t (*registers)[LANES], int lane, int index, struct format format,
                int value) {
    int packed = 32 / format.bits;
    uint32_t bits = format.encode((float)value) & UINT32_MAX >> (32 - format.bits);
    registers[index / packed][lane] |= bits << index % packed * format.bits;
}

static void check_product(const char *instruction, int depth, struct format input,
                          struct format sum) {
    uint32_t registers[REGISTERS][LANES] = {0}, expected[4][LANES] = {0};
    int packed = 32 / input.bits;
    for (int lane = 0; lane < LANES; lane++) {
        int group = lane / 4, member = lane % 4;
        for (int i = 0; i < depth / 2; i++)
            put(registers, lane, i, input,
                a_at(group + i / packed % 2 * 8,
                     member * packed + i % packed + i / (2 * packed) * 4 * packed));
        for (int i = 0; i < depth / 4; i++)
            put(registers + FIRST_B, lane, i, input,
                b_at(member * packed + i % packed + i / packed * 4 * packed, group));
        for (int i = 0; i < 4; i++) {
            int row = group + i / 2 * 8, column = member * 2 + i % 2, total = c_at(row, column);
            put(registers + FIRST_C, lane, i, sum, total);
            for (int k = 0; k < depth; k++)
                total += a_at(row, k) * b_at(k, column);
            put(expected, lane, i, sum, total);
        }
    }
    run_on_registers(instruction, registers);
    assert_memory_equal(registers + FIRST_C, expected, sizeof expected);
}

#define MMA(shape, types) "mma.sync.aligned." shape ".row.col." types " "
#define FOUR_SUMS "{%r6, %r7, %r8, %r9}"
#define TWO_STEPS FOUR_SUMS ", {%r0, %r1, %r2, %r3}, {%r4, %r5}, " FOUR_SUMS ";"
#define ONE_STEP FOUR_SUMS ", {%r0, %r1}, {%r4}, " FOUR_SUMS ";"

TEST(each_shape_and_type_gives_the_product) {
    check_product(MMA("m16n8k16", "f32.f16.f16.f32") TWO_STEPS, 16, F16, F32);
    check_product(MMA("m16n8k16", "f32.bf16.bf16.f32") TWO_STEPS, 16, BF16, F32);
    check_product(MMA("m16n8k8", "f32.bf16.bf16.f32") ONE_STEP, 8, BF16, F32);
    check_product(MMA("m16n8k8", "f32.tf32.tf32.f32") TWO_STEPS, 8, F32, F32);
    check_product(MMA("m16n8k32", "s32.s8.s8.s32") TWO_STEPS, 32, S8, S32);
    check_product(MMA("m16n8k16", "s32.s8.s8.s32") ONE_STEP, 16, S8, S32);
    check_product(
        MMA("m16n8k16",
            "f16.f16.f16.f16") "{%r6, %r7}, {%r0, %r1, %r2, %r3}, {%r4, %r5}, {%r6, %r7};",
        16, F16, F16);
}

TEST(matrices_are_loaded_by_rows_and_transposed) {
    // As 16-bit elements, register 0 is a matrix whose element has its row and column for digits.
    uint32_t registers[REGISTERS][LANES] = {0}, transposed[LANES], reversed[LANES];
    for (uint32_t lane = 0; lane < LANES; lane++) {
        uint32_t row = lane / 4, column = lane % 4 * 2;
        registers[0][lane] = (row << 4 | column) | (row << 4 | (column + 1)) << 16;
        transposed[lane] = (column << 4 | row) | ((column + 1) << 4 | row) << 16;
        reversed[(7 - row) * 4 + lane % 4] = registers[0][lane];
    }
    // Lanes 0 to 7 point to its rows, and the next eight to them backwards. The rest point nowhere.
    run_on_registers(
        ".shared .align 16 .b8 tile[128]; mov.u32 %r10, tile;"
        "mad.lo.u32 %r11, %t, 4, %r10; st.shared.u32 [%r11], %r0; bar.warp.sync -1;"
        "sub.u32 %r12, 15, %t; min.s32 %r12, %r12, %t; mad.lo.u32 %r13, %r12, 16, %r10;"
        "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r2}, [%r13];"
        "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r3}, [%r13];"
        "movmatrix.sync.aligned.m8n8.trans.b16 %r4, %r0;",
        registers);
    assert_memory_equal(registers[1], registers[0], sizeof *registers);
    assert_memory_equal(registers[2], reversed, sizeof reversed);
    assert_memory_equal(registers[3], transposed, sizeof transposed);
    assert_memory_equal(registers[4], transposed, sizeof transposed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_shape_and_type_gives_the_product),
        cmocka_unit_test(matrices_are_loaded_by_rows_and_transposed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
