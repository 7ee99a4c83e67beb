// Instructions with an address.
//
// A shared address is an offset in the block's memory, and a local one in the thread's. All others,
// generic ones too, are the host's.
#include "tests/sim/ptx/lower/lowerings.h"

// One thread of the host runs a whole launch, so every order holds, and there is no cache to steer.
#define ORDERS "weak volatile relaxed acquire release acq_rel sc cta gpu sys gl"
#define CACHE_HINTS                                                                                \
    "nc ca cg cs lu cv wb wt L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last " \
    "L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last L2::64B L2::128B L2::256B"

struct address {
    reg base;
    int64_t offset;
    bool is_shared;
};

// Adds or subtracts the host's address of shared or local memory.
static reg rebased(struct builder *builder, const char *operation, reg address, enum space space) {
    enum preset_kind kind = space == SPACE_SHARED ? PRESET_SHARED_ADDRESS : PRESET_LOCAL_ADDRESS;
    address = resized(builder, address, true, false);
    return COMPUTE(builder, named(builder, "%s.i64", operation), true, address,
                   preset(builder, kind, 0, true));
}

static struct address local_address(struct builder *builder, uint64_t offset) {
    return (struct address){preset(builder, PRESET_LOCAL_ADDRESS, 0, true), (int64_t)offset, false};
}

static struct address address_in(struct builder *builder, const struct operand *operand,
                                 enum space space) {
    if (operand->kind != OPERAND_ADDRESS)
        refuse(builder, "needs an address");
    bool is_shared = space == SPACE_SHARED;
    struct meaning meaning = {is_shared ? MEANS_SHARED : MEANS_GLOBAL, 0, 0};
    if (operand->name.length)
        meaning = symbol_find(builder, operand->name);
    if (meaning.kind == MEANS_LOCAL)
        return local_address(builder, meaning.value + (uint64_t)operand->offset);
    if (!means_register(meaning)) {
        is_shared = meaning.kind == MEANS_SHARED || meaning.kind == MEANS_DYNAMIC_SHARED;
        return (struct address){address_of(builder, meaning, 0, !is_shared), operand->offset,
                                is_shared};
    }
    reg base = space == SPACE_LOCAL ? rebased(builder, "add", (reg)meaning.value, space)
                                    : resized(builder, (reg)meaning.value, !is_shared, false);
    return (struct address){base, operand->offset, is_shared};
}

// The address is the operation's first input.
static void emit_access(struct builder *builder, const struct operation *operation,
                        struct address address, unsigned outputs, unsigned count, reg *registers) {
    registers[outputs] = address.base;
    struct op *op = emit(builder, operation, outputs, count, registers);
    op->immediate = address.offset;
    op->in_shared_memory = address.is_shared;
}

static const struct operation *load_of(struct builder *builder, const struct type *type) {
    return named(builder, "load.%c%u", type->kind == KIND_SIGNED && type->size < 4 ? 's' : 'u',
                 8 * type->size);
}

// Takes the modifiers that ld and st have in common, and returns the number of elements.
static unsigned take_elements(struct builder *builder, struct instruction *instruction,
                              const struct type *type) {
    unsigned count = 1U << (1 + take_one_of(instruction, "v2 v4 v8"));
    if (count * type->size > MAX_ACCESS)
        refuse(builder, "is too wide");
    take_all_of(instruction, ORDERS " " CACHE_HINTS);
    expect_operands(builder, instruction, 2 + take(instruction, "L2::cache_hint"));
    return count;
}

// A kernel's arguments are the same for all threads, so they are filled in before it starts.
static bool load_argument(struct builder *builder, const struct instruction *instruction,
                          const struct type *type, unsigned count) {
    const struct operand *from = &instruction->operands[1];
    if (from->kind != OPERAND_ADDRESS || !from->name.length)
        return false;
    struct meaning argument = symbol_find(builder, from->name);
    if (argument.kind != MEANS_ARGUMENT)
        return false;
    if ((uint64_t)from->offset >= argument.size)
        refuse(builder, "reads outside %.*s", TOKEN_TEXT(from->name));
    uint64_t offset = argument.value + (uint64_t)from->offset;
    for (const struct operand *to = items_of(builder, &instruction->operands[0], count); to;
         to = to->next, offset += type->size) {
        reg value = preset(builder, PRESET_ARGUMENT, offset, type->size == 8);
        assign(builder, to, extended(builder, value, type), type);
    }
    return true;
}

static void load_into(struct builder *builder, const struct operation *operation,
                      const struct instruction *instruction, struct address address,
                      const struct type *type, unsigned count) {
    reg registers[MAX_OPERANDS];
    for (unsigned i = 0; i < count; i++)
        registers[i] = temporary(builder, type->size == 8);
    emit_access(builder, operation, address, count, count + 1, registers);
    const struct operand *to = items_of(builder, &instruction->operands[0], count);
    for (unsigned i = 0; i < count; i++, to = to->next)
        assign(builder, to, registers[i], type);
}

LOWERING(ld) {
    const struct type *type = take_type(builder, instruction);
    unsigned count = take_elements(builder, instruction, type);
    enum space space = take_space(instruction);
    if (space != SPACE_PARAMETER || !load_argument(builder, instruction, type, count))
        load_into(builder, load_of(builder, type), instruction,
                  address_in(builder, &instruction->operands[1], space), type, count);
}

LOWERING(st) {
    const struct type *type = take_type(builder, instruction);
    unsigned count = take_elements(builder, instruction, type);
    struct address address =
        address_in(builder, &instruction->operands[0], take_space(instruction));
    reg registers[MAX_OPERANDS];
    const struct operand *from = items_of(builder, &instruction->operands[1], count);
    for (unsigned i = 0; i < count; i++, from = from->next)
        registers[1 + i] = source(builder, from, type);
    emit_access(builder, named(builder, "store.u%u", 8 * type->size), address, 0, 1 + count,
                registers);
}

reg load_local(struct builder *builder, struct meaning variable) {
    reg registers[2] = {temporary(builder, variable.size == 8)};
    emit_access(builder, named(builder, "load.u%zu", 8 * variable.size),
                local_address(builder, variable.value), 1, 2, registers);
    return registers[0];
}

void store_local(struct builder *builder, struct meaning variable, reg value) {
    emit_access(builder, named(builder, "store.u%zu", 8 * variable.size),
                local_address(builder, variable.value), 0, REGISTERS(0, value));
}

// atom, and red, which has no result.
LOWERING(atomic) {
    const struct type *type = take_type(builder, instruction);
    enum space space = take_space(instruction);
    take_all_of(instruction, ORDERS " noftz");
    const char *name = take_rest(builder, instruction, "atomic");
    bool has_result = token_is(instruction->name, "atom"), compares = !strcmp(name, "atomic.cas");
    expect_operands(builder, instruction, 2U + has_result + compares);
    const struct operand *operands = instruction->operands + has_result;
    struct address address = address_in(builder, &operands[0], space);
    reg registers[4] = {temporary(builder, type->size == 8)};
    registers[2] = source(builder, &operands[1], type);
    registers[3] = compares ? source(builder, &operands[2], type) : 0;
    emit_access(builder, typed(builder, name, type), address, 1, 4, registers);
    if (has_result)
        assign(builder, &instruction->operands[0], registers[0], type);
}

static reg with_offset(struct builder *builder, struct address address) {
    bool wide = !address.is_shared;
    if (!address.offset)
        return address.base;
    return COMPUTE(builder, named(builder, "add.i%d", wide ? 64 : 32), wide, address.base,
                   constant(builder, (uint64_t)address.offset, wide));
}

// A copy is done at once, so there is nothing to wait for.
LOWERING(cp) {
    const struct operand *operands = instruction->operands;
    if (!take(instruction, "async"))
        refuse(builder, "is not implemented");
    if (take(instruction, "commit_group wait_group wait_all"))
        return;
    take_all_of(instruction, CACHE_HINTS);
    unsigned count = instruction->count - take(instruction, "L2::cache_hint");
    uint64_t size = operands[2].literal.bits;
    enum space to_space = take_space(instruction), from_space = take_space(instruction);
    if (to_space != SPACE_SHARED || from_space != SPACE_GLOBAL || (count != 3 && count != 4) ||
        (size != 4 && size != 8 && size != 16))
        refuse(builder, "is not implemented");
    reg to = with_offset(builder, address_in(builder, &operands[0], to_space));
    reg from = with_offset(builder, address_in(builder, &operands[1], from_space));
    // The last operand is the bytes to read, or a predicate that says to read none.
    const struct operand *last = &operands[count - 1];
    reg read = source(builder, last, &type_u32);
    if (last->kind == OPERAND_NAME && symbol_find(builder, last->name).kind == MEANS_PREDICATE)
        read = COMPUTE(builder, named(builder, "select.32"), false, constant(builder, 0, false),
                       constant(builder, size, false), read);
    EMIT(builder, named(builder, "copy"), 0, to, from, read)->immediate = (int64_t)size;
}

LOWERING(cvta) {
    const struct type *type = take_type(builder, instruction);
    enum space space = take_space(instruction);
    const char *operation = take(instruction, "to") ? "sub" : "add";
    expect_operands(builder, instruction, 2);
    if (type->size != 8 || space == SPACE_GENERIC)
        refuse(builder, "is not implemented");
    reg address = source(builder, &instruction->operands[1], type);
    if (space == SPACE_SHARED || space == SPACE_LOCAL)
        address = rebased(builder, operation, address, space);
    assign(builder, &instruction->operands[0], address, type);
}

LOWERING(isspacep) {
    const struct operation *test = named(builder, "%s", take_rest(builder, instruction, "in"));
    expect_operands(builder, instruction, 2);
    reg address = source(builder, &instruction->operands[1], &type_u64);
    assign(builder, &instruction->operands[0], COMPUTE(builder, test, false, address), &type_pred);
}

LOWERING(fence) {
    take_all_of(instruction, ORDERS);
    emit(builder, named(builder, "fence"), 0, 0, NULL);
}

LOWERING(ldmatrix) {
    int shape = take_one_of(instruction, "x1 x2 x4");
    take_all_of(instruction, "sync aligned");
    if (shape < 0 || !take(instruction, "m8n8") || !take(instruction, "b16"))
        refuse(builder, "is not implemented");
    expect_operands(builder, instruction, 2);
    struct address address =
        address_in(builder, &instruction->operands[1], take_space(instruction));
    converge_all(builder);
    load_into(builder, named(builder, "%s", take_rest(builder, instruction, "matrix.load")),
              instruction, address, &type_b32, 1U << shape);
}
