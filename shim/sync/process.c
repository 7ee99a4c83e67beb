#include "shim/sync/process.h"

#include "shim/base/descriptor.h"
#include "shim/base/thread.h"
#include "shim/client/client.h"
#include "shim/client/requests.h"
#include "shim/settings.h"

_Atomic bool memory_active;

struct process process = {.loading = true, .epoch = 1, .round = 1};

static struct {
    pthread_mutex_t mutex;
    struct failure current, keeper, last_said;
} trouble = {.mutex = PTHREAD_MUTEX_INITIALIZER};

void trouble_note(const struct failure *failure) {
    MUTEX_SCOPE(&trouble.mutex);
    trouble.current = failure ? *failure : (struct failure){""};
}

void trouble_note_keeper(const struct failure *failure) {
    MUTEX_SCOPE(&trouble.mutex);
    trouble.keeper = failure ? *failure : (struct failure){""};
}

/* Returns whether it differs from what was said last. */
static bool note_and_compare(struct failure *place, const struct failure *failure) {
    MUTEX_SCOPE(&trouble.mutex);
    const bool differs = strcmp(failure->text, trouble.last_said.text) != 0;
    *place = trouble.last_said = *failure;
    return differs;
}

static void report(struct failure *place, const struct failure *failure) {
    /* That makes all kinds of things fail, and the driver's errors do not name it. */
    static const struct failure scarcity = {
        "too many open files: the process is at its limit of descriptors (`ulimit -n`)"};
    if (descriptors_are_scarce())
        failure = &scarcity;
    if (note_and_compare(place, failure))
        log_warn("%s; %s", failure->text,
                 settings.strict ? "the call fails, because of WEIGHTPOOL_STRICT"
                                 : "memory stays private");
}

void trouble_report(const struct failure *failure) {
    report(&trouble.current, failure);
}

void trouble_report_keeper(const struct failure *failure) {
    report(&trouble.keeper, failure);
}

void trouble_report_result(const char *action, CUresult result) {
    struct failure failure;
    driver_fail(&failure, action, result);
    trouble_report(&failure);
}

struct failure trouble_current(void) {
    MUTEX_SCOPE(&trouble.mutex);
    return trouble.current.text[0] ? trouble.current : trouble.keeper;
}

struct failure trouble_with_keeper(void) {
    MUTEX_SCOPE(&trouble.mutex);
    return trouble.keeper;
}

/* We cannot learn the address, and most faults are the program's own. So this changes nothing in
 * any running process. */
CUresult trouble_explain_fault(CUresult result) {
    if (result != CUDA_ERROR_ILLEGAL_ADDRESS || !FIRST_TIME())
        return result;
    CALL_SCOPE;
    const enum fault_level before = client_fault_level();
    if (!process.has_sealed && !process.absent_pages) {
        if (before != FAULT_NONE)
            request_fault(FAULT_NONE);
        return result;
    }
    request_fault(before == FAULT_NONE ? FAULT_ONCE : FAULT_AGAIN);
    log_warn("a kernel met an illegal address; it may have written to shared weights, which "
             "are read-only, where the guard could not help; %sWEIGHTPOOL_MODE=off avoids that; "
             "the next start of %s %s",
             settings.guard ? "" : "WEIGHTPOOL_GUARD=on or ", model_own()->label,
             before == FAULT_NONE ? "tries each kernel before it trusts it"
                                  : "stays private, if a copy fits");
    return result;
}
