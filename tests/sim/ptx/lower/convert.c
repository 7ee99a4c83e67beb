// cvt, as a chain of steps through 32-bit and 64-bit values.
#include "tests/sim/ptx/lower/lowerings.h"

#include <fenv.h>

struct conversion {
    const struct type *to, *from;
    int rounding;
    const char *to_whole; // a rounding to an integer, or NULL
    bool flush, saturate, relu;
};

static reg step(struct builder *builder, const struct conversion *conversion, reg value,
                const struct type *to, const struct type *from) {
    if (to == from)
        return value;
    value =
        COMPUTE(builder, named(builder, "to.%s.%s", to->name, from->name), to->size == 8, value);
    last_op(builder)->flush_to_zero = conversion->flush;
    return value;
}

static reg apply(struct builder *builder, const char *name, reg value, const struct type *type) {
    return COMPUTE(builder, typed(builder, name, type), type->size == 8, value);
}

// The value is a 64-bit one of the given sign.
static reg clamped(struct builder *builder, reg value, bool is_signed, const struct type *to) {
    unsigned magnitude_bits = 8 * to->size - (to->kind == KIND_SIGNED);
    uint64_t most = UINT64_MAX >> (64 - magnitude_bits);
    if (is_signed)
        value = COMPUTE(builder, named(builder, "max.s64"), true, value,
                        constant(builder, to->kind == KIND_SIGNED ? ~most : 0, true));
    return COMPUTE(builder, named(builder, is_signed && most <= INT64_MAX ? "min.s64" : "min.u64"),
                   true, value, constant(builder, most, true));
}

static reg between_integers(struct builder *builder, reg value, const struct type *to,
                            bool from_signed, bool saturate) {
    if (saturate)
        value = clamped(builder, resized(builder, value, true, from_signed), from_signed, to);
    return extended(builder, resized(builder, value, to->size == 8, from_signed), to);
}

static reg to_floating(struct builder *builder, const struct conversion *conversion, reg value,
                       const struct type *to, const struct type *from) {
    // Only a float that is rounded to nearest has a quick way to a half.
    bool is_quick = from == &type_f32 && conversion->rounding == FE_TONEAREST;
    const struct type *through = to->kind != KIND_HALF ? to : is_quick ? from : &type_f64;
    begin_rounding(builder, conversion->rounding);
    value = step(builder, conversion, value, through, from);
    if (conversion->saturate)
        value = apply(builder, "saturate", value, through);
    if (conversion->relu)
        value = apply(builder, "relu", value, through);
    value = step(builder, conversion, value, to, through);
    end_rounding(builder, conversion->rounding);
    return value;
}

static reg converted(struct builder *builder, const struct conversion *conversion,
                     const struct operand *operand, const struct type *to) {
    const struct type *from = conversion->from;
    reg value = source(builder, operand, from);
    if (type_is_integer(from)) {
        bool is_signed = from->kind == KIND_SIGNED;
        value = extended(builder, value, from);
        if (type_is_integer(to))
            return between_integers(builder, value, to, is_signed, conversion->saturate);
        return to_floating(builder, conversion, value, to,
                           type_of_integer(is_signed, from->size == 8 ? 8 : 4));
    }
    if (from->kind == KIND_HALF) {
        value = step(builder, conversion, value, &type_f32, from);
        from = &type_f32;
    }
    if (conversion->to_whole || (conversion->flush && from == to)) {
        value = apply(builder, conversion->to_whole ? conversion->to_whole : "same", value, from);
        last_op(builder)->flush_to_zero = conversion->flush;
    }
    if (!type_is_integer(to))
        return to_floating(builder, conversion, value, to, from);
    if (to->size >= 4)
        return step(builder, conversion, value, to, from);
    return between_integers(builder, step(builder, conversion, value, &type_s32, from), to, true,
                            true);
}

static void lower_to_tf32(struct builder *builder, struct instruction *instruction) {
    const struct operation *operation =
        named(builder, "%s", take_rest(builder, instruction, "to.tf32"));
    expect_operands(builder, instruction, 2);
    reg value = source(builder, &instruction->operands[1], &type_f32);
    assign(builder, &instruction->operands[0], COMPUTE(builder, operation, false, value),
           &type_b32);
}

LOWERING(cvt) {
    static const char *const to_whole[] = {NULL, "whole.rni", "whole.rzi", "whole.rmi",
                                           "whole.rpi"};
    struct conversion conversion = {.to = take_type(builder, instruction)};
    conversion.from = take_type(builder, instruction);
    if (conversion.to == &type_tf32 && conversion.from == &type_f32) {
        lower_to_tf32(builder, instruction);
        return;
    }
    conversion.rounding = take_rounding(instruction);
    conversion.to_whole = to_whole[1 + take_one_of(instruction, "rni rzi rmi rpi")];
    conversion.flush = take(instruction, "ftz");
    conversion.saturate = take(instruction, "sat");
    conversion.relu = conversion.to->kind == KIND_HALF && take(instruction, "relu");

    const struct operand *operands = instruction->operands;
    bool is_pair = conversion.to->kind == KIND_HALF && conversion.to->size == 4;
    expect_operands(builder, instruction, is_pair ? 3 : 2);
    reg result;
    if (is_pair) {
        const struct type *half = conversion.to == &type_f16x2 ? &type_f16 : &type_bf16;
        reg upper = converted(builder, &conversion, &operands[1], half);
        reg lower = converted(builder, &conversion, &operands[2], half);
        result = COMPUTE(builder, named(builder, "pack.16"), false, lower, upper);
    } else {
        result = converted(builder, &conversion, &operands[1], conversion.to);
    }
    assign(builder, &operands[0], result, conversion.to);
}
