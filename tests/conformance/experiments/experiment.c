#include "tests/conformance/experiments/experiment.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    TRIAL_SECONDS = 20
};

static bool trial_failed;

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("  ", stdout);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

bool say_result(const char *label, CUresult result) {
    say("%s: %s (%d)", label, result_brief(result), result);
    return result == CUDA_SUCCESS;
}

const char *result_brief(CUresult result) {
    static const char prefix[] = "CUDA_ERROR_";
    if (result == CUDA_SUCCESS)
        return "success";
    const char *name = result_name(result);
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
}

const char *yes_or_no(bool answer) {
    return answer ? "yes" : "no";
}

void trial_run(child_main *run, const void *argument) {
    enum child_outcome outcome = child_wait(child_start(run, argument, TRIAL_SECONDS));
    trial_failed |= outcome == CHILD_FAILED;
    if (outcome != CHILD_PASSED && outcome != CHILD_SKIPPED)
        say("the trial's process %s", child_outcome_text(outcome));
}

void trials_require_carried_out(void) {
    if (trial_failed)
        fatal("a trial could not be carried out");
}

void *optional_symbol(const char *library, const char *symbol) {
    void *handle = dlopen(library, RTLD_NOW);
    if (!handle)
        child_skip("it needs %s, which is missing", library);
    void *address = dlsym(handle, symbol);
    if (!address)
        child_skip("this %s has no %s", library, symbol);
    return address;
}
