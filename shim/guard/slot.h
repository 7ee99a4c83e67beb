/* What this process believes of each slot, and how that travels through the keeper. */
#pragma once

#include "shim/guard/kernel.h"

/* Keeps the stronger of this evidence and the slot's own. */
void slot_learn(struct kernel *kernel, uint16_t word, enum evidence evidence);

/* From now on, launches pass this slot without the lock. */
void slot_rely(struct kernel *kernel, uint16_t word, enum reliance reliance);

/* True once, when it first points into our memory. That use is unclear until it is judged. */
bool slot_begins_first_use(struct kernel *kernel, uint16_t word);

/* Puts the slot's evidence in the trace, unless it is there already. */
void slot_trace(struct kernel *kernel, uint16_t word);

/* Asks the keeper what other processes have found out about this kernel. */
void slots_consult_pool(struct kernel *kernel);

/* Tells the keeper what it has not heard from this process yet. Needs no lock. */
void slots_publish(void);

/* Called without the lock: stops trusting a trial's word where the pool has since seen a write. */
void slots_refresh(uint64_t writers_noted);
