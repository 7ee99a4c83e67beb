// PTX's types, and the declaration of a variable, parameter or register.
#pragma once

#include "tests/sim/ptx/text/scanner.h"

#define EACH_TYPE(X)                                                                               \
    X(pred, PREDICATE, 4)                                                                          \
    X(b8, BITS, 1)                                                                                 \
    X(b16, BITS, 2)                                                                                \
    X(b32, BITS, 4)                                                                                \
    X(b64, BITS, 8)                                                                                \
    X(b128, BITS, 16)                                                                              \
    X(u8, UNSIGNED, 1)                                                                             \
    X(u16, UNSIGNED, 2)                                                                            \
    X(u32, UNSIGNED, 4)                                                                            \
    X(u64, UNSIGNED, 8)                                                                            \
    X(s8, SIGNED, 1)                                                                               \
    X(s16, SIGNED, 2)                                                                              \
    X(s32, SIGNED, 4)                                                                              \
    X(s64, SIGNED, 8)                                                                              \
    X(f16, HALF, 2)                                                                                \
    X(f16x2, HALF, 4)                                                                              \
    X(bf16, HALF, 2)                                                                               \
    X(bf16x2, HALF, 4)                                                                             \
    X(tf32, FLOAT, 4)                                                                              \
    X(f32, FLOAT, 4)                                                                               \
    X(f64, FLOAT, 8)

struct type {
    const char *name;
    enum {
        KIND_BITS,
        KIND_UNSIGNED,
        KIND_SIGNED,
        KIND_PREDICATE,
        KIND_HALF,
        KIND_FLOAT,
    } kind;
    unsigned size;
};

#define DECLARE_TYPE(name, kind, size) extern const struct type type_##name;
EACH_TYPE(DECLARE_TYPE)

// NULL unless the token is a type such as .u64.
const struct type *type_named(struct token token);
const struct type *type_of_integer(bool is_signed, unsigned size);

static inline bool type_is_integer(const struct type *type) {
    return type->kind <= KIND_SIGNED;
}

// The bits that the literal has as a value of that type.
uint64_t literal_as(struct literal literal, const struct type *type);

enum space {
    SPACE_GENERIC,
    SPACE_REGISTER,
    SPACE_GLOBAL,
    SPACE_CONSTANT,
    SPACE_SHARED,
    SPACE_LOCAL,
    SPACE_PARAMETER,
};

// SPACE_GENERIC unless the token names a state space.
enum space space_named(struct token token);

struct variable {
    enum space space;
    const struct type *type;
    size_t alignment, element_size;

    struct token name;
    size_t size;      // zero for an array with no length
    size_t registers; // 8 for %r<8>
};

// A declaration is read in two parts, since it may have several names: ".shared .align 4 .b8", and
// then "tile[256]".
bool variable_read_kind(struct token *at, struct variable *variable);
bool variable_read_name(struct token *at, struct variable *variable);
