/* What this process says of itself in its row of the ledger. */
#pragma once

#include <stdint.h>

/* Writes the row. If the memory lock takes longer than that, the old figures stand. */
void describe_process(int64_t patience);
