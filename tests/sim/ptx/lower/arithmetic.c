// Arithmetic, comparisons and moves.
#include "tests/sim/ptx/lower/lowerings.h"

#include <fenv.h>
#include <stdio.h>

int take_rounding(struct instruction *instruction) {
    static const int modes[] = {FE_TONEAREST, FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    return modes[1 + take_one_of(instruction, "rn rz rm rp")];
}

void begin_rounding(struct builder *builder, int mode) {
    if (mode != FE_TONEAREST)
        emit(builder, named(builder, "rounding"), 0, 0, NULL)->immediate = mode;
}

void end_rounding(struct builder *builder, int mode) {
    if (mode != FE_TONEAREST)
        emit(builder, named(builder, "rounding"), 0, 0, NULL)->immediate = FE_TONEAREST;
}

static const struct type *lone_half(const struct type *type) {
    return type == &type_f16x2 ? &type_f16 : type == &type_bf16x2 ? &type_bf16 : type;
}

static const struct type *operand_type(const struct type *type, char letter) {
    switch (letter) {
    case 'w':
        return type_of_integer(type->kind == KIND_SIGNED, 2 * type->size);
    case 'u':
        return &type_u32;
    case 'p':
        return &type_pred;
    default:
        return type;
    }
}

LOWERING(plain) {
    char name[32];
    snprintf(name, sizeof name, "%.*s", TOKEN_TEXT(instruction->name));
    const struct type *type = take_type(builder, instruction);
    if (token_is(instruction->name, "dp4a")) {
        snprintf(name, sizeof name, "dp4a.%s", type->name);
        type = take_type(builder, instruction);
    }
    // For .f64 and bf16 only approximate instructions have .ftz, and their results stay exact.
    bool is_float = type->kind == KIND_FLOAT;
    bool flush = (is_float || token_is(instruction->name, "ex2")) && take(instruction, "ftz");
    bool saturate = is_float && take(instruction, "sat");
    int rounding = is_float ? take_rounding(instruction) : FE_TONEAREST;
    if (!type_is_integer(type))
        take_all_of(instruction, "rn approx full");
    const struct operation *operation =
        typed(builder, take_rest(builder, instruction, name), lone_half(type));
    if (!operation->operands)
        refuse(builder, "is not implemented");

    unsigned count = (unsigned)strlen(operation->operands);
    expect_operands(builder, instruction, count);
    reg inputs[MAX_WRITTEN_OPERANDS];
    for (unsigned i = 1; i < count; i++)
        inputs[i] =
            source(builder, &instruction->operands[i], operand_type(type, operation->operands[i]));
    const struct type *result_type = operand_type(type, operation->operands[0]);
    bool wide = result_type->size == 8;
    begin_rounding(builder, rounding);
    reg result = compute(builder, operation, wide, count - 1, inputs + 1);
    last_op(builder)->flush_to_zero = flush;
    end_rounding(builder, rounding);
    if (saturate)
        result = COMPUTE(builder, typed(builder, "saturate", type), wide, result);
    assign(builder, &instruction->operands[0], result, result_type);
}

// add, sub and mad, which may have .cc, and addc, subc and madc.
LOWERING(with_carry) {
    bool reads_carry = instruction->name.start[instruction->name.length - 1] == 'c';
    bool writes_carry = take(instruction, "cc");
    if (!reads_carry && !writes_carry) {
        lower_plain(builder, instruction);
        return;
    }
    const struct type *type = take_type(builder, instruction);
    bool wide = type->size == 8, multiplies = *instruction->name.start == 'm';
    if (!type_is_integer(type))
        refuse(builder, "is not implemented");
    expect_operands(builder, instruction, multiplies ? 4 : 3);
    reg a = source(builder, &instruction->operands[1], type);
    reg b = source(builder, &instruction->operands[2], type);
    if (multiplies) {
        const char *product = take_rest(builder, instruction, "mul");
        a = COMPUTE(builder, typed(builder, product, type), wide, a, b);
        b = source(builder, &instruction->operands[3], type);
    }
    reg result = temporary(builder, wide);
    reg carry_out = writes_carry ? builder->carry : temporary(builder, false);
    reg carry_in = reads_carry ? builder->carry : constant(builder, 0, false);
    const char *name = *instruction->name.start == 's' ? "sub" : "add";
    EMIT(builder, named(builder, "carry.%s.%u", name, 8 * type->size), 2, result, carry_out, a, b,
         carry_in);
    assign(builder, &instruction->operands[0], result, type);
}

// Moves *item past the parts that it takes.
static reg packed(struct builder *builder, const struct operand **item, unsigned count,
                  unsigned size) {
    if (count == 1) {
        reg value = source(builder, *item, type_of_integer(false, size));
        *item = (*item)->next;
        return value;
    }
    reg low = packed(builder, item, count / 2, size / 2);
    reg high = packed(builder, item, count / 2, size / 2);
    return COMPUTE(builder, named(builder, "pack.%u", 4 * size), size == 8, low, high);
}

// The parts are narrower than the source, so none of them is its register.
static void unpack(struct builder *builder, const struct operand *list, reg value,
                   const struct type *type) {
    const struct type *part = type_of_integer(false, type->size / list->count);
    unsigned shift = 0;
    for (const struct operand *item = list->items; item; item = item->next) {
        reg shifted = shift ? COMPUTE(builder, typed(builder, "shr", type), type->size == 8, value,
                                      constant(builder, shift, false))
                            : value;
        assign(builder, item, resized(builder, shifted, false, false), part);
        shift += 8 * part->size;
    }
}

LOWERING(mov) {
    const struct type *type = take_type(builder, instruction);
    const struct operand *to = &instruction->operands[0], *from = &instruction->operands[1];
    const struct operand *list = to->kind == OPERAND_LIST ? to : from, *item = list->items;
    expect_operands(builder, instruction, 2);
    if (list->kind != OPERAND_LIST)
        assign(builder, to, source(builder, from, type), type);
    else if ((list->count != 2 && list->count != 4) || type->size < list->count)
        refuse(builder, "is not implemented with %u parts", list->count);
    else if (list == to)
        unpack(builder, list, source(builder, from, type), type);
    else
        assign(builder, to, packed(builder, &item, list->count, type->size), type);
}

LOWERING(selp) {
    const struct type *type = take_type(builder, instruction);
    const struct operand *operands = instruction->operands;
    bool wide = type->size == 8;
    expect_operands(builder, instruction, 4);
    reg a = source(builder, &operands[1], type), b = source(builder, &operands[2], type);
    reg condition = source(builder, &operands[3], &type_pred);
    reg chosen =
        COMPUTE(builder, named(builder, "select.%d", wide ? 64 : 32), wide, a, b, condition);
    assign(builder, &operands[0], chosen, type);
}

struct comparison {
    const struct type *type;
    const char *name;
    bool flush;
    int logic; // and, or, xor, or -1
    reg a, b, c;
};

static struct comparison take_comparison(struct builder *builder, struct instruction *instruction) {
    static const char *const unsigned_names[] = {"is.lt", "is.le", "is.gt", "is.ge"};
    struct comparison taken = {.type = take_type(builder, instruction)};
    taken.flush = taken.type == &type_f32 && take(instruction, "ftz");
    taken.logic = take_one_of(instruction, "and or xor");
    int alias = taken.type->kind == KIND_UNSIGNED ? take_one_of(instruction, "lo ls hi hs") : -1;
    taken.name = alias < 0 ? take_rest(builder, instruction, "is") : unsigned_names[alias];
    expect_operands(builder, instruction, taken.logic < 0 ? 3 : 4);
    taken.a = source(builder, &instruction->operands[1], taken.type);
    taken.b = source(builder, &instruction->operands[2], taken.type);
    if (taken.logic >= 0)
        taken.c = source(builder, &instruction->operands[3], &type_pred);
    return taken;
}

static reg widened_half(struct builder *builder, reg value, const struct type *type, bool upper) {
    if (upper)
        value =
            COMPUTE(builder, named(builder, "shr.u32"), false, value, constant(builder, 16, false));
    return COMPUTE(builder, named(builder, "to.f32.%s", lone_half(type)->name), false, value);
}

// The second result is that of a pair's upper halves, or else that of the opposite comparison.
static reg compare(struct builder *builder, const struct comparison *comparison, bool second) {
    static const char *const logic[] = {"and", "or", "xor"};
    const struct type *type = comparison->type;
    bool is_pair = lone_half(type) != type;
    reg a = comparison->a, b = comparison->b;
    if (type->kind == KIND_HALF) {
        a = widened_half(builder, a, type, is_pair && second);
        b = widened_half(builder, b, type, is_pair && second);
        type = &type_f32;
    }
    reg result = COMPUTE(builder, typed(builder, comparison->name, type), false, a, b);
    last_op(builder)->flush_to_zero = comparison->flush;
    if (second && !is_pair)
        result = COMPUTE(builder, named(builder, "not.pred"), false, result);
    if (comparison->logic < 0)
        return result;
    return COMPUTE(builder, typed(builder, logic[comparison->logic], &type_pred), false, result,
                   comparison->c);
}

LOWERING(setp) {
    struct comparison comparison = take_comparison(builder, instruction);
    const struct operand *destination = &instruction->operands[0];
    reg second = destination->kind == OPERAND_LIST ? compare(builder, &comparison, true) : 0;
    assign_pair(builder, destination, compare(builder, &comparison, false), &type_pred, second);
}

LOWERING(set) {
    const struct type *type = take_type(builder, instruction);
    struct comparison comparison = take_comparison(builder, instruction);
    uint32_t one = type == &type_f32               ? 0x3f800000
                   : lone_half(type) == &type_f16  ? 0x3c003c00
                   : lone_half(type) == &type_bf16 ? 0x3f803f80
                                                   : UINT32_MAX;
    reg result = compare(builder, &comparison, false);
    if (lone_half(comparison.type) != comparison.type) {
        reg upper = compare(builder, &comparison, true);
        result = COMPUTE(builder, named(builder, "pack.16"), false, result, upper);
    }
    result =
        COMPUTE(builder, named(builder, "and.i32"), false, result, constant(builder, one, false));
    assign(builder, &instruction->operands[0], result, type);
}
