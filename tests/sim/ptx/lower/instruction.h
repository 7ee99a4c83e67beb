// One instruction as it is written, and its operands as registers.
//
// A lowering takes the modifiers that it understands. If one is left, the instruction is refused.
// It computes all results before it assigns any, since a destination may be a source too.
#pragma once

#include "tests/sim/ptx/lower/symbols.h"

enum {
    MAX_MODIFIERS = 16,
    MAX_WRITTEN_OPERANDS = 8,
};

struct operand {
    enum {
        OPERAND_NAME,
        OPERAND_LITERAL,
        OPERAND_ADDRESS, // [name+offset]; the name may be empty
        OPERAND_LIST,    // {a, b}, (a, b) or a|b
    } kind;
    struct token name;
    bool negated;
    int64_t offset;
    struct literal literal;
    struct operand *items, *next;
    unsigned count;
};

struct instruction {
    struct token name;
    struct token modifiers[MAX_MODIFIERS]; // with their dots; a taken one is empty
    unsigned modifier_count, count;
    struct operand operands[MAX_WRITTEN_OPERANDS];
    const struct operand *guard; // or NULL
};

// Reads up to and with the semicolon, and makes the instruction the builder's subject.
void instruction_read(struct builder *builder, struct token *at, struct instruction *instruction);

// `choices` are modifiers without their dots, parted by spaces. Returns the place among them of
// the one that was taken, or -1.
int take_one_of(struct instruction *instruction, const char *choices);
bool take(struct instruction *instruction, const char *modifier);
void take_all_of(struct instruction *instruction, const char *choices);

// Types are taken in their order. The instruction is refused if there is none.
const struct type *take_type(struct builder *builder, struct instruction *instruction);
enum space take_space(struct instruction *instruction);

// The prefix, and then all modifiers that are left.
const char *take_rest(struct builder *builder, struct instruction *instruction, const char *prefix);

void expect_operands(struct builder *builder, const struct instruction *instruction,
                     unsigned count);

// The items of a list, which must have that many. A plain operand counts as a list of one.
const struct operand *items_of(struct builder *builder, const struct operand *operand,
                               unsigned count);

// A register with the operand's value, as wide as the type.
reg source(struct builder *builder, const struct operand *operand, const struct type *type);

// A value of that type goes to a destination, extended by its sign if that is wider.
void assign(struct builder *builder, const struct operand *destination, reg value,
            const struct type *type);

// The same for a destination that may be written as "value|predicate".
void assign_pair(struct builder *builder, const struct operand *destination, reg value,
                 const struct type *type, reg predicate);

// Between 32 and 64 bits.
reg resized(struct builder *builder, reg value, bool wide, bool is_signed);

// Extends an integer of under 32 bits, by its sign, over its register.
reg extended(struct builder *builder, reg value, const struct type *type);

// The address of a variable in its own space, plus the offset.
reg address_of(struct builder *builder, struct meaning variable, int64_t offset, bool wide);
