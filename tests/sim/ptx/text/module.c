#include "tests/sim/ptx/text/module.h"

#include "tests/sim/ptx/memory.h"

enum {
    MAX_ARGUMENT_BYTES = 32764
};

struct ptx_module {
    struct declaration *declarations;
    struct ptx_entry *entries, **last_entry;
};

struct declaration *module_find(const struct ptx_module *module, struct token name) {
    struct declaration *found;
    HASH_FIND(hh, module->declarations, name.start, name.length, found);
    return found;
}

// A definition may follow a prototype of the same name.
static struct declaration *declare(struct ptx_module *module, struct token name) {
    struct declaration *declaration = module_find(module, name);
    if (!declaration) {
        declaration = must_have(calloc(1, sizeof *declaration));
        declaration->name = name;
        HASH_ADD_KEYPTR(hh, module->declarations, name.start, name.length, declaration);
    }
    return declaration;
}

static bool read_layout(struct token at, struct ptx_entry *entry) {
    if (!token_accept(&at, "(") || token_is(at, ")"))
        return true;
    do {
        struct variable variable;
        if (!variable_read_kind(&at, &variable) || !variable_read_name(&at, &variable) ||
            variable.space != SPACE_PARAMETER || !variable.size)
            return false;
        entry->parameters =
            must_have(reallocarray(entry->parameters, entry->count + 1, sizeof *entry->parameters));
        size_t offset = aligned_up(entry->size, variable.alignment);
        entry->parameters[entry->count++] = (struct ptx_parameter){offset, variable.size};
        entry->size = offset + variable.size;
    } while (token_accept(&at, ","));
    return token_is(at, ")") && entry->size <= MAX_ARGUMENT_BYTES;
}

static struct token skip_list(struct token *at) {
    struct token list = *at;
    if (!token_is(list, "("))
        return token_first("");
    while (at->length && !token_is(token_take(at), ")"))
        continue;
    return list;
}

static bool read_function(struct ptx_module *module, struct token *at, bool is_entry) {
    struct token results = skip_list(at), name = token_take(at), parameters = skip_list(at);
    if (!token_is_name(name))
        return false;
    while (at->length && !token_is(*at, "{") && !token_is(*at, ";")) {
        if (token_is(token_take(at), ".pragma") && *token_take(at).start == '"')
            token_accept(at, ";");
    }
    struct declaration *function = declare(module, name);
    function->kind = is_entry ? DECLARES_ENTRY : DECLARES_FUNCTION;
    if (token_is(*at, ";"))
        return true;
    if (function->body.length)
        return false;
    function->results = results;
    function->parameters = parameters;
    function->body = *at;
    if (is_entry) {
        function->entry.name = must_have(strndup(name.start, name.length));
        *module->last_entry = &function->entry;
        module->last_entry = &function->entry.next;
    }
    return token_skip_braces(at) && (!is_entry || read_layout(parameters, &function->entry));
}

// One that cannot be read, such as a texture reference, matters only to a kernel that names it.
static void read_variables(struct ptx_module *module, struct token *at, bool is_external) {
    struct variable variable;
    if (!variable_read_kind(at, &variable))
        return;
    while (variable_read_name(at, &variable)) {
        struct declaration *declaration = declare(module, variable.name);
        declaration->kind = DECLARES_VARIABLE;
        declaration->variable = variable;
        declaration->is_external = is_external;
        if (token_accept(at, "=")) {
            declaration->initialiser = *at;
            if (token_is(*at, "{"))
                token_skip_braces(at);
            while (at->length && !token_is(*at, ",") && !token_is(*at, ";"))
                token_take(at);
        }
        if (!token_accept(at, ","))
            return;
    }
}

enum ptx_reading ptx_module_read(const char *text, struct ptx_module **read) {
    struct token at = token_first(text);
    if (!token_accept(&at, ".version"))
        return PTX_IS_NOT_PTX;
    struct ptx_module *module = must_have(calloc(1, sizeof *module));
    module->last_entry = &module->entries;
    bool valid = true;
    while (valid && at.length) {
        bool is_external = token_accept(&at, ".extern");
        if (token_is(at, ".entry") || token_is(at, ".func"))
            valid = read_function(module, &at, token_is(token_take(&at), ".entry"));
        else if (space_named(at) != SPACE_GENERIC)
            read_variables(module, &at, is_external);
        else if (token_is(at, "{"))
            valid = token_skip_braces(&at);
        else
            token_take(&at);
    }
    if (!valid) {
        ptx_module_free(module);
        return PTX_IS_MALFORMED;
    }
    *read = module;
    return PTX_READ;
}

const struct ptx_entry *ptx_module_entries(const struct ptx_module *module) {
    return module->entries;
}

void ptx_module_free(struct ptx_module *module) {
    struct declaration *declaration = module->declarations;
    HASH_CLEAR(hh, module->declarations);
    while (declaration) {
        struct declaration *next = declaration->hh.next;
        free(declaration->entry.name);
        free(declaration->entry.parameters);
        free(declaration->storage);
        free(declaration);
        declaration = next;
    }
    free(module);
}

// A literal, or an address: "table", "generic(table)" or "generic(table)+8".
static bool read_value(const struct ptx_module *module, struct token *at, const struct type *type,
                       uint64_t *value) {
    struct literal literal = {0};
    if (token_take_literal(at, &literal)) {
        *value = literal_as(literal, type);
        return true;
    }
    bool generic = token_accept(at, "generic") && token_accept(at, "(");
    struct declaration *target = module_find(module, token_take(at));
    void *storage = target && type->size == 8 ? module_storage(module, target) : NULL;
    if (!storage || (generic && !token_accept(at, ")")) ||
        (token_accept(at, "+") && !token_take_literal(at, &literal)))
        return false;
    *value = (uintptr_t)storage + literal.bits;
    return true;
}

static bool initialise(const struct ptx_module *module, const struct declaration *declaration) {
    const struct type *type = declaration->variable.type;
    struct token at = declaration->initialiser;
    bool is_list = token_accept(&at, "{");
    size_t offset = 0;
    do {
        uint64_t value;
        if (type->size > sizeof value || offset + type->size > declaration->variable.size ||
            !read_value(module, &at, type, &value))
            return false;
        memcpy((char *)declaration->storage + offset, &value, type->size);
        offset += type->size;
    } while (is_list && token_accept(&at, ","));
    return !is_list || token_is(at, "}");
}

void *module_storage(const struct ptx_module *module, struct declaration *declaration) {
    const struct variable *variable = &declaration->variable;
    if (declaration->storage || declaration->is_external || !variable->size ||
        (variable->space != SPACE_GLOBAL && variable->space != SPACE_CONSTANT))
        return declaration->storage;
    size_t size = aligned_up(variable->size, variable->alignment);
    declaration->storage = memset(must_have(aligned_alloc(variable->alignment, size)), 0, size);
    if (declaration->initialiser.length && !initialise(module, declaration)) {
        free(declaration->storage);
        declaration->storage = NULL;
    }
    return declaration->storage;
}

void *ptx_module_variable(const struct ptx_module *module, const char *name, size_t *size) {
    struct declaration *declaration = module_find(module, (struct token){name, strlen(name)});
    if (!declaration)
        return NULL;
    *size = declaration->variable.size;
    return module_storage(module, declaration);
}
