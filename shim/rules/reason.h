/* Why memory is not shared. */
#pragma once

enum reason {
    REASON_NOT_UPLOADED,
    REASON_PARTLY_UPLOADED,
    REASON_PENDING,
    REASON_REWRITTEN,
    REASON_KERNEL_WROTE,
    REASON_KERNEL_MAY_WRITE,
    REASON_CONSTANT,
    REASON_SMALL,
    REASON_PINNED,
    REASON_NO_ROOM,
    REASON_NO_KEEPER,
    REASON_NO_MATCH,
    REASON_DRIVER_ERROR,
    REASON_OWN_MAPPINGS,
    REASON_MANAGED,
    REASON_STREAM_ORDERED,
    REASON_OTHER_ALLOCATOR,
    REASON_TROUBLE,
    REASON_UNUSED,
    REASON_REUSED,
    REASON_SMALL_ALLOCATION,
    REASON_COUNT
};

struct reason_text {
    const char *name;   /* in JSON, metrics and traces */
    const char *clause; /* completes "0.25 GiB ..." */
    const char *remedy; /* or NULL; rules/advice.h says when it applies */
};

extern const struct reason_text reason_texts[REASON_COUNT];
