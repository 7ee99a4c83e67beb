// Reading an instruction, and taking its modifiers.
#include "tests/sim/ptx/lower/instruction.h"

static struct token joined(struct token first, struct token last) {
    return (struct token){first.start, (size_t)(last.start + last.length - first.start)};
}

static void require(struct builder *builder, bool well_formed, const struct token *at) {
    if (!well_formed)
        refuse(builder, "cannot be read at '%.*s'", TOKEN_TEXT(*at));
}

static void read_offset(struct builder *builder, struct token *at, struct operand *operand) {
    struct literal literal = {0};
    if (token_accept(at, "+") || token_is(*at, "-") || !operand->name.length) {
        require(builder, token_take_literal(at, &literal) && literal.kind == LITERAL_INTEGER, at);
        operand->offset = (int64_t)literal.bits;
    }
}

static void read_name(struct builder *builder, struct token *at, struct operand *operand) {
    operand->negated = token_accept(at, "!");
    require(builder, token_is_name(*at), at);
    operand->name = token_take(at);
    if (*at->start == '.')
        operand->name = joined(operand->name, token_take(at));
    read_offset(builder, at, operand);
}

static void read_plain(struct builder *builder, struct token *at, struct operand *operand) {
    if (token_take_literal(at, &operand->literal))
        operand->kind = OPERAND_LITERAL;
    else
        read_name(builder, at, operand);
}

static void read_items(struct builder *builder, struct token *at, struct operand *list,
                       const char *separator) {
    struct operand **end = &list->items;
    do {
        *end = scratch(builder, sizeof **end);
        read_plain(builder, at, *end);
        end = &(*end)->next;
        list->count++;
    } while (token_accept(at, separator));
}

static void read_operand(struct builder *builder, struct token *at, struct operand *operand) {
    struct token start = *at;
    if (token_accept(at, "[")) {
        operand->kind = OPERAND_ADDRESS;
        if (token_is_name(*at))
            operand->name = token_take(at);
        read_offset(builder, at, operand);
        require(builder, token_accept(at, "]"), at);
    } else if (token_accept(at, "{") || token_accept(at, "(")) {
        const char *closing = token_is(start, "{") ? "}" : ")";
        operand->kind = OPERAND_LIST;
        if (!token_is(*at, closing))
            read_items(builder, at, operand, ",");
        require(builder, token_accept(at, closing), at);
    } else {
        read_plain(builder, at, operand);
        if (token_is(*at, "|")) {
            *at = start;
            *operand = (struct operand){.kind = OPERAND_LIST};
            read_items(builder, at, operand, "|");
        }
    }
}

void instruction_read(struct builder *builder, struct token *at, struct instruction *instruction) {
    *instruction = (struct instruction){0};
    builder->subject = *at;
    if (token_accept(at, "@")) {
        struct operand *guard = scratch(builder, sizeof *guard);
        read_name(builder, at, guard);
        instruction->guard = guard;
    }
    builder->subject = instruction->name = token_take(at);
    while (*at->start == '.' && instruction->modifier_count < MAX_MODIFIERS) {
        builder->subject = joined(instruction->name, *at);
        instruction->modifiers[instruction->modifier_count++] = token_take(at);
    }
    if (token_accept(at, ";"))
        return;
    do {
        read_operand(builder, at, &instruction->operands[instruction->count++]);
    } while (instruction->count < MAX_WRITTEN_OPERANDS && token_accept(at, ","));
    require(builder, token_accept(at, ";"), at);
}

#define EACH_MODIFIER(modifier, instruction)                                                       \
    for (struct token * (modifier) = (instruction)->modifiers;                                     \
         (modifier) < (instruction)->modifiers + (instruction)->modifier_count; (modifier)++)      \
        if ((modifier)->length)

int take_one_of(struct instruction *instruction, const char *choices) {
    EACH_MODIFIER (modifier, instruction) {
        int place = 0;
        for (const char *choice = choices; *choice; place++) {
            size_t length = strcspn(choice, " ");
            if (length == modifier->length - 1 && !memcmp(choice, modifier->start + 1, length)) {
                modifier->length = 0;
                return place;
            }
            choice += length + (choice[length] != 0);
        }
    }
    return -1;
}

bool take(struct instruction *instruction, const char *modifier) {
    return take_one_of(instruction, modifier) >= 0;
}

void take_all_of(struct instruction *instruction, const char *choices) {
    while (take(instruction, choices))
        continue;
}

const struct type *take_type(struct builder *builder, struct instruction *instruction) {
    EACH_MODIFIER (modifier, instruction) {
        const struct type *type = type_named(*modifier);
        if (type && type->size <= sizeof(uint64_t)) {
            modifier->length = 0;
            return type;
        }
    }
    refuse(builder, "is not implemented");
}

enum space take_space(struct instruction *instruction) {
    EACH_MODIFIER (modifier, instruction) {
        enum space space = space_named(*modifier);
        if (space != SPACE_GENERIC && space != SPACE_REGISTER) {
            modifier->length = 0;
            return space;
        }
    }
    return SPACE_GENERIC;
}

const char *take_rest(struct builder *builder, struct instruction *instruction,
                      const char *prefix) {
    char *name = scratch(builder, strlen(prefix) + builder->subject.length + 1);
    char *end = stpcpy(name, prefix);
    EACH_MODIFIER (modifier, instruction) {
        end = mempcpy(end, modifier->start, modifier->length);
        modifier->length = 0;
    }
    return name;
}

void expect_operands(struct builder *builder, const struct instruction *instruction,
                     unsigned count) {
    if (instruction->count != count)
        refuse(builder, "is not implemented with %u operands", instruction->count);
}
