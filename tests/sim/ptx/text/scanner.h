// The tokens of PTX text: names, numbers, strings, single signs, and words that start with a dot.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A token is also a place to go on scanning from. It is empty at the end of the text.
struct token {
    const char *start;
    size_t length;
};

// For printf's "%.*s".
#define TOKEN_TEXT(token) (int)(token).length, (token).start

struct literal {
    enum {
        LITERAL_INTEGER,
        LITERAL_SINGLE,
        LITERAL_DOUBLE,
    } kind;
    uint64_t bits;
};

struct token token_first(const char *text);
bool token_is(struct token token, const char *text);
bool token_is_name(struct token token);

// These move on: `take` always, and the others if they succeed.
struct token token_take(struct token *at);
bool token_accept(struct token *at, const char *text);
bool token_take_literal(struct token *at, struct literal *literal);
bool token_take_count(struct token *at, size_t *count);

// From an opening brace to the token after its partner. False if it has none.
bool token_skip_braces(struct token *at);
