// The life of a process that never uses CUDA, without and with a preload, in turns.
#include "tests/bench/probe/probe.h"

#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#define ROUNDS 300

static double run_true(char *variable) {
    pid_t pid;
    int status;
    const double start = clock_seconds();
    REQUIRE(posix_spawn(&pid, "/bin/true", NULL, NULL, (char *[]){"true", NULL},
                        (char *[]){variable, NULL}) == 0);
    REQUIRE(waitpid(pid, &status, 0) == pid && status == 0);
    return clock_seconds() - start;
}

static void keep_least(double *least, double value) {
    *least = value < *least ? value : *least;
}

void job_start(char **arguments) {
    double bare = INFINITY, preloaded = INFINITY;
    char *variable;
    REQUIRE(asprintf(&variable, "LD_PRELOAD=%s", arguments[0]) > 0);
    for (int i = 0; i < ROUNDS; i++) {
        keep_least(&bare, run_true(NULL));
        keep_least(&preloaded, run_true(variable));
    }
    free(variable);
    report("bare", bare);
    report("preloaded", preloaded);
}
