// Linked with --wrap into copies of the library and the keeper, so that only their own calls fail.
//
//     FAULT=open:3:24     the third call of open fails with errno 24
//     FAULT=open:3+:24    and so does every later one
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define THE_ERROR (-2)

// Each name, and what it returns on failure. Every parameter of these is an integer or a pointer.
// clang-format off
#define CALLS(X)                                                                                   \
    X(malloc, 0) X(calloc, 0) X(realloc, 0) X(strdup, 0)                                           \
    X(access, -1) X(clone, -1) X(connect, -1) X(execve, -1) X(fchmod, -1) X(fcntl, -1)             \
    X(fstat, -1) X(fstatat, -1) X(getrandom, -1) X(getrlimit, -1) X(getsockopt, -1) X(lseek, -1)   \
    X(madvise, -1) X(memfd_create, -1) X(mkdir, -1) X(mmap, -1) X(munmap, -1) X(open, -1)          \
    X(openat, -1) X(opendir, 0) X(poll, -1) X(pread, -1) X(pthread_create, THE_ERROR) X(read, -1)  \
    X(realpath, 0) X(recvmsg, -1) X(sched_getaffinity, -1) X(sendmsg, -1) X(socket, -1)            \
    X(stat, -1) X(waitpid, -1) X(write, -1)                                                        \
    X(accept4, -1) X(bind, -1) X(chdir, -1) X(epoll_create1, -1) X(epoll_ctl, -1)                  \
    X(epoll_wait, -1) X(listen, -1) X(lstat, -1) X(setrlimit, -1) X(signalfd, -1) X(unlinkat, -1)
// clang-format on

// The error that this call is to fail with, or 0.
static int fault_for(const char *name, long number) {
    const char *fault = getenv("FAULT");
    const size_t length = strlen(name);
    if (!fault || strncmp(fault, name, length) != 0 || fault[length] != ':')
        return 0;
    char *rest = NULL;
    const long first = strtol(fault + length + 1, &rest, 10);
    const bool lasting = *rest == '+';
    const bool due = lasting ? number >= first : number == first;
    return due ? (int)strtol(rest + lasting + 1, NULL, 10) : 0;
}

#define WRAP(name, failure)                                                                        \
    static _Atomic long name##_calls;                                                              \
    long __real_##name(long, long, long, long, long, long);                                        \
    long __wrap_##name(long, long, long, long, long, long);                                        \
    long __wrap_##name(long a, long b, long c, long d, long e, long f) {                           \
        const int error = fault_for(#name, ++name##_calls);                                        \
        if (!error)                                                                                \
            return __real_##name(a, b, c, d, e, f);                                                \
        errno = error;                                                                             \
        return (failure) == THE_ERROR ? error : (failure);                                         \
    }
CALLS(WRAP)

// Prints "name count" for each call.
void faults_print_counts(int descriptor);
void faults_print_counts(int descriptor) {
#define PRINT(name, failure) dprintf(descriptor, #name " %ld\n", (long)name##_calls);
    CALLS(PRINT)
}

// The keeper has no other way to be asked.
_Noreturn void __real__exit(int status);
_Noreturn void __wrap__exit(int status);
_Noreturn void __wrap__exit(int status) {
    if (getenv("FAULT_COUNTS"))
        faults_print_counts(STDOUT_FILENO);
    __real__exit(status);
}
