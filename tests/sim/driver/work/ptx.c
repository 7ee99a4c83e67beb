#include "tests/sim/driver/work/ptx.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

enum {
    MAX_ARGUMENT_BYTES = 32764
};

// The current token. It is empty at the end of the text.
struct scanner {
    const char *start;
    size_t length;
};

static bool is_word_character(char character) {
    return isalnum((unsigned char)character) || (character && strchr("_$%", character));
}

static const char *skip_blanks(const char *at) {
    for (;;) {
        if (isspace((unsigned char)*at)) {
            at++;
        } else if (strncmp(at, "//", 2) == 0) {
            at = strchrnul(at, '\n');
        } else if (strncmp(at, "/*", 2) == 0) {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : strchr(at, '\0');
        } else {
            return at;
        }
    }
}

static void advance(struct scanner *scanner) {
    const char *start = skip_blanks(scanner->start + scanner->length), *end = start + (*start != 0);
    if (*start == '"') {
        end = strchrnul(end, '"');
        end += *end != 0;
    } else if (*start == '.' || is_word_character(*start)) {
        while (is_word_character(*end))
            end++;
    }
    *scanner = (struct scanner){start, (size_t)(end - start)};
}

static bool accept(struct scanner *scanner, const char *token) {
    if (scanner->length != strlen(token) || memcmp(scanner->start, token, scanner->length) != 0)
        return false;
    advance(scanner);
    return true;
}

// Zero if it is no number that could describe a parameter.
static size_t take_number(struct scanner *scanner) {
    size_t number = isdigit((unsigned char)*scanner->start) ? strtoul(scanner->start, NULL, 0) : 0;
    advance(scanner);
    return number <= MAX_ARGUMENT_BYTES ? number : 0;
}

// Zero unless the token is a type such as .u64.
static size_t type_size(const struct scanner *scanner) {
    const char *token = scanner->start;
    if (scanner->length < 3 || !strchr("busf", token[1]) || !isdigit((unsigned char)token[2]))
        return 0;
    size_t bits = strtoul(token + 2, NULL, 10);
    return bits <= 128 && (bits & (bits - 1)) == 0 ? bits / 8 : 0;
}

static bool parse_parameter(struct scanner *scanner, struct signature *signature) {
    size_t size = 0, alignment = 1;
    bool is_pointer = false; // an alignment after .ptr is that of what it points to
    if (!accept(scanner, ".param"))
        return false;
    while (*scanner->start == '.') {
        if (accept(scanner, ".align")) {
            size_t stated = take_number(scanner);
            alignment = is_pointer ? alignment : stated;
        } else if (accept(scanner, ".ptr")) {
            is_pointer = true;
        } else {
            size = size ? size : type_size(scanner);
            advance(scanner);
        }
    }
    if (!size || !alignment || !is_word_character(*scanner->start))
        return false;
    advance(scanner);
    alignment = alignment > size ? alignment : size;
    if (accept(scanner, "[") && !((size *= take_number(scanner)) && accept(scanner, "]")))
        return false;

    struct parameter *grown =
        reallocarray(signature->parameters, signature->count + 1, sizeof *grown);
    if (!grown)
        return false;
    signature->parameters = grown;
    size_t offset = round_up(signature->size, alignment);
    grown[signature->count++] = (struct parameter){offset, size};
    signature->size = offset + size;
    return signature->size <= MAX_ARGUMENT_BYTES;
}

static bool parse_entry(struct scanner *scanner, struct signature *signature) {
    if (!is_word_character(*scanner->start))
        return false;
    signature->name = memcpy(must_allocate(scanner->length + 1), scanner->start, scanner->length);
    advance(scanner);
    if (!accept(scanner, "(") || accept(scanner, ")"))
        return true;
    do {
        if (!parse_parameter(scanner, signature))
            return false;
    } while (accept(scanner, ","));
    return accept(scanner, ")");
}

CUresult ptx_parse(const char *text, struct signature **signatures) {
    struct scanner scanner = {text, 0};
    advance(&scanner);
    if (!accept(&scanner, ".version"))
        return CUDA_ERROR_INVALID_IMAGE;
    *signatures = NULL;
    bool valid = true;
    while (valid && scanner.length) {
        if (accept(&scanner, ".entry")) {
            struct signature *signature = must_allocate(sizeof *signature);
            LL_PREPEND(*signatures, signature);
            valid = parse_entry(&scanner, signature);
        } else {
            advance(&scanner);
        }
    }
    while (!valid && *signatures) {
        struct signature *signature = *signatures;
        *signatures = signature->next;
        free(signature->name);
        free(signature->parameters);
        free(signature);
    }
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}
