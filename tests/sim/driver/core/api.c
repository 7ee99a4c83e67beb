// What happens around every call: counting, injected trouble, the lock and the preconditions.
#include "tests/sim/driver/core/api.h"

#include "tests/sim/driver/core/context.h"
#include "tests/sim/driver/core/switches.h"
#include "tests/sim/driver/graph/capture.h"
#include "tests/sim/driver/host/descriptor.h"
#include "tests/sim/driver/host/host.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct driver driver = {.lock = PTHREAD_MUTEX_INITIALIZER};
_Thread_local struct caller caller;

void driver_lock(void) {
    pthread_mutex_lock(&driver.lock);
}

void driver_unlock(void) {
    pthread_mutex_unlock(&driver.lock);
}

void driver_fail(CUresult error) {
    if (driver.fault)
        return;
    host_self->faults++;
    driver.fault = error;
}

void driver_fault(void) {
    driver_fail(CUDA_ERROR_ILLEGAL_ADDRESS);
}

uint64_t unique_id(void) {
    static uint64_t last;
    return ++last;
}

uint64_t caller_id(void) {
    if (!caller.id)
        caller.id = unique_id();
    return caller.id;
}

static void *must_have(void *memory) {
    if (!memory) {
        complain("out of host memory");
        abort();
    }
    return memory;
}

void *must_allocate(size_t size) {
    return must_have(calloc(1, size ? size : 1));
}

void *must_copy(const void *source, size_t size) {
    return size ? memcpy(must_have(malloc(size)), source, size) : must_allocate(0);
}

bool thread_spawn(void *(*run)(void *), void *argument) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

// Nothing is locked before a fork, which could deadlock with the handlers of a library above us.
static void forget_in_child(void) {
    pthread_mutex_init(&driver.lock, NULL);
    driver.forked = driver.initialised;
    host_leave_in_child();
    descriptors_close_in_child();
}

static void prepare(void) {
    unsigned counters = 0;
    EACH_ENTRY(entry) {
        struct entry_point *const *first = __start_cusim_entries;
        while (strcmp((*first)->name, (*entry)->name) != 0)
            first++;
        (*entry)->counter = first == entry ? counters++ : (*first)->counter;
    }
    if (counters > HOST_MAX_CALLS)
        abort();
    switches_load();
    pthread_atfork(NULL, NULL, forget_in_child);
}

static CUresult inject(const struct entry_point *entry, uint64_t count) {
    for (const struct injection *at = switches.injections; at; at = at->next) {
        if (at->counter != entry->counter || count < at->nth || (count > at->nth && !at->onwards))
            continue;
        if (at->delay)
            poll(NULL, 0, (int)at->delay);
        else if (at->signal)
            raise(at->signal); // sent to this thread, so that it goes no further
        else
            return at->result;
    }
    return CUDA_SUCCESS;
}

static CUresult check_needs(unsigned needs) {
    if (!driver.initialised)
        return CUDA_ERROR_NOT_INITIALIZED;
    if ((needs & IN_CONTEXT) == IN_CONTEXT)
        TRY(context_check_current());
    if ((needs & HEALTHY) == HEALTHY)
        TRY(driver.fault);
    return needs & UNSAFE ? capture_check_unsafe_call() : CUDA_SUCCESS;
}

CUresult api_enter(const struct entry_point *entry) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    TRY(inject(entry, ++host_self->calls[entry->counter]));
    if (entry->version > switches.version) // bound before its symbol could be hidden
        return CUDA_ERROR_NOT_SUPPORTED;
    if (entry->needs == ANYTIME)
        return CUDA_SUCCESS;
    if (driver.forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (caller.is_worker)
        return CUDA_ERROR_NOT_PERMITTED;
    caller.per_thread = entry->per_thread;
    driver_lock();
    CUresult result = check_needs(entry->needs);
    if (result != CUDA_SUCCESS)
        driver_unlock();
    return result;
}

void api_leave(const struct entry_point *entry) {
    if (entry->needs != ANYTIME)
        driver_unlock();
}
