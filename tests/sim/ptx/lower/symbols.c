#include "tests/sim/ptx/lower/symbols.h"

#include "tests/sim/ptx/memory.h"

enum {
    MAX_STATIC_SHARED = 48 << 10,
    MAX_LOCAL = 512 << 10,
};

// The key is its scope's address, and then its name.
struct symbol {
    struct meaning meaning;
    size_t registers; // if the name stands for that many, with numbers after it
    UT_hash_handle hh;
};

struct jump {
    size_t from;
    struct token label;
    const struct scope *scope;
    struct jump *next;
};

// The module's shared variables get their place in this scope when a kernel first names them.
static const struct scope module_scope;

void scope_open(struct builder *builder, struct scope *outer) {
    builder->scope = scratch(builder, sizeof *builder->scope);
    builder->scope->outer = outer;
}

void symbols_finish(struct builder *builder) {
    HASH_CLEAR(hh, builder->symbols);
}

static char *key_new(struct builder *builder, const struct scope *scope, struct token name) {
    char *key = scratch(builder, sizeof(void *) + name.length);
    memcpy(mempcpy(key, &scope, sizeof(void *)), name.start, name.length);
    return key;
}

static struct symbol *find_in(struct builder *builder, const struct scope *scope,
                              struct token name) {
    char *key = key_new(builder, scope, name);
    struct symbol *symbol;
    HASH_FIND(hh, builder->symbols, key, sizeof(void *) + name.length, symbol);
    obstack_free(&builder->scratch, key);
    return symbol;
}

static struct symbol *define_in(struct builder *builder, const struct scope *scope,
                                struct token name, struct meaning meaning) {
    struct symbol *symbol = scratch(builder, sizeof *symbol);
    const char *key = key_new(builder, scope, name);
    symbol->meaning = meaning;
    HASH_ADD_KEYPTR(hh, builder->symbols, key, sizeof(void *) + name.length, symbol);
    return symbol;
}

void symbol_define(struct builder *builder, struct token name, struct meaning meaning) {
    define_in(builder, builder->scope, name, meaning);
}

static size_t take_room(struct builder *builder, size_t *used, const struct variable *variable,
                        size_t most) {
    size_t offset = aligned_up(*used, variable->alignment);
    *used = offset + variable->size;
    if (*used > most)
        refuse(builder, "needs more than %zu bytes for %.*s", most, TOKEN_TEXT(variable->name));
    return offset;
}

static struct meaning make_room(struct builder *builder, const struct variable *variable) {
    struct ptx_kernel *kernel = builder->kernel;
    size_t size = variable->size;
    switch (variable->space) {
    case SPACE_REGISTER:
        if (size != variable->type->size || size > sizeof(uint64_t))
            break;
        return (struct meaning){
            variable->type == &type_pred ? MEANS_PREDICATE : MEANS_REGISTER,
            registers_new(builder, size == 8, variable->registers ? variable->registers : 1), size};
    case SPACE_SHARED:
        if (!size)
            return (struct meaning){.kind = MEANS_DYNAMIC_SHARED};
        return (struct meaning){
            MEANS_SHARED,
            take_room(builder, &kernel->static_shared_bytes, variable, MAX_STATIC_SHARED), size};
    case SPACE_LOCAL:
    case SPACE_PARAMETER:
        return (struct meaning){
            MEANS_LOCAL, take_room(builder, &kernel->local_bytes, variable, MAX_LOCAL), size};
    default:
        break;
    }
    refuse(builder, "declares %.*s in a way that is not implemented", TOKEN_TEXT(variable->name));
}

void symbol_declare(struct builder *builder, const struct variable *variable) {
    define_in(builder, builder->scope, variable->name, make_room(builder, variable))->registers =
        variable->registers;
}

static bool find_scoped(struct builder *builder, const struct scope *scope, struct token name,
                        struct meaning *meaning) {
    struct token stem = name;
    while (stem.length > 1 && stem.start[stem.length - 1] >= '0' &&
           stem.start[stem.length - 1] <= '9')
        stem.length--;
    size_t number =
        stem.length < name.length ? strtoul(stem.start + stem.length, NULL, 10) : SIZE_MAX;
    for (; scope; scope = scope->outer) {
        const struct symbol *symbol = find_in(builder, scope, stem);
        if (symbol && number < symbol->registers) {
            *meaning = symbol->meaning;
            meaning->value += number;
            return true;
        }
        symbol = find_in(builder, scope, name);
        if (symbol && !symbol->registers) {
            *meaning = symbol->meaning;
            return true;
        }
    }
    return false;
}

static reg special_register(struct builder *builder, struct token name) {
    static const struct {
        const char *name;
        enum preset_kind kind;
        unsigned value;
    } specials[] = {
        {"%tid.x", PRESET_THREAD_INDEX, 0},
        {"%tid.y", PRESET_THREAD_INDEX, 1},
        {"%tid.z", PRESET_THREAD_INDEX, 2},
        {"%ntid.x", PRESET_BLOCK_SIZE, 0},
        {"%ntid.y", PRESET_BLOCK_SIZE, 1},
        {"%ntid.z", PRESET_BLOCK_SIZE, 2},
        {"%ctaid.x", PRESET_BLOCK_INDEX, 0},
        {"%ctaid.y", PRESET_BLOCK_INDEX, 1},
        {"%ctaid.z", PRESET_BLOCK_INDEX, 2},
        {"%nctaid.x", PRESET_GRID_SIZE, 0},
        {"%nctaid.y", PRESET_GRID_SIZE, 1},
        {"%nctaid.z", PRESET_GRID_SIZE, 2},
        {"%laneid", PRESET_LANE, 0},
        {"%warpid", PRESET_WARP, 0},
        {"%lanemask_lt", PRESET_LANE_MASK, 1},
        {"%lanemask_eq", PRESET_LANE_MASK, 2},
        {"%lanemask_le", PRESET_LANE_MASK, 3},
        {"%lanemask_gt", PRESET_LANE_MASK, 4},
        {"%lanemask_ge", PRESET_LANE_MASK, 6},
        {"%dynamic_smem_size", PRESET_DYNAMIC_SHARED_SIZE, 0},
        {"WARP_SZ", PRESET_CONSTANT, LANES},
    };
    for (size_t i = 0; i < sizeof specials / sizeof *specials; i++) {
        if (token_is(name, specials[i].name))
            return preset(builder, specials[i].kind, specials[i].value, false);
    }
    return 0;
}

struct meaning symbol_find(struct builder *builder, struct token name) {
    struct meaning meaning;
    if (find_scoped(builder, builder->scope, name, &meaning) ||
        find_scoped(builder, &module_scope, name, &meaning))
        return meaning;
    reg special = special_register(builder, name);
    if (special)
        return (struct meaning){MEANS_REGISTER, special, sizeof(uint32_t)};
    struct declaration *declaration = module_find(builder->module, name);
    if (declaration && declaration->variable.space == SPACE_SHARED)
        return define_in(builder, &module_scope, name, make_room(builder, &declaration->variable))
            ->meaning;
    void *storage = declaration ? module_storage(builder->module, declaration) : NULL;
    if (!storage)
        refuse(builder, "names %.*s, which is unknown or not implemented", TOKEN_TEXT(name));
    return (struct meaning){MEANS_GLOBAL, (uintptr_t)storage, declaration->variable.size};
}

size_t label_here(struct builder *builder) {
    emit(builder, named(builder, "label"), 0, 0, NULL);
    return builder->kernel->op_count;
}

void jump_to_label(struct builder *builder, struct token name) {
    struct jump *jump = scratch(builder, sizeof *jump);
    *jump = (struct jump){builder->kernel->op_count - 1, name, builder->scope, builder->jumps};
    builder->jumps = jump;
}

void jumps_resolve(struct builder *builder) {
    for (const struct jump *jump = builder->jumps; jump; jump = jump->next) {
        struct meaning label;
        builder->subject = jump->label;
        if (!find_scoped(builder, jump->scope, jump->label, &label) || label.kind != MEANS_LABEL)
            refuse(builder, "is not a label");
        builder->kernel->ops[jump->from].immediate = (int64_t)label.value - (int64_t)jump->from;
    }
}
