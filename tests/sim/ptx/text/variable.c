#include "tests/sim/ptx/text/variable.h"

#include <string.h>

#define DEFINE_TYPE(name, kind, size) const struct type type_##name = {#name, KIND_##kind, size};
EACH_TYPE(DEFINE_TYPE)

#define LIST_TYPE(name, kind, size) &type_##name,
static const struct type *const types[] = {EACH_TYPE(LIST_TYPE) NULL};

const struct type *type_named(struct token token) {
    const struct type *const *type = types;
    if (*token.start != '.')
        return NULL;
    while (*type && !token_is((struct token){token.start + 1, token.length - 1}, (*type)->name))
        type++;
    return *type;
}

const struct type *type_of_integer(bool is_signed, unsigned size) {
    const struct type *const *type = types;
    while (*type &&
           ((*type)->kind != (is_signed ? KIND_SIGNED : KIND_UNSIGNED) || (*type)->size != size))
        type++;
    return *type;
}

uint64_t literal_as(struct literal literal, const struct type *type) {
    union {
        uint64_t bits;
        float single;
        double wide;
    } from = {literal.bits}, to = {0};
    if (type->kind == KIND_PREDICATE)
        return literal.bits ? UINT32_MAX : 0;
    if (type->kind != KIND_FLOAT ||
        literal.kind == (type->size == 4 ? LITERAL_SINGLE : LITERAL_DOUBLE))
        return literal.bits;
    double value = literal.kind == LITERAL_INTEGER  ? (double)(int64_t)literal.bits
                   : literal.kind == LITERAL_SINGLE ? from.single
                                                    : from.wide;
    if (type->size == 4)
        to.single = (float)value;
    else
        to.wide = value;
    return to.bits;
}

enum space space_named(struct token token) {
    static const struct {
        const char *name;
        enum space space;
    } spaces[] = {
        {".reg", SPACE_REGISTER},    {".global", SPACE_GLOBAL},      {".const", SPACE_CONSTANT},
        {".shared", SPACE_SHARED},   {".shared::cta", SPACE_SHARED}, {".local", SPACE_LOCAL},
        {".param", SPACE_PARAMETER},
    };
    for (size_t i = 0; i < sizeof spaces / sizeof *spaces; i++) {
        if (token_is(token, spaces[i].name))
            return spaces[i].space;
    }
    return SPACE_GENERIC;
}

bool variable_read_kind(struct token *at, struct variable *variable) {
    *variable = (struct variable){.space = space_named(token_take(at)), .alignment = 1};
    size_t elements = 1;
    bool is_pointer = false; // the space and alignment after .ptr are those of what it points to
    while (*at->start == '.') {
        struct token word = token_take(at);
        size_t alignment;
        if (token_is(word, ".align")) {
            if (!token_take_count(at, &alignment) || !alignment)
                return false;
            variable->alignment = is_pointer ? variable->alignment : alignment;
        } else if (token_is(word, ".ptr")) {
            is_pointer = true;
        } else if (token_is(word, ".v2") || token_is(word, ".v4")) {
            elements = (size_t)(word.start[2] - '0');
        } else if (!variable->type) {
            variable->type = type_named(word);
        }
    }
    if (!variable->type || variable->space == SPACE_GENERIC)
        return false;
    variable->element_size = elements * variable->type->size;
    if (variable->alignment < variable->element_size)
        variable->alignment = variable->element_size;
    return true;
}

bool variable_read_name(struct token *at, struct variable *variable) {
    variable->name = token_take(at);
    variable->size = variable->element_size;
    variable->registers = 0;
    if (!token_is_name(variable->name))
        return false;
    if (token_accept(at, "<"))
        return token_take_count(at, &variable->registers) && token_accept(at, ">");
    while (token_accept(at, "[")) {
        size_t length = 0;
        if (!token_is(*at, "]") && !token_take_count(at, &length))
            return false;
        variable->size *= length;
        if (!token_accept(at, "]") || variable->size > INT32_MAX)
            return false;
    }
    return true;
}
