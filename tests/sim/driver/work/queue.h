// When work runs: as late as it may. That is when somebody waits for it or asks about it, or else
// after 20 to 40 ms. A stream with work has a worker thread, so one that blocks holds up no other.
#pragma once

#include "tests/sim/driver/graph/graph.h"

// Never freed, since events and queued work refer to it.
struct stream {
    struct object object;
    struct context *context;
    unsigned flags;
    int priority;
    uint64_t id;
    bool is_legacy;
    uint64_t thread; // for a per-thread default stream
    struct stream *next_of_context;

    struct work *head, *tail; // the head stays while it runs
    size_t length;
    uint64_t released; // the worker runs work up to this ticket
    bool running, has_worker;
    pthread_cond_t wake;
    struct stream *prev, *next; // among those with a worker

    struct capture *capture;
    struct nodes frontier; // what the next captured node depends on
    struct stream *next_in_capture;
};

// The last ticket given out.
uint64_t queue_now(void);

// Takes over the work's data, also when it fails. Waits if the queue is full.
CUresult queue_add(struct stream *stream, struct work *work);

// Whether the stream's work up to that ticket is done.
bool queue_reached(const struct stream *stream, uint64_t ticket);

// The same, and it sets that work going.
bool queue_poll(struct stream *stream, uint64_t ticket);

// These let go of the lock, and give up after a fault. The legacy stream's work includes that of
// the blocking streams.
void queue_await(struct stream *stream, uint64_t ticket);
void queue_drain(const struct context *context);

// Whether anything is queued that might make such a wait endless.
bool queue_may_block(void);

// Lets go of the lock for a moment, in a wait that has to poll.
void queue_pause(void);
