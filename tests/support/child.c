#include "tests/support/child.h"

#include "tests/support/require.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    EXIT_SKIPPED = 77
};

static _Noreturn void child_exit(int status) {
    fflush(NULL);
    _exit(status);
}

static void child_prepare(pid_t parent, unsigned seconds) {
    REQUIRE(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    REQUIRE(getppid() == parent); // or it died before the line above
    // cmocka's handlers would jump back into this copy of the parent's test loop.
    static const int inherited[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS, SIGALRM};
    for (size_t i = 0; i < sizeof inherited / sizeof *inherited; i++)
        signal(inherited[i], SIG_DFL);
    REQUIRE(setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0);
    alarm(seconds);
}

struct child child_start(child_main *run, const void *argument, unsigned seconds) {
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    fflush(NULL);
    pid_t parent = getpid();
    pid_t pid = fork();
    REQUIRE(pid >= 0);
    if (pid == 0) {
        close(ends[0]);
        child_prepare(parent, seconds);
        run(ends[1], argument);
        child_exit(0);
    }
    close(ends[1]);
    return (struct child){.pid = pid, .channel = ends[0]};
}

enum child_outcome child_wait(struct child child) {
    int status;
    REQUIRE(TEMP_FAILURE_RETRY(waitpid(child.pid, &status, 0)) == child.pid);
    close(child.channel);
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        return CHILD_TIMED_OUT;
    if (WIFSIGNALED(status)) // a failed assertion aborts
        return WTERMSIG(status) == SIGABRT ? CHILD_FAILED : CHILD_CRASHED;
    if (WEXITSTATUS(status) == EXIT_SKIPPED)
        return CHILD_SKIPPED;
    return WEXITSTATUS(status) == 0 ? CHILD_PASSED : CHILD_FAILED;
}

void child_kill(struct child child) {
    REQUIRE(kill(child.pid, SIGKILL) == 0);
    child_wait(child);
}

const char *child_outcome_text(enum child_outcome outcome) {
    static const char *const texts[] = {
        [CHILD_PASSED] = "passed",
        [CHILD_SKIPPED] = "was skipped",
        [CHILD_FAILED] = "failed",
        [CHILD_CRASHED] = "crashed",
        [CHILD_TIMED_OUT] = "ran out of time",
    };
    return texts[outcome];
}

void child_skip(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("  not run: ", stdout);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
    child_exit(EXIT_SKIPPED);
}

void channel_send(int channel, const void *data, size_t size) {
    if (TEMP_FAILURE_RETRY(send(channel, data, size, MSG_NOSIGNAL)) != (ssize_t)size)
        fatal("the other process ended before it could be told to go on");
}

void channel_receive(int channel, void *data, size_t size) {
    if (TEMP_FAILURE_RETRY(recv(channel, data, size, 0)) != (ssize_t)size)
        fatal("the other process ended before it answered");
}

void channel_notify(int channel) {
    channel_send(channel, "", 1);
}

void channel_await(int channel) {
    char byte;
    channel_receive(channel, &byte, 1);
}

struct envelope {
    struct msghdr message;
    struct iovec payload;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void envelope_init(struct envelope *envelope) {
    *envelope = (struct envelope){
        .message = {.msg_iov = &envelope->payload,
                    .msg_iovlen = 1,
                    .msg_control = envelope->control,
                    .msg_controllen = sizeof envelope->control},
        .payload = {.iov_base = &envelope->byte, .iov_len = 1},
    };
}

void channel_send_descriptor(int channel, int descriptor) {
    struct envelope envelope;
    envelope_init(&envelope);
    struct cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof descriptor);
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    if (TEMP_FAILURE_RETRY(sendmsg(channel, &envelope.message, MSG_NOSIGNAL)) != 1)
        fatal("could not send a descriptor to the other process");
}

int channel_receive_descriptor(int channel) {
    struct envelope envelope;
    envelope_init(&envelope);
    if (TEMP_FAILURE_RETRY(recvmsg(channel, &envelope.message, MSG_CMSG_CLOEXEC)) != 1)
        fatal("the other process ended before it sent a descriptor");
    struct cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);
    REQUIRE(header && header->cmsg_type == SCM_RIGHTS);
    int descriptor;
    memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    return descriptor;
}
