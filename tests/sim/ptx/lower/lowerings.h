// The functions that turn an instruction into operations, by its name.
#pragma once

#include "tests/sim/ptx/lower/instruction.h"

#define LOWERING(name) void lower_##name(struct builder *builder, struct instruction *instruction)

// arithmetic.c. The first serves each instruction that is a single operation.
LOWERING(plain);
LOWERING(with_carry);
LOWERING(mov);
LOWERING(selp);
LOWERING(set);
LOWERING(setp);

// convert.c
LOWERING(cvt);

// memory.c
LOWERING(ld);
LOWERING(st);
LOWERING(atomic);
LOWERING(cp);
LOWERING(cvta);
LOWERING(isspacep);
LOWERING(fence);
LOWERING(ldmatrix);

// collective.c
LOWERING(barrier);
LOWERING(shfl);
LOWERING(vote);
LOWERING(reduction);
LOWERING(mma);
LOWERING(movmatrix);

// Takes .rn, .rz, .rm or .rp, and returns it as a mode of fenv.h.
int take_rounding(struct instruction *instruction);

// These stand around operations that round in that mode.
void begin_rounding(struct builder *builder, int mode);
void end_rounding(struct builder *builder, int mode);

// Waits for the whole warp.
void converge_all(struct builder *builder);

// A scalar of a call's parameter, which lies in local memory.
reg load_local(struct builder *builder, struct meaning variable);
void store_local(struct builder *builder, struct meaning variable, reg value);
