// From written operands to registers, and back.
#include "tests/sim/ptx/lower/instruction.h"

const struct operand *items_of(struct builder *builder, const struct operand *operand,
                               unsigned count) {
    if (count != (operand->kind == OPERAND_LIST ? operand->count : 1))
        refuse(builder, "needs a list of %u", count);
    return operand->kind == OPERAND_LIST ? operand->items : operand;
}

reg resized(struct builder *builder, reg value, bool wide, bool is_signed) {
    if (is_wide(builder, value) == wide)
        return value;
    const char *name = !wide ? "to.u32.u64" : is_signed ? "to.u64.s32" : "to.u64.u32";
    return COMPUTE(builder, named(builder, "%s", name), wide, value);
}

reg extended(struct builder *builder, reg value, const struct type *type) {
    if (type->size >= 4)
        return value;
    char sign = type->kind == KIND_SIGNED ? 's' : 'u';
    return COMPUTE(builder, named(builder, "to.u32.%c%u", sign, 8 * type->size), false, value);
}

reg address_of(struct builder *builder, struct meaning variable, int64_t offset, bool wide) {
    enum preset_kind kind = variable.kind == MEANS_ARGUMENT         ? PRESET_ARGUMENTS_ADDRESS
                            : variable.kind == MEANS_DYNAMIC_SHARED ? PRESET_DYNAMIC_SHARED_OFFSET
                                                                    : PRESET_CONSTANT;
    if (variable.kind == MEANS_LABEL)
        refuse(builder, "is not implemented for a label");
    return preset(builder, kind, variable.value + (uint64_t)offset, wide);
}

reg source(struct builder *builder, const struct operand *operand, const struct type *type) {
    bool wide = type->size == 8;
    if (operand->kind == OPERAND_LITERAL)
        return constant(builder, literal_as(operand->literal, type), wide);
    if (operand->kind != OPERAND_NAME)
        refuse(builder, "is not implemented for such operands");
    struct meaning meaning = symbol_find(builder, operand->name);
    if (!means_register(meaning))
        return address_of(builder, meaning, operand->offset, wide);
    reg value = resized(builder, (reg)meaning.value, wide, false);
    if (operand->offset) {
        reg offset = constant(builder, (uint64_t)operand->offset, wide);
        value = COMPUTE(builder, typed(builder, "add", type), wide, value, offset);
    }
    return operand->negated ? COMPUTE(builder, named(builder, "not.pred"), false, value) : value;
}

// The operation that has just made a temporary can write the destination itself.
static bool redirect(struct builder *builder, reg value, reg destination) {
    if (!builder->registers[value].is_temporary)
        return false;
    struct op *op = last_op(builder);
    for (unsigned i = 0; i < op->outputs; i++) {
        if (op->registers[i] == value) {
            op->registers[i] = destination;
            return true;
        }
    }
    return false;
}

void assign(struct builder *builder, const struct operand *destination, reg value,
            const struct type *type) {
    if (destination->kind != OPERAND_NAME)
        refuse(builder, "needs a register for its result");
    if (token_is(destination->name, "_"))
        return;
    struct meaning meaning = symbol_find(builder, destination->name);
    reg target = (reg)meaning.value;
    if (!means_register(meaning) || builder->registers[target].is_preset ||
        meaning.size < type->size)
        refuse(builder, "cannot write to %.*s", TOKEN_TEXT(destination->name));
    bool wide = is_wide(builder, target);
    value = resized(builder, value, wide, type->kind == KIND_SIGNED);
    if (!redirect(builder, value, target))
        EMIT(builder, named(builder, "move.%d", wide ? 64 : 32), 1, target, value);
}

void assign_pair(struct builder *builder, const struct operand *destination, reg value,
                 const struct type *type, reg predicate) {
    bool is_pair = destination->kind == OPERAND_LIST;
    const struct operand *first = items_of(builder, destination, is_pair ? 2 : 1);
    assign(builder, first, value, type);
    if (is_pair)
        assign(builder, first->next, predicate, &type_pred);
}
