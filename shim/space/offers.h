/* Weights that nobody else has asked for stay writable, and yet have to outlive this process. So it
 * offers them: the keeper gets each extent's descriptor, and the digests of its uploads as hints.
 * An offered page counts as in the pool. Nobody relies on its bytes: whoever wants them has this
 * process seal them, or copies them once it has let go, and the digest that counts is taken then.
 */
#pragma once

#include "shim/space/extent.h"

/* Decides which pages belong to a model, and tells the keeper what has changed. */
void offers_update(void);
/* Whether that should be done as uploads come, and not only by a settle. */
bool offers_are_urgent(void);
/* Asks the keeper which allocations others want. */
void offers_learn_wanted(void);
/* What is still on offer there cannot be sealed now, so nobody should wait for it. */
void offers_refuse(struct allocation *allocation);
bool offers_exist_in(const struct allocation *allocation);

/* The program frees these pages. */
void offers_note_free(struct pages pages, uint64_t uploaded_bytes);
/* Their memory is about to go. If a model ends there, their offers stay in the pool. */
void offers_leave(struct pages pages);
/* Before a large allocation. What was freed before any load ended was a loop's, not a model. */
void offers_take_back_left(void);

/* Whether such an allocation has held a request before. */
bool offers_size_is_of_loop(size_t size);
