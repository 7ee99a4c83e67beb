// Stream capture, and the rules by which other calls break it.
#pragma once

#include "tests/sim/driver/work/queue.h"

struct capture {
    uint64_t id, thread;
    CUstreamCaptureMode mode;
    bool invalidated;
    struct graph *graph;
    bool owns_graph;
    struct stream *origin, *streams;
    struct capture *next;
};

// Each check that fails also invalidates the captures that it conflicts with.
CUresult capture_check_unsafe_call(void);
CUresult capture_check_context_wait(const struct context *context);
CUresult capture_check_work(const struct stream *stream);
CUresult capture_forbid(const struct stream *stream); // the call cannot be captured

// Takes over the work.
void capture_add(struct stream *stream, const struct work *work);

// A wait for an event that was recorded in that capture, after those nodes.
CUresult capture_join(struct stream *stream, uint64_t id, const struct nodes *frontier);

struct capture *capture_with_id(uint64_t id);
void capture_forget_stream(struct stream *stream);
void captures_abandon(const struct context *context);
