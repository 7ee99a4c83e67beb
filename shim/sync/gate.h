/* Keeps the program's threads from submitting work while memory is being remapped.
 *
 * A call that may touch our memory is made inside the gate, and decides that it is safe only after
 * entering. Only the holder of the memory lock closes it. So a thread inside must never ask for
 * that lock, and one that holds the lock enters without waiting. */
#pragma once

#include "shim/base/common.h"

/* A cache line of its own, so that threads which launch side by side do not slow each other. */
struct gate_lane {
    _Alignas(128) _Atomic uint32_t inside;
    bool has_one_thread;
    _Atomic bool came_slowly; /* the call inside may be a first launch, which compiles the kernel */
};

/* While any is set, a thread that enters takes the long way. */
enum {
    GATE_CLOSED = 1,
    GATE_WATCHED = 2, /* the next submission is to be noted */
    GATE_ASLEEP = 4,  /* memory is swapped out, and comes back first */
};

extern _Atomic uint8_t gate_flags;
/* Called outside the gate for those two. It clears them, but the last only if it `may_wait`. */
extern void (*_Atomic gate_watcher)(bool may_wait);
extern _Atomic uint64_t gate_holdups; /* how often a thread has had to wait */
extern THREAD_LOCAL struct gate_lane *gate_own_lane;

struct gate_lane *gate_choose_lane(void);
void gate_wait(struct gate_lane *lane);

static inline struct gate_lane *gate_enter(void) {
    struct gate_lane *lane = LIKELY(gate_own_lane) ? gate_own_lane : gate_choose_lane();
    /* The closer stores and then loads in the opposite order, so one of us sees the other. */
    atomic_fetch_add(&lane->inside, 1);
    if (UNLIKELY(atomic_load(&gate_flags)))
        gate_wait(lane);
    return lane;
}

static inline void gate_leave(struct gate_lane *lane) {
    atomic_store_explicit(&lane->came_slowly, false, memory_order_relaxed);
    /* A plain store takes a fraction of the time of an atomic subtraction. */
    if (LIKELY(lane->has_one_thread))
        atomic_store_explicit(&lane->inside,
                              atomic_load_explicit(&lane->inside, memory_order_relaxed) - 1,
                              memory_order_release);
    else
        atomic_fetch_sub_explicit(&lane->inside, 1, memory_order_release);
}

/* For a call that stays outside, and is work for the GPU or leads to some. */
void gate_knock(void);

/* Whether a call that came through the slow path is inside. Needs no lock. */
bool gate_holds_slow_call(void);

/* Whether the closing holds a thread up now. */
bool gate_has_waiters(void);

/* Returns once nobody is inside. At the deadline it opens again and fails. */
bool gate_close(int64_t deadline);
void gate_open(void);
