/* Reads a trace line by line, and checks each event against docs/dev/formats.md. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "shim/base/log.h"

enum event_kind {
    EVENT_START,
    EVENT_GPU,
    EVENT_ALLOC,
    EVENT_FREE,
    EVENT_COPY,
    EVENT_MAP,
    EVENT_UNMAP,
    EVENT_FOUND,
    EVENT_DETACH,
    EVENT_SETTLE,
    EVENT_WAIT,
    EVENT_OTHER
};

/* Good until the next one is read. Fields that its kind does not have are 0 or "". */
struct event {
    enum event_kind kind;
    const char *name;
    json_t *fields;
    int64_t time, pid, thread, gpu, duration;
    uint64_t address, size;
    const char *variety; /* its "kind" */
    bool failed;
};

struct reader {
    FILE *file;
    uint64_t line;
    const char *rest, *end; /* what is left of that line */
    json_t *current;
};

enum reader_outcome {
    READER_EVENT,
    READER_END,
    READER_CUT, /* a line is not whole, and more may follow */
    READER_FAILED
};

enum reader_outcome reader_next(struct reader *reader, struct event *event,
                                struct failure *failure);

/* Leaves the file open. */
void reader_finish(struct reader *reader);

/* A field of the event: 0 or "" if it is missing, negative or of another type. */
uint64_t event_number(const struct event *event, const char *name);
const char *event_text(const struct event *event, const char *name);
