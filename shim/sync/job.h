/* A job is a settle, a look for weights, a sleep or a wake. One runs at a time, mostly on the
 * worker (member/worker.h). It takes the memory lock, and lets others have that between its steps.
 * None of this needs the memory lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shim/base/common.h"

/* Holds the right to run one until the end of the block. A job that nobody asked for gives way. */
#define JOB_SCOPE SCOPED(job_scope_end) const bool job_scope = job_begin()
bool job_begin(void);
bool job_try_to_begin(void);
void job_end(void);
void job_scope_end(const bool *scope);

/* Whether a thread of the program, or an order, waits for the running job to end. */
bool job_is_in_the_way(void);
void job_note_order(bool is_waiting);

/* Has the worker look at what is due before its deadline. Cheap if that was asked already. */
void job_call_worker(void);
/* The worker's rest, which such a call ends. */
void job_await_call(int64_t deadline);

/* At exit: waits for the running job to stop, and lets no other do anything. */
void job_stop_all(void);
