/* What this process says of itself in its row of the ledger. */
#pragma once

#include <stdint.h>

/* Writes the row. If the memory lock takes longer than that, the old figures stand. Only the
 * heartbeat may give less than FOREVER. */
void describe_process(int64_t patience);
