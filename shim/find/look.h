/* Digests a candidate, and claims the pages of those that have not changed. */
#pragma once

#include "shim/find/candidates.h"

/* Gives it the look that it wants, and adds to `work`. Lets go of the lock between digests. */
void look_at(struct candidate *candidate, struct looking_work *work);

/* Takes for weights the pages that confirmed candidates fill. Returns their bytes, and adds to
 * `work` what the settle will digest. */
uint64_t look_claim_confirmed(void);
