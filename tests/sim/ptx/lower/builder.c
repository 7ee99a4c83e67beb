#include "tests/sim/ptx/lower/builder.h"

#include "tests/sim/ptx/memory.h"

#include <stdarg.h>

#define obstack_chunk_alloc malloc
#define obstack_chunk_free free

enum {
    MAX_REGISTERS = 1 << 22,
    MAX_NAME = 64,
    PRESET_KEY_SIZE = 2 + sizeof(uint64_t),
    MAX_SUBJECT = PTX_MESSAGE_SIZE / 2,
};

struct known_preset {
    char key[PRESET_KEY_SIZE];
    reg target;
    UT_hash_handle hh;
};

void builder_start(struct builder *builder, struct ptx_module *module, char *message) {
    *builder = (struct builder){.module = module, .message = message};
    builder->kernel = must_have(calloc(1, sizeof *builder->kernel));
    obstack_init(&builder->scratch);
    registers_new(builder, true, 1);
    builder->carry = registers_new(builder, false, 1);
}

void builder_finish(struct builder *builder) {
    HASH_CLEAR(hh, builder->known_presets);
    obstack_free(&builder->scratch, NULL);
    free(builder->registers);
}

void refuse(struct builder *builder, const char *format, ...) {
    snprintf(builder->message, MAX_SUBJECT, "%.*s ", TOKEN_TEXT(builder->subject));
    size_t length = strlen(builder->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(builder->message + length, PTX_MESSAGE_SIZE - length, format, arguments);
    va_end(arguments);
    longjmp(builder->refusal, 1);
}

void *scratch(struct builder *builder, size_t size) {
    return memset(obstack_alloc(&builder->scratch, (int)size), 0, size);
}

// Makes room for one more. The capacity is the next power of two.
static void *grown(void *array, size_t count, size_t size) {
    return count & (count - 1) ? array
                               : must_have(reallocarray(array, count ? 2 * count : 1, size));
}

reg registers_new(struct builder *builder, bool wide, size_t count) {
    reg first = (reg)builder->register_count;
    if (first + count > MAX_REGISTERS)
        refuse(builder, "needs too many registers");
    while (count--) {
        builder->registers =
            grown(builder->registers, builder->register_count, sizeof *builder->registers);
        builder->registers[builder->register_count++] = (struct register_use){.wide = wide};
    }
    return first;
}

reg temporary(struct builder *builder, bool wide) {
    reg number = registers_new(builder, wide, 1);
    builder->registers[number].is_temporary = true;
    return number;
}

reg preset(struct builder *builder, enum preset_kind kind, uint64_t value, bool wide) {
    char key[PRESET_KEY_SIZE] = {(char)kind, (char)wide};
    memcpy(key + 2, &value, sizeof value);
    struct known_preset *known;
    HASH_FIND(hh, builder->known_presets, key, sizeof key, known);
    if (known)
        return known->target;
    known = scratch(builder, sizeof *known);
    memcpy(known->key, key, sizeof key);
    known->target = registers_new(builder, wide, 1);
    HASH_ADD(hh, builder->known_presets, key, sizeof key, known);
    builder->registers[known->target].is_preset = true;

    struct ptx_kernel *kernel = builder->kernel;
    kernel->presets = grown(kernel->presets, kernel->preset_count, sizeof *kernel->presets);
    size_t place = kind == PRESET_BLOCK_INDEX ? 0 : kernel->preset_count;
    memmove(kernel->presets + place + 1, kernel->presets + place,
            (kernel->preset_count++ - place) * sizeof *kernel->presets);
    kernel->presets[place] = (struct preset){kind, wide, value, known->target};
    return known->target;
}

reg constant(struct builder *builder, uint64_t value, bool wide) {
    return preset(builder, PRESET_CONSTANT, wide ? value : (uint32_t)value, wide);
}

bool is_wide(const struct builder *builder, reg number) {
    return builder->registers[number].wide;
}

const struct operation *named(struct builder *builder, const char *format, ...) {
    char name[MAX_NAME];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    const struct operation *operation = operation_named(name);
    if (!operation)
        refuse(builder, "is not implemented");
    return operation;
}

const struct operation *typed(struct builder *builder, const char *name, const struct type *type) {
    char exact[MAX_NAME];
    snprintf(exact, sizeof exact, "%s.%s%s", name, type->kind == KIND_BITS ? "u" : "",
             type->name + (type->kind == KIND_BITS));
    if (operation_named(exact) || !type_is_integer(type))
        return named(builder, "%s", exact);
    return named(builder, "%s.i%u", name, 8 * type->size);
}

struct op *emit(struct builder *builder, const struct operation *operation, unsigned outputs,
                unsigned count, const reg *registers) {
    struct ptx_kernel *kernel = builder->kernel;
    if (count > MAX_OPERANDS)
        refuse(builder, "has too many operands");
    kernel->ops = grown(kernel->ops, kernel->op_count, sizeof *kernel->ops);
    struct op *op = &kernel->ops[kernel->op_count++];
    *op = (struct op){operation->run, .outputs = (uint8_t)outputs, .operands = (uint8_t)count,
                      .is_pure = operation->is_pure};
    for (unsigned i = 0; i < count; i++)
        op->registers[i] = registers[i];
    return op;
}

struct op *last_op(const struct builder *builder) {
    return &builder->kernel->ops[builder->kernel->op_count - 1];
}

reg compute(struct builder *builder, const struct operation *operation, bool wide, unsigned count,
            const reg *inputs) {
    reg registers[MAX_OPERANDS] = {temporary(builder, wide)};
    for (unsigned i = 0; i < count; i++)
        registers[1 + i] = inputs[i];
    emit(builder, operation, 1, 1 + count, registers);
    return registers[0];
}
