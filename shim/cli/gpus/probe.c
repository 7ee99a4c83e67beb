#include "shim/cli/gpus/probe.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/base/descriptor.h"

struct report {
    enum listing listing; /* LISTING_PENDING in a report of a GPU */
    struct failure problem;
    size_t slot;
    struct gpu gpu;
};

_Static_assert(sizeof(struct report) <= PIPE_BUF, "the reports of two threads must not mix");

/* A child that is stuck must not hold the pipe of whoever reads the command's output, nor the
 * sockets of a server. */
static void silence(int kept) {
    for (int number = STDERR_FILENO + 1; number < kept; number++)
        close(number);
    (void)syscall(SYS_close_range, kept + 1, ~0U, 0); /* an old kernel leaves them open */
    int nothing = open("/dev/null", O_RDWR);
    if (nothing < 0)
        return;
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
        dup2(nothing, standard);
    if (nothing > STDERR_FILENO)
        close(nothing);
}

static void fail_to_start(struct probe *probe) {
    probe->findings.listing = LISTING_FAILED;
    fail(&probe->findings.problem, "cannot start a process to ask %s: %m", probe->subject);
}

void probe_start(struct probe *probe, const char *subject, void (*query)(int pipe)) {
    probe->subject = subject;
    probe->pipe = -1;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        fail_to_start(probe);
        return;
    }
    probe->child = fork();
    if (probe->child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ends[0]);
        int to_parent = descriptor_raise(ends[1]);
        silence(to_parent);
        query(to_parent);
        _exit(0);
    }
    if (probe->child < 0) {
        fail_to_start(probe);
        close(ends[0]);
    } else {
        probe->pipe = ends[0];
    }
    close(ends[1]);
}

void probe_receive(struct probe *probe) {
    struct findings *findings = &probe->findings;
    struct report report;
    if (read(probe->pipe, &report, sizeof report) != sizeof report) {
        if (findings->listing == LISTING_PENDING) {
            findings->listing = LISTING_FAILED;
            fail(&findings->problem, "the process that asked %s crashed", probe->subject);
        }
        probe_stop(probe);
    } else if (report.listing != LISTING_PENDING) {
        findings->listing = report.listing;
        findings->problem = report.problem;
    } else if (report.slot < MAX_GPUS) {
        findings->gpus[report.slot] = report.gpu;
        findings->count = MAX(findings->count, report.slot + 1);
    }
}

void probe_stop(struct probe *probe) {
    if (probe->pipe < 0)
        return;
    kill(probe->child, SIGKILL);
    close(probe->pipe);
    probe->pipe = -1;
}

void probe_report_gpu(int pipe, size_t slot, const struct gpu *gpu) {
    struct report report = {.slot = slot, .gpu = *gpu};
    descriptor_write(pipe, &report, sizeof report);
}

void probe_report_listed(int pipe) {
    struct report report = {.listing = LISTING_DONE};
    descriptor_write(pipe, &report, sizeof report);
}

void probe_report_failure(int pipe, const char *format, ...) {
    struct report report = {.listing = LISTING_FAILED};
    va_list values;
    va_start(values, format);
    vsnprintf(report.problem.text, sizeof report.problem.text, format, values);
    va_end(values);
    descriptor_write(pipe, &report, sizeof report);
}
