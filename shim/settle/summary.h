/* The lines that say how much is shared, and why the rest is not. */
#pragma once

#include "shim/base/common.h"

/* Traces each GPU whose figure the settle changed, and with `always` all that it worked on. */
void summary_of_settle(int64_t start, bool always);

/* When no load or trial is under way: a line for each GPU whose lasting figure has changed. */
void summary_at_rest(void);

/* Says once that a process with GPU memory shares none of it, and what would help. */
void summary_of_nothing_shared(void);

/* Says once that a member of a failover group has loaded, and is neither active nor parked. */
void summary_of_unparked(void);
