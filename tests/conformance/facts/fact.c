// Runs the facts: all, or those whose names match the pattern given as the argument.
// With --list it prints each one's name and traits instead.
#include "tests/conformance/facts/fact.h"

#include "tests/support/clock.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

enum {
    FACT_SECONDS = 30,
    RELEASE_SECONDS = 5,
};

static struct fact *facts;

void fact_register(struct fact *fact) {
    LL_APPEND(facts, fact);
}

long ballasts_await(size_t baseline, long count) {
    double deadline = clock_seconds() + RELEASE_SECONDS;
    for (;;) {
        double ballasts = ((double)gpu_used_bytes() - (double)baseline) / (double)BALLAST;
        long nearest = (long)(ballasts < 0 ? ballasts - 0.5 : ballasts + 0.5);
        if (nearest == count || clock_seconds() > deadline)
            return nearest;
        clock_pause();
    }
}

static void fact_check(int channel, const void *fact) {
    (void)channel;
    // A failed assertion then prints itself and aborts, instead of going on to the next test.
    REQUIRE(setenv("CMOCKA_TEST_ABORT", "1", 1) == 0);
    ((const struct fact *)fact)->check();
}

static void fact_check_in_child(void **state) {
    enum child_outcome outcome = child_wait(child_start(fact_check, *state, FACT_SECONDS));
    if (outcome == CHILD_SKIPPED)
        skip();
    if (outcome != CHILD_PASSED)
        fail_msg("the test's process %s", child_outcome_text(outcome));
}

int main(int argc, char **argv) {
    if (argc > 2)
        fatal("usage: conformance [PATTERN | --list]");
    const char *pattern = argc == 2 ? argv[1] : "*";
    setvbuf(stdout, NULL, _IOLBF, 0);

    struct fact *fact;
    if (strcmp(pattern, "--list") == 0) {
        LL_FOREACH (facts, fact)
            printf("%s %s\n", fact->name, fact->traits);
        return 0;
    }
    size_t count;
    LL_COUNT(facts, fact, count);
    REQUIRE(count > 0);
    struct CMUnitTest *tests = calloc(count, sizeof *tests);
    REQUIRE(tests);
    size_t chosen = 0;
    LL_FOREACH (facts, fact) {
        if (fnmatch(pattern, fact->name, 0) == 0)
            tests[chosen++] = (struct CMUnitTest){
                .name = fact->name, .test_func = fact_check_in_child, .initial_state = fact};
    }
    if (chosen == 0)
        fatal("no test's name matches '%s'", pattern);

    // Without persistence mode, the GPU would take seconds to start again for every test.
    struct child bystander = chosen > 1 ? bystander_start() : (struct child){0};
    // The macro for this call needs an array whose size the compiler knows.
    int failures = _cmocka_run_group_tests("conformance", tests, chosen, NULL, NULL);
    if (bystander.pid)
        child_kill(bystander);
    free(tests);
    return failures != 0;
}
