// Forked children with a time limit, and a channel to each. A child dies with its parent.
// Start them from the main thread and before the first CUDA call: the driver does not survive fork.
// Every function ends the calling process on failure, which includes a channel's other end dying.
#pragma once

#include <stddef.h>
#include <sys/types.h>

enum child_outcome {
    CHILD_PASSED,
    CHILD_SKIPPED,
    CHILD_FAILED,
    CHILD_CRASHED,
    CHILD_TIMED_OUT,
};

struct child {
    pid_t pid;
    int channel;
};

// The child passes by returning.
typedef void child_main(int channel, const void *argument);

struct child child_start(child_main *run, const void *argument, unsigned seconds);
// Both reap the child and close its channel.
enum child_outcome child_wait(struct child child);
void child_kill(struct child child);
// Such as "ran out of time".
const char *child_outcome_text(enum child_outcome outcome);

// In a child: prints the reason on stdout and ends with CHILD_SKIPPED.
_Noreturn void child_skip(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Messages keep their boundaries, and the receiver must name the exact size.
void channel_send(int channel, const void *data, size_t size);
void channel_receive(int channel, void *data, size_t size);
void channel_notify(int channel);
void channel_await(int channel);
// The sender keeps its descriptor; the receiver owns the one returned.
void channel_send_descriptor(int channel, int descriptor);
int channel_receive_descriptor(int channel);
