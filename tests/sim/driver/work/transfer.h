// What copies, fills and memory operations have in common: checking and touching boxes of bytes.
#pragma once

#include "tests/sim/driver/work/work.h"

// Finds out what kind of memory is at side->address, which the caller says is of that type.
CUresult side_locate(struct side *side, CUmemorytype type);

// What can be said when work is submitted. Rights are checked only when it runs.
CUresult side_check(const struct side *side, struct box box, enum access wanted);

// When work runs: whether it has those rights. If not, that is the sticky fault.
bool side_allows(const struct side *side, struct box box, enum access wanted);

size_t box_size(struct box box);
void box_copy(const struct side *to, const struct side *from, struct box box);

void transfer_run(const struct work *work);
