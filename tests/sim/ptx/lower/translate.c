// A kernel's body, statement by statement. A function that it calls is translated in place.
#include "tests/sim/ptx/lower/lowerings.h"
#include "tests/sim/ptx/memory.h"

enum {
    LOCAL_ALIGNMENT = 64,
    DYNAMIC_SHARED_ALIGNMENT = 1024,
    MAX_SYSTEM_ARGUMENTS = 5,
};

struct call {
    const struct declaration *function;
    struct call *caller;
};

// No label in PTX has this name.
#define RETURN_LABEL token_first("(")

static void lower_block(struct builder *builder, struct token *at);

static void define_label(struct builder *builder, struct token name) {
    symbol_define(builder, name, (struct meaning){MEANS_LABEL, label_here(builder), 0});
}

// Adds a jump for the lanes whose guard is `wanted`, or for all if there is no guard.
static void emit_jump(struct builder *builder, const struct operand *guard, bool wanted) {
    const char *name = !guard ? "jump" : wanted != guard->negated ? "jump.if" : "jump.unless";
    reg predicate = guard ? source(builder, &(struct operand){.name = guard->name}, &type_pred) : 0;
    EMIT(builder, named(builder, "%s", name), 0, predicate)->is_jump = true;
}

static LOWERING(bra) {
    take(instruction, "uni");
    expect_operands(builder, instruction, 1);
    if (instruction->operands[0].kind != OPERAND_NAME)
        refuse(builder, "needs a label");
    emit_jump(builder, instruction->guard, true);
    jump_to_label(builder, instruction->operands[0].name);
}

static LOWERING(exit) {
    emit(builder, named(builder, "exit"), 0, 0, NULL);
}

static LOWERING(ret) {
    take(instruction, "uni");
    if (builder->call->caller) {
        emit_jump(builder, NULL, true);
        jump_to_label(builder, RETURN_LABEL);
    } else {
        lower_exit(builder, instruction);
    }
}

static LOWERING(trap) {
    emit(builder, named(builder, "trap"), 0, 0, NULL);
}

// A sleep may be of any length from zero, and a prefetch changes no result.
static LOWERING(hint) {
    take_all_of(instruction, "u32 global local L1 L2 L2::evict_last L2::evict_normal");
}

static struct meaning call_parameter(struct builder *builder, const struct operand *operand) {
    struct meaning meaning = {MEANS_REGISTER, 0, 0};
    if (operand->kind == OPERAND_NAME)
        meaning = symbol_find(builder, operand->name);
    if (meaning.kind != MEANS_LOCAL)
        refuse(builder, "is implemented only for arguments in .param variables");
    return meaning;
}

// Defines the names of the callee's list as the caller's variables.
static void bind(struct builder *builder, struct token formal, const struct operand *actual,
                 struct scope *callers) {
    struct scope *callees = builder->scope;
    const struct operand *item = actual ? actual->items : NULL;
    bool more = token_accept(&formal, "(") && !token_is(formal, ")");
    for (; more && item; more = token_accept(&formal, ","), item = item->next) {
        struct variable variable;
        if (!variable_read_kind(&formal, &variable) || !variable_read_name(&formal, &variable))
            refuse(builder, "calls a function whose parameters cannot be read");
        builder->scope = callers;
        struct meaning meaning = call_parameter(builder, item);
        builder->scope = callees;
        symbol_define(builder, variable.name, meaning);
    }
    if (more || item)
        refuse(builder, "has other arguments than its function");
}

static void call_system(struct builder *builder, struct token name, const struct operand *results,
                        const struct operand *arguments) {
    builder->subject = name;
    const struct operation *operation = named(builder, "system.%.*s", TOKEN_TEXT(name));
    reg registers[1 + MAX_SYSTEM_ARGUMENTS] = {temporary(builder, false)};
    unsigned count = 1;
    for (const struct operand *item = arguments ? arguments->items : NULL;
         item && count <= MAX_SYSTEM_ARGUMENTS; item = item->next)
        registers[count++] = load_local(builder, call_parameter(builder, item));
    emit(builder, operation, 1, count, registers);
    if (results)
        store_local(builder, call_parameter(builder, items_of(builder, results, 1)), registers[0]);
}

static LOWERING(call) {
    take(instruction, "uni");
    const struct operand *results =
        instruction->operands[0].kind == OPERAND_LIST ? instruction->operands : NULL;
    const struct operand *target = instruction->operands + (results != NULL);
    const struct operand *arguments = target[1].kind == OPERAND_LIST ? target + 1 : NULL;
    struct call call = {module_find(builder->module, target->name), builder->call};
    if (!call.function || call.function->kind != DECLARES_FUNCTION)
        refuse(builder, "through a pointer is not implemented");
    if (!call.function->body.length) {
        call_system(builder, target->name, results, arguments);
        return;
    }
    for (const struct call *outer = call.caller; outer; outer = outer->caller) {
        if (outer->function == call.function)
            refuse(builder, "is not implemented for recursion");
    }
    struct scope *callers = builder->scope;
    struct token body = call.function->body;
    scope_open(builder, NULL);
    bind(builder, call.function->results, results, callers);
    bind(builder, call.function->parameters, arguments, callers);
    builder->call = &call;
    lower_block(builder, &body);
    builder->call = call.caller;
    define_label(builder, RETURN_LABEL);
    builder->scope = callers;
}

typedef void lowering(struct builder *builder, struct instruction *instruction);

static lowering *lowering_of(struct token name) {
    static const struct {
        const char *name;
        lowering *lower;
    } lowerings[] = {
        {"add", lower_with_carry},  {"addc", lower_with_carry},
        {"atom", lower_atomic},     {"bar", lower_barrier},
        {"barrier", lower_barrier}, {"bra", lower_bra},
        {"brkpt", lower_trap},      {"call", lower_call},
        {"cp", lower_cp},           {"cvt", lower_cvt},
        {"cvta", lower_cvta},       {"exit", lower_exit},
        {"fence", lower_fence},     {"isspacep", lower_isspacep},
        {"ld", lower_ld},           {"ldmatrix", lower_ldmatrix},
        {"ldu", lower_ld},          {"mad", lower_with_carry},
        {"madc", lower_with_carry}, {"match", lower_reduction},
        {"membar", lower_fence},    {"mma", lower_mma},
        {"mov", lower_mov},         {"movmatrix", lower_movmatrix},
        {"nanosleep", lower_hint},  {"prefetch", lower_hint},
        {"red", lower_atomic},      {"redux", lower_reduction},
        {"ret", lower_ret},         {"selp", lower_selp},
        {"set", lower_set},         {"setp", lower_setp},
        {"shfl", lower_shfl},       {"st", lower_st},
        {"sub", lower_with_carry},  {"subc", lower_with_carry},
        {"trap", lower_trap},       {"vote", lower_vote},
    };
    for (size_t i = 0; i < sizeof lowerings / sizeof *lowerings; i++) {
        if (token_is(name, lowerings[i].name))
            return lowerings[i].lower;
    }
    return lower_plain;
}

static void lower_instruction(struct builder *builder, struct token *at) {
    struct instruction instruction;
    instruction_read(builder, at, &instruction);
    lowering *lower = lowering_of(instruction.name);
    bool jumps_over = instruction.guard && lower != lower_bra;
    if (jumps_over)
        emit_jump(builder, instruction.guard, false);
    size_t jump = builder->kernel->op_count - 1;
    struct token subject = builder->subject;
    lower(builder, &instruction);
    builder->subject = subject;
    if (*take_rest(builder, &instruction, ""))
        refuse(builder, "is not implemented");
    if (jumps_over) {
        size_t after = label_here(builder);
        builder->kernel->ops[jump].immediate = (int64_t)(after - jump);
    }
}

static void lower_directive(struct builder *builder, struct token *at) {
    struct variable variable;
    builder->subject = *at;
    if (token_is(*at, ".loc")) {
        *at = token_first(strchrnul(at->start, '\n'));
        return;
    }
    if (token_is(*at, ".pragma")) {
        while (at->length && !token_is(token_take(at), ";"))
            continue;
        return;
    }
    bool readable = variable_read_kind(at, &variable);
    do {
        if (!readable || !variable_read_name(at, &variable))
            refuse(builder, "is not implemented");
        symbol_declare(builder, &variable);
    } while (token_accept(at, ","));
    if (!token_accept(at, ";"))
        refuse(builder, "cannot be read at '%.*s'", TOKEN_TEXT(*at));
}

static void lower_block(struct builder *builder, struct token *at) {
    token_take(at);
    scope_open(builder, builder->scope);
    while (!token_accept(at, "}")) {
        struct token after = *at, first = token_take(&after);
        if (token_is(first, "{")) {
            lower_block(builder, at);
        } else if (*first.start == '.') {
            lower_directive(builder, at);
        } else if (token_accept(&after, ":")) {
            define_label(builder, first);
            *at = after;
        } else if (!token_accept(at, ";")) {
            lower_instruction(builder, at);
        }
    }
    builder->scope = builder->scope->outer;
}

// The module's reader has found the list well formed.
static void define_arguments(struct builder *builder, const struct declaration *function) {
    struct token at = function->parameters;
    for (size_t i = 0; i < function->entry.count; i++) {
        struct variable variable;
        token_take(&at);
        variable_read_kind(&at, &variable);
        variable_read_name(&at, &variable);
        struct ptx_parameter parameter = function->entry.parameters[i];
        symbol_define(builder, variable.name,
                      (struct meaning){MEANS_ARGUMENT, parameter.offset, parameter.size});
    }
}

static void lower_kernel(struct builder *builder, struct token name) {
    struct ptx_kernel *kernel = builder->kernel;
    struct call call = {module_find(builder->module, name), NULL};
    builder->subject = name;
    if (!call.function || !call.function->entry.name)
        refuse(builder, "is not a kernel of the module");
    struct token body = call.function->body;
    builder->call = &call;
    scope_open(builder, NULL);
    define_arguments(builder, call.function);
    lower_block(builder, &body);
    lower_exit(builder, NULL);
    builder->call = NULL;
    jumps_resolve(builder);
    hoist_fixed_values(builder);
    place_registers(builder);
    kernel->local_bytes = aligned_up(kernel->local_bytes, LOCAL_ALIGNMENT);
    kernel->static_shared_bytes = aligned_up(kernel->static_shared_bytes, DYNAMIC_SHARED_ALIGNMENT);
}

static bool lowers(struct builder *builder, const char *name) {
    if (setjmp(builder->refusal))
        return false;
    lower_kernel(builder, (struct token){name, strlen(name)});
    return true;
}

struct ptx_kernel *ptx_translate(struct ptx_module *module, const char *name,
                                 char message[PTX_MESSAGE_SIZE]) {
    struct builder builder;
    builder_start(&builder, module, message);
    bool lowered = lowers(&builder, name);
    symbols_finish(&builder);
    builder_finish(&builder);
    if (lowered)
        return builder.kernel;
    ptx_kernel_free(builder.kernel);
    return NULL;
}

void ptx_kernel_free(struct ptx_kernel *kernel) {
    free(kernel->ops);
    free(kernel->presets);
    free(kernel);
}
