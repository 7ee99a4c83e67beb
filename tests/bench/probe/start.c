// The life of a process that never uses CUDA, without and with a preload, in turns.
#include "tests/bench/probe/probe.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#define ROUNDS 300

static double run_true(char *variable) {
    pid_t pid;
    int status;
    const double start = clock_now();
    REQUIRE(posix_spawn(&pid, "/bin/true", NULL, NULL, (char *[]){"true", NULL},
                        (char *[]){variable, NULL}) == 0);
    REQUIRE(waitpid(pid, &status, 0) == pid && status == 0);
    return clock_now() - start;
}

void job_start(char **arguments) {
    static double bare[ROUNDS], preloaded[ROUNDS];
    char *variable;
    REQUIRE(asprintf(&variable, "LD_PRELOAD=%s", arguments[0]) > 0);
    for (int i = 0; i < ROUNDS; i++) {
        bare[i] = run_true(NULL);
        preloaded[i] = run_true(variable);
    }
    free(variable);
    report("bare", median(bare, ROUNDS));
    report("preloaded", median(preloaded, ROUNDS));
}
