// The names that a function's body can see, and the jumps to its labels.
#pragma once

#include "tests/sim/ptx/lower/builder.h"

struct scope {
    struct scope *outer;
};

struct meaning {
    enum {
        MEANS_REGISTER,
        MEANS_PREDICATE,
        MEANS_LABEL,
        MEANS_ARGUMENT, // a kernel's parameter
        MEANS_LOCAL,    // also the parameters of a call, which lie in local memory
        MEANS_SHARED,
        MEANS_DYNAMIC_SHARED,
        MEANS_GLOBAL,
    } kind;
    uint64_t value; // a register, a place in the program, an offset in its space, or an address
    size_t size;
};

static inline bool means_register(struct meaning meaning) {
    return meaning.kind == MEANS_REGISTER || meaning.kind == MEANS_PREDICATE;
}

// A function's first scope has no outer one, though it stands inside its caller's.
void scope_open(struct builder *builder, struct scope *outer);
void symbols_finish(struct builder *builder);

void symbol_define(struct builder *builder, struct token name, struct meaning meaning);

// Gives a declared register or variable its place too.
void symbol_declare(struct builder *builder, const struct variable *variable);

// Refuses a name that is neither in scope, nor the module's, nor a special register.
struct meaning symbol_find(struct builder *builder, struct token name);

// Adds a label to the program, and returns the place that jumps to it go to.
size_t label_here(struct builder *builder);

// Aims the last operation at a label that may come later. jumps_resolve() finds them all.
void jump_to_label(struct builder *builder, struct token name);
void jumps_resolve(struct builder *builder);
