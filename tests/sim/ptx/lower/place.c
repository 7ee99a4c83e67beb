// PTX has thousands of registers, most of them used for a few instructions. Those share places, so
// that a warp fits the processor's cache.
#include "tests/sim/ptx/lower/builder.h"

struct life {
    size_t label, last; // the label before its first use, and its last use
    bool seen;
    bool is_lasting; // its value may have to outlive the code between two labels
    bool is_placed;
    uint32_t place;
    struct life *next_free;
};

static void find_lives(struct builder *builder, struct life *lives) {
    const struct ptx_kernel *kernel = builder->kernel;
    handler label_handler = named(builder, "label")->run;
    size_t label = 0;
    for (size_t at = 0; at < kernel->op_count; at++) {
        const struct op *op = &kernel->ops[at];
        label = op->run == label_handler || at == kernel->prologue_count ? at : label;
        for (unsigned i = op->operands; i-- > 0;) { // inputs first
            struct life *life = &lives[op->registers[i]];
            if (!life->seen)
                *life = (struct life){.label = label, .seen = true, .is_lasting = i >= op->outputs};
            life->is_lasting |= life->label != label;
            life->last = at;
        }
    }
}

// Wide and narrow registers keep apart. Lanes that stand elsewhere in the program then keep their
// part of each place.
static void give_place(struct builder *builder, struct life *life, bool wide, struct life **freed) {
    life->is_placed = true;
    if (!life->is_lasting && freed[wide]) {
        life->place = freed[wide]->place;
        freed[wide] = freed[wide]->next_free;
    } else {
        life->place = (uint32_t)builder->kernel->register_bytes;
        builder->kernel->register_bytes += LANES * (wide ? sizeof(uint64_t) : sizeof(uint32_t));
    }
}

void place_registers(struct builder *builder) {
    struct ptx_kernel *kernel = builder->kernel;
    struct life *lives = scratch(builder, builder->register_count * sizeof *lives);
    struct life *freed[2] = {NULL, NULL};
    lives[0] = (struct life){.seen = true, .is_lasting = true};
    give_place(builder, &lives[0], true, freed);
    find_lives(builder, lives);

    for (size_t at = 0; at < kernel->op_count; at++) {
        struct op *op = &kernel->ops[at];
        for (unsigned i = 0; i < op->operands; i++) {
            if (!lives[op->registers[i]].is_placed)
                give_place(builder, &lives[op->registers[i]], is_wide(builder, op->registers[i]),
                           freed);
        }
        for (unsigned i = 0; i < op->operands; i++) {
            struct life *life = &lives[op->registers[i]];
            bool wide = is_wide(builder, op->registers[i]);
            op->registers[i] = life->place;
            if (!life->is_lasting && life->is_placed && life->last == at) {
                life->is_placed = false;
                life->next_free = freed[wide];
                freed[wide] = life;
            }
        }
    }

    size_t kept = 0;
    for (size_t i = 0; i < kernel->preset_count; i++) {
        const struct life *life = &lives[kernel->presets[i].target];
        kernel->presets[kept] = kernel->presets[i];
        kernel->presets[kept].target = life->place;
        kept += life->seen;
    }
    kernel->preset_count = kept;
}
