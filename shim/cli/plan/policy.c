#include "shim/cli/plan/policy.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shim/base/clock.h"
#include "shim/base/descriptor.h"
#include "shim/base/log.h"

#define POLICY_SECONDS 10
#define EXIT_CHECK_INTERVAL 10

/* A file and not a pipe, so that a policy that never reads cannot block us. */
static int open_input(const json_t *plan) {
    int input = descriptor_raise(memfd_create("plan", MFD_CLOEXEC));
    char *text = json_dumps(plan, JSON_ENSURE_ASCII);
    bool written = input >= 0 && text && descriptor_write(input, text, strlen(text)) &&
                   descriptor_write(input, "\n", 1) && lseek(input, 0, SEEK_SET) == 0;
    free(text);
    if (!written && input >= 0)
        close(input);
    return written ? input : -1;
}

/* It gets a process group, so that a time-out also ends what it has started. Returns an errno. */
static int spawn(const char *program, int input, int output, pid_t *child) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int error = posix_spawnp(child, program, &actions, &attributes,
                             (char *[]){(char *)program, NULL}, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Stops watching the pipe at its end. */
static void take_output(struct pollfd *output, int wait, struct verdict *verdict) {
    if (poll(output, 1, wait) <= 0)
        return;
    char piece[sizeof verdict->output];
    ssize_t size = read(output->fd, piece, sizeof piece);
    if (size > 0)
        text_append(verdict->output, sizeof verdict->output, "%.*s", (int)size, piece);
    else
        output->fd = -1;
}

/* The end of its output proves nothing: it may close that early, or hand it to a daemon. */
static void await(pid_t child, int pipe, struct verdict *verdict) {
    struct pollfd output = {pipe, POLLIN, 0};
    int64_t deadline = clock_now() + POLICY_SECONDS * SECOND;
    int status = 0;
    while (waitpid(child, &status, WNOHANG) != child) {
        if (clock_now() >= deadline) {
            kill(-child, SIGKILL);
            snprintf(verdict->ending, sizeof verdict->ending, "no answer within %d s",
                     POLICY_SECONDS);
            return;
        }
        take_output(&output, EXIT_CHECK_INTERVAL, verdict);
    }
    take_output(&output, 0, verdict);
    verdict->accepted = WIFEXITED(status) && WEXITSTATUS(status) == 0;
    snprintf(verdict->ending, sizeof verdict->ending, "%s %d",
             WIFEXITED(status) ? "exit status" : "signal",
             WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

bool policy_ask(const char *program, const json_t *plan, struct verdict *verdict,
                struct failure *failure) {
    *verdict = (struct verdict){0};
    /* If our parent ignored this signal, the policy's exit status would be thrown away. */
    signal(SIGCHLD, SIG_DFL);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(failure, "%s: %m", program);
    int output = descriptor_raise(ends[1]), input = open_input(plan);
    pid_t child = 0;
    int error = input < 0 ? EMFILE : spawn(program, input, output, &child);
    close(output);
    if (input >= 0)
        close(input);
    if (!error)
        await(child, ends[0], verdict);
    close(ends[0]);
    return !error || fail(failure, "%s: %s", program, strerror(error));
}
