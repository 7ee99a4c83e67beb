#include "tests/sim/driver/work/trap.h"

#include "tests/sim/driver/core/api.h"

#include <setjmp.h>
#include <signal.h>

static struct sigaction displaced;
static unsigned users;
static _Thread_local sigjmp_buf *volatile escape;

static void on_fault(int number, siginfo_t *information, void *context) {
    if (escape)
        siglongjmp(*escape, 1);
    if (displaced.sa_handler == SIG_DFL || displaced.sa_handler == SIG_IGN) {
        sigaction(number, &displaced, NULL);
        raise(number);
    } else if (displaced.sa_flags & SA_SIGINFO) {
        displaced.sa_sigaction(number, information, context);
    } else {
        displaced.sa_handler(number);
    }
}

static void handler_install(void) {
    struct sigaction ours = {.sa_sigaction = on_fault,
                             .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    struct sigaction found;
    sigaction(SIGSEGV, NULL, &found);
    if (found.sa_sigaction != on_fault)
        displaced = found;
    sigaction(SIGSEGV, &ours, NULL);
}

// A handler that the program has installed meanwhile stays.
static void handler_remove(void) {
    struct sigaction found;
    sigaction(SIGSEGV, &displaced, &found);
    if (found.sa_sigaction != on_fault)
        sigaction(SIGSEGV, &found, NULL);
}

static bool survives(void (*function)(void *), void *argument) {
    sigjmp_buf here;
    if (sigsetjmp(here, 0)) {
        escape = NULL;
        return false;
    }
    escape = &here;
    function(argument);
    escape = NULL;
    return true;
}

void trap_run(void (*function)(void *), void *argument) {
    if (users++ == 0)
        handler_install();
    driver_unlock();
    // One of the program's threads may have the signal blocked.
    bool borrowed = !caller.is_worker;
    sigset_t faults, before;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    if (borrowed)
        pthread_sigmask(SIG_UNBLOCK, &faults, &before);
    bool survived = survives(function, argument);
    if (borrowed)
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    driver_lock();
    if (--users == 0)
        handler_remove();
    if (!survived)
        driver_fault();
}
