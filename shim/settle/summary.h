/* The lines that say how much is shared, and why the rest is not. */
#ifndef WEIGHTPOOL_SETTLE_SUMMARY_H
#define WEIGHTPOOL_SETTLE_SUMMARY_H

#include "shim/base/common.h"

/* A line for each GPU whose figure the settle changed. With `always`, the trace gets the rest. */
void summary_of_settle(int64_t start, bool always);

/* The same at the end of a load, for what was shared on the way without a line. */
void summary_of_load(void);

/* Says once that a process with GPU memory shares none of it, and what would help. */
void summary_of_nothing_shared(void);

/* Says once that a member of a failover group has loaded, and is neither active nor parked. */
void summary_of_unparked(void);

#endif
