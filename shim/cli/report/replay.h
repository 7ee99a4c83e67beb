/* Replays a trace by the library's page rules, to tell what each process could share. */
#pragma once

#include "shim/cli/cli.h"
#include "shim/cli/report/buffer.h"
#include "shim/cli/report/reader.h"

#define MOST_BARS 8

/* One process on one GPU, at the moment when it had the most to share. A server frees everything
 * before it exits, so the end of the trace would show nothing. */
struct portrait {
    int64_t pid, gpu;
    char model[LABEL_CAPACITY], command[LABEL_CAPACITY];
    uint64_t card_bytes;
    uint64_t allocated_bytes, shareable_bytes;
    uint64_t unshared[REASON_COUNT];
    uint64_t little_bytes; /* in allocations that are too small to be looked at */
    uint64_t sent_bytes;   /* by all uploads so far */
    bool is_pytorch;
    bool passed; /* it went on to allocate with under half of this left to share */
    uint64_t large_allocations;
    struct bar {
        uint64_t bytes, shareable_bytes;
        char marks[BAR_WIDTH + 1];
    } bars[MOST_BARS]; /* the largest, largest first */
    /* What happened, if it was sharing. These cover the whole trace. */
    bool settled;
    uint64_t found_bytes;        /* of weights that kernels made */
    uint64_t shared_since_found; /* the most that a settle has reported since the last of those */
    uint64_t shared_bytes, detaches, waited;
    char last_kernel[LABEL_CAPACITY]; /* that caused a detach */
};

/* All zero is a fresh one. */
struct replay {
    struct table processes;
    uint64_t footprint; /* roughly, the host memory that it holds */
    struct portrait *portraits;
    size_t portrait_count;
};

/* Fails on an event that no trace could hold, or that would take too much memory. */
bool replay_event(struct replay *replay, const struct event *event, struct failure *failure);

/* Ends every process, which adds its portraits. Pids mean nothing from one file to the next. */
void replay_end_file(struct replay *replay);
