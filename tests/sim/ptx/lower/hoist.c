// Much of a short kernel computes values that are the same in every block: from arguments, sizes
// and the thread's index. Those operations move before the kernel, and run once for the whole
// launch.
#include "tests/sim/ptx/lower/builder.h"

struct value {
    unsigned writes;
    bool is_fixed;  // for the launch
    reg stands_for; // the fixed register that it is a copy of, or none
};

static struct value *find_values(struct builder *builder) {
    const struct ptx_kernel *kernel = builder->kernel;
    struct value *values = scratch(builder, builder->register_count * sizeof *values);
    for (const struct op *op = kernel->ops; op < kernel->ops + kernel->op_count; op++) {
        for (unsigned i = 0; i < op->outputs; i++)
            values[op->registers[i]].writes++;
    }
    for (size_t i = 0; i < kernel->preset_count; i++)
        values[kernel->presets[i].target].is_fixed = kernel->presets[i].kind != PRESET_BLOCK_INDEX;
    return values;
}

// A register that has one write holds that value or an undefined one, wherever the write stands.
static bool gives_fixed_value(const struct op *op, const struct value *values) {
    bool is_fixed = op->is_pure && values[op->registers[0]].writes == 1;
    for (unsigned i = 1; i < op->operands; i++)
        is_fixed &= values[op->registers[i]].is_fixed;
    return is_fixed;
}

static void rename_inputs(struct op *op, const struct value *values) {
    for (unsigned i = op->outputs; i < op->operands; i++) {
        if (values[op->registers[i]].stands_for)
            op->registers[i] = values[op->registers[i]].stands_for;
    }
}

void hoist_fixed_values(struct builder *builder) {
    struct ptx_kernel *kernel = builder->kernel;
    struct value *values = find_values(builder);
    struct op *body = scratch(builder, kernel->op_count * sizeof *body);
    size_t *moved_to = scratch(builder, kernel->op_count * sizeof *moved_to);
    handler move32 = named(builder, "move.32")->run, move64 = named(builder, "move.64")->run;
    handler rounding = named(builder, "rounding")->run;
    size_t hoisted = 0, kept = 0;
    bool rounds_otherwise = false;

    for (size_t at = 0; at < kernel->op_count; at++) {
        struct op op = kernel->ops[at];
        moved_to[at] = kept;
        rounds_otherwise ^= op.run == rounding;
        rename_inputs(&op, values);
        if (rounds_otherwise || !gives_fixed_value(&op, values)) {
            op.immediate += op.is_jump ? (int64_t)at : 0;
            body[kept++] = op;
        } else if (op.run == move32 || op.run == move64) {
            values[op.registers[0]].stands_for = op.registers[1];
        } else {
            values[op.registers[0]].is_fixed = true;
            kernel->ops[hoisted++] = op;
        }
    }

    // A use may come before its register's write in the text.
    for (size_t at = 0; at < kept; at++) {
        rename_inputs(&body[at], values);
        if (body[at].is_jump)
            body[at].immediate = (int64_t)moved_to[body[at].immediate] - (int64_t)at;
        kernel->ops[hoisted + at] = body[at];
    }
    kernel->prologue_count = hoisted;
    kernel->op_count = hoisted + kept;
}
