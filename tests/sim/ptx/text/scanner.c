#include "tests/sim/ptx/text/scanner.h"

#include <stdlib.h>
#include <string.h>

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

static bool is_word_character(char character) {
    char lower = (char)(character | 0x20);
    return (lower >= 'a' && lower <= 'z') || is_digit(character) || character == '_' ||
           character == '$' || character == '%';
}

static const char *skip_blanks(const char *at) {
    for (;;) {
        if (*at == ' ' || (*at >= '\t' && *at <= '\r')) {
            at++;
        } else if (at[0] == '/' && at[1] == '/') {
            at = strchrnul(at, '\n');
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : strchr(at, '\0');
        } else {
            return at;
        }
    }
}

struct token token_first(const char *text) {
    const char *start = skip_blanks(text), *end = start + (*start != 0);
    if (*start == '"') {
        end = strchrnul(end, '"');
        end += *end != 0;
    } else if (*start == '.' || is_word_character(*start)) {
        // A modifier may have parts, as .shared::cta has.
        for (;; end++) {
            if (*start == '.' && end[0] == ':' && end[1] == ':')
                end++;
            else if (!is_word_character(*end))
                break;
        }
    }
    return (struct token){start, (size_t)(end - start)};
}

bool token_is(struct token token, const char *text) {
    return *token.start == *text && strncmp(token.start, text, token.length) == 0 &&
           !text[token.length];
}

bool token_is_name(struct token token) {
    return is_word_character(*token.start) && !is_digit(*token.start);
}

struct token token_take(struct token *at) {
    struct token taken = *at;
    *at = token_first(taken.start + taken.length);
    return taken;
}

bool token_accept(struct token *at, const char *text) {
    if (!token_is(*at, text))
        return false;
    token_take(at);
    return true;
}

static struct literal read_unsigned(const char *start, char **end) {
    int prefix = *start == '0' ? start[1] | 0x20 : 0;
    if (prefix == 'f' || prefix == 'd')
        return (struct literal){prefix == 'f' ? LITERAL_SINGLE : LITERAL_DOUBLE,
                                strtoull(start + 2, end, 16)};
    struct literal literal = {LITERAL_INTEGER, prefix == 'b' ? strtoull(start + 2, end, 2)
                                                             : strtoull(start, end, 0)};
    if (**end == '.' || (**end | 0x20) == 'e') {
        double value = strtod(start, end);
        literal.kind = LITERAL_DOUBLE;
        memcpy(&literal.bits, &value, sizeof value);
    }
    *end += **end == 'U';
    return literal;
}

bool token_take_literal(struct token *at, struct literal *literal) {
    struct token number = *at;
    bool negative = token_accept(&number, "-");
    if (!is_digit(*number.start))
        return false;
    char *end;
    *literal = read_unsigned(number.start, &end);
    if (is_word_character(*end))
        return false;
    if (negative && literal->kind == LITERAL_INTEGER)
        literal->bits = -literal->bits;
    else if (negative)
        literal->bits ^= 1ULL << (literal->kind == LITERAL_SINGLE ? 31 : 63);
    *at = token_first(end);
    return true;
}

bool token_take_count(struct token *at, size_t *count) {
    struct literal literal;
    if (!token_take_literal(at, &literal) || literal.kind != LITERAL_INTEGER ||
        literal.bits > INT32_MAX)
        return false;
    *count = literal.bits;
    return true;
}

// Most of a module is bodies that nobody launches, so this makes few tokens.
bool token_skip_braces(struct token *at) {
    for (size_t depth = 0; at->length;) {
        depth += (size_t)(*at->start == '{') - (*at->start == '}');
        const char *rest = at->start + at->length;
        *at = token_first(depth ? rest + strcspn(rest, "{}/\"") : rest);
        if (!depth)
            return true;
    }
    return false;
}
