// Instructions that several threads carry out together.
#include "tests/sim/ptx/lower/lowerings.h"

void converge_all(struct builder *builder) {
    EMIT(builder, named(builder, "converge"), 0, constant(builder, UINT32_MAX, false));
}

// Waits for the lanes that the last operand names, and returns that.
static reg converge_members(struct builder *builder, struct instruction *instruction,
                            unsigned operands) {
    if (!take(instruction, "sync"))
        refuse(builder, "is not implemented");
    expect_operands(builder, instruction, operands);
    reg members = source(builder, &instruction->operands[operands - 1], &type_u32);
    EMIT(builder, named(builder, "converge"), 0, members);
    return members;
}

LOWERING(barrier) {
    if (take(instruction, "warp")) {
        converge_members(builder, instruction, 1);
        last_op(builder)->immediate = true;
        return;
    }
    take_all_of(instruction, "cta aligned");
    bool reduces = take(instruction, "red"), waits = reduces || take(instruction, "sync");
    const struct operand *inputs = instruction->operands + reduces;
    int numbers = (int)instruction->count - 2 * reduces;
    if ((!waits && !take(instruction, "arrive")) || numbers < 1 || numbers > 2)
        refuse(builder, "is not implemented");
    reg zero = constant(builder, 0, false), number = source(builder, &inputs[0], &type_u32);
    reg threads = numbers == 2 ? source(builder, &inputs[1], &type_u32) : zero;
    reg vote = reduces ? source(builder, &inputs[numbers], &type_pred) : zero;
    converge_all(builder);
    EMIT(builder, named(builder, "barrier"), 0, number, threads, vote)->immediate = waits;
    if (reduces) {
        const struct type *type = take_type(builder, instruction);
        const char *name = take_rest(builder, instruction, "barrier.red");
        assign(builder, &instruction->operands[0],
               compute(builder, named(builder, "%s", name), false, 0, NULL), type);
    }
}

LOWERING(shfl) {
    const struct type *type = take_type(builder, instruction);
    converge_members(builder, instruction, 5);
    reg registers[5] = {temporary(builder, false)};
    registers[1] = temporary(builder, false);
    for (unsigned i = 1; i <= 3; i++)
        registers[1 + i] = source(builder, &instruction->operands[i], &type_u32);
    emit(builder, named(builder, "%s", take_rest(builder, instruction, "shuffle")), 2, 5,
         registers);
    assign_pair(builder, &instruction->operands[0], registers[0], type, registers[1]);
}

LOWERING(vote) {
    const struct type *type = take_type(builder, instruction);
    reg members = converge_members(builder, instruction, 3);
    reg vote = source(builder, &instruction->operands[1], &type_pred);
    const struct operation *operation =
        named(builder, "%s", take_rest(builder, instruction, "vote"));
    assign(builder, &instruction->operands[0], COMPUTE(builder, operation, false, vote, members),
           type);
}

// redux and match.
LOWERING(reduction) {
    const struct type *type = take_type(builder, instruction);
    reg members = converge_members(builder, instruction, 3);
    reg value = source(builder, &instruction->operands[1], type);
    const char *name =
        take_rest(builder, instruction, token_is(instruction->name, "redux") ? "reduce" : "match");
    assign(builder, &instruction->operands[0],
           COMPUTE(builder, typed(builder, name, type), false, value, members), &type_b32);
}

static enum matrix_element element_of(struct builder *builder, const struct type *type) {
    static const struct type *const types[] = {
        [ELEMENT_F16] = &type_f16, [ELEMENT_BF16] = &type_bf16, [ELEMENT_TF32] = &type_tf32,
        [ELEMENT_S8] = &type_s8,   [ELEMENT_U8] = &type_u8,
    };
    for (unsigned element = 0; element <= ELEMENT_U8; element++) {
        if (types[element] == type)
            return element;
    }
    refuse(builder, "is not implemented");
}

static unsigned add_sources(struct builder *builder, const struct operand *list, unsigned count,
                            reg *registers) {
    const struct operand *item = items_of(builder, list, count);
    for (unsigned i = 0; i < count; i++, item = item->next)
        registers[i] = source(builder, item, &type_b32);
    return count;
}

LOWERING(mma) {
    const struct type *sum = take_type(builder, instruction), *a = take_type(builder, instruction);
    const struct type *b = take_type(builder, instruction);
    int shape = take_one_of(instruction, "m16n8k4 m16n8k8 m16n8k16 m16n8k32");
    // A register of B holds 16 bytes of each column.
    unsigned steps = shape < 0 ? 0 : (4U << shape) * a->size / 16, sums = sum == &type_f16 ? 2 : 4;
    take_all_of(instruction, "sync aligned");
    if (take_type(builder, instruction) != sum || a->size != b->size || steps < 1 || steps > 2 ||
        take_one_of(instruction, "row col") != 0 || !take(instruction, "col"))
        refuse(builder, "is not implemented");
    expect_operands(builder, instruction, 4);

    reg registers[MAX_OPERANDS];
    unsigned count = 0;
    while (count < sums)
        registers[count++] = temporary(builder, false);
    count += add_sources(builder, &instruction->operands[1], 2 * steps, registers + count);
    count += add_sources(builder, &instruction->operands[2], steps, registers + count);
    count += add_sources(builder, &instruction->operands[3], sums, registers + count);
    unsigned mode = MATRIX_MODE(element_of(builder, a), element_of(builder, b), steps);
    converge_all(builder);
    emit(builder, named(builder, "mma.%s", sum->name), sums, count, registers)->immediate = mode;
    const struct operand *to = items_of(builder, &instruction->operands[0], sums);
    for (unsigned i = 0; i < sums; i++, to = to->next)
        assign(builder, to, registers[i], &type_b32);
}

LOWERING(movmatrix) {
    take_all_of(instruction, "sync aligned m8n8 trans b16");
    expect_operands(builder, instruction, 2);
    reg matrix = source(builder, &instruction->operands[1], &type_b32);
    converge_all(builder);
    assign(builder, &instruction->operands[0],
           COMPUTE(builder, named(builder, "matrix.transpose"), false, matrix), &type_b32);
}
