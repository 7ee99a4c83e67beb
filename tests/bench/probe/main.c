#include "tests/bench/probe/probe.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *name, *usage;
    int argument_count;
    void (*run)(char **arguments);
} jobs[] = {
    {"calls", "", 0, job_calls},
    {"launch", "", 0, job_launch},
    {"stall", "MIB WRITTEN_MIB", 2, job_stall},
    {"join", "MIB WRITTEN_MIB", 2, job_join},
    {"digests", "MIB", 1, job_digests},
    {"settle", "MIB", 1, job_settle},
    {"write", "FILE MIB", 2, job_write},
    {"read", "FILE", 1, job_read},
    {"load", "FILE none|whole|large|small shared|private|lazy exit|stay", 4, job_load},
    {"stock", "MIB", 1, job_stock},
    {"reload", "MIB", 1, job_reload},
    {"start", "LIBRARY", 1, job_start},
};

int main(int count, char **arguments) {
    for (size_t i = 0; i < LENGTH(jobs); i++)
        if (count == jobs[i].argument_count + 2 && strcmp(arguments[1], jobs[i].name) == 0) {
            jobs[i].run(arguments + 2);
            return 0;
        }
    for (size_t i = 0; i < LENGTH(jobs); i++)
        fprintf(stderr, "usage: %s %s %s\n", arguments[0], jobs[i].name, jobs[i].usage);
    return 2;
}
