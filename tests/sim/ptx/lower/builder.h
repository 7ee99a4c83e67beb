// Building a kernel's operations. Whatever cannot be built ends the translation through refuse().
#pragma once

#include "tests/sim/ptx/run/program.h"
#include "tests/sim/ptx/text/module.h"

#include <obstack.h>
#include <setjmp.h>

// A register's number. Zero is none, and serves for an operand that an operation does not read.
typedef uint32_t reg;

struct register_use {
    bool wide;
    bool is_temporary; // it lives within one instruction
    bool is_preset;
};

struct builder {
    struct ptx_module *module;
    struct ptx_kernel *kernel;
    struct register_use *registers;
    size_t register_count;
    reg carry;

    struct symbol *symbols;
    struct scope *scope;
    struct call *call;
    struct jump *jumps;
    struct known_preset *known_presets;

    struct obstack scratch; // it lasts until the translation ends
    struct token subject;   // what a refusal names
    char *message;
    jmp_buf refusal;
};

void builder_start(struct builder *builder, struct ptx_module *module, char *message);
void builder_finish(struct builder *builder);

// The message is the subject, and then this reason.
_Noreturn void refuse(struct builder *builder, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// Zeroed.
void *scratch(struct builder *builder, size_t size);

// Returns the first of `count` in a row.
reg registers_new(struct builder *builder, bool wide, size_t count);
reg temporary(struct builder *builder, bool wide);
reg preset(struct builder *builder, enum preset_kind kind, uint64_t value, bool wide);
reg constant(struct builder *builder, uint64_t value, bool wide);
bool is_wide(const struct builder *builder, reg number);

// These refuse the instruction if there is no such operation. The second adds the type to the name,
// and also finds an operation for any integer of its size.
const struct operation *named(struct builder *builder, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
const struct operation *typed(struct builder *builder, const char *name, const struct type *type);

// The result is valid until the next operation is added.
struct op *emit(struct builder *builder, const struct operation *operation, unsigned outputs,
                unsigned count, const reg *registers);
struct op *last_op(const struct builder *builder);

// Adds an operation with one output, and returns that as a new temporary.
reg compute(struct builder *builder, const struct operation *operation, bool wide, unsigned count,
            const reg *inputs);

#define REGISTERS(...)                                                                             \
    sizeof((reg[]){__VA_ARGS__}) / sizeof(reg), (reg[]) {                                          \
        __VA_ARGS__                                                                                \
    }
#define EMIT(builder, operation, outputs, ...)                                                     \
    emit(builder, operation, outputs, REGISTERS(__VA_ARGS__))
#define COMPUTE(builder, operation, wide, ...)                                                     \
    compute(builder, operation, wide, REGISTERS(__VA_ARGS__))

// The last two steps, once the jumps have their distances.
void hoist_fixed_values(struct builder *builder);

// Gives each register a place in a warp, and puts that in place of its number.
void place_registers(struct builder *builder);
