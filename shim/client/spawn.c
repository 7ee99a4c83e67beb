#include "shim/client/spawn.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shim/base/descriptor.h"
#include "shim/settings.h"

#define STACK_SIZE (64 * KIB)

/* Both children run in our memory while we are suspended, as after vfork. */
struct launch {
    char program[PATH_MAX];
    char **arguments, **environment;
    int error;
    _Alignas(16) char stacks[2][STACK_SIZE];
};

static char library_path[PATH_MAX];

/* Now, because dladdr needs the loader's lock, and a relative path the first working directory. */
__attribute__((constructor)) static void note_library_path(void) {
    int saved_errno = errno;
    Dl_info info;
    if (dladdr(library_path, &info) && info.dli_fname &&
        (info.dli_fname[0] == '/' || !realpath(info.dli_fname, library_path)))
        snprintf(library_path, sizeof library_path, "%s", info.dli_fname);
    errno = saved_errno;
}

static bool find_command(char program[PATH_MAX], struct failure *failure) {
    static const char *const places[] = {"../bin", "."};
    char library[PATH_MAX];
    if (!realpath(library_path, library))
        return fail(failure, "cannot start a keeper: the library's own path is unknown");
    char *name = strrchr(library, '/');
    if (name)
        *name = '\0';
    for (size_t i = 0; i < LENGTH(places); i++)
        if (snprintf(program, PATH_MAX, "%s/%s/weightpool", library, places[i]) < PATH_MAX &&
            access(program, X_OK) == 0)
            return true;
    return fail(failure, "cannot start a keeper: no `weightpool` command in %s or %s/../bin",
                library, library);
}

/* The keeper serves every GPU and every client, so this client's view must not reach it. */
static char **clean_environment(void) {
    static const char *const dropped[] = {
        "LD_PRELOAD=", "CUDA_VISIBLE_DEVICES=", "NOTIFY_SOCKET=", SETTING_PREFIX};
    size_t count = 0, kept = 0;
    while (environ && environ[count])
        count++;
    char **environment = calloc(count + 1, sizeof *environment);
    for (size_t i = 0; environment && i < count; i++) {
        bool keep = true;
        for (size_t j = 0; j < LENGTH(dropped); j++)
            keep &= strncmp(environ[i], dropped[j], strlen(dropped[j])) != 0;
        if (keep)
            environment[kept++] = environ[i];
    }
    return environment;
}

static void close_everything(void) {
    struct rlimit limit;
    if (syscall(SYS_close_range, 0, ~0U, 0) != 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        for (int descriptor = 0; (rlim_t)descriptor < MIN(limit.rlim_cur, MIB); descriptor++)
            close(descriptor);
}

__attribute__((no_sanitize("address", "thread"))) static int become_keeper(void *argument) {
    struct launch *launch = argument;
    setsid();
    close_everything();
    for (int stream = 0; stream <= STDERR_FILENO; stream++)
        syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
    execve(launch->program, launch->arguments, launch->environment);
    launch->error = errno;
    return 127;
}

/* Ends at once, which leaves the keeper to init. */
__attribute__((no_sanitize("address", "thread"))) static int start_and_leave(void *argument) {
    struct launch *launch = argument;
    if (clone(become_keeper, launch->stacks[1] + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD,
              launch) < 0)
        launch->error = errno;
    return 0;
}

/* Signals are blocked so that no handler of the program runs in a child. The first child has no
 * exit signal, which hides it from the program's wait calls. */
static void run(struct launch *launch) {
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pid_t child =
        clone(start_and_leave, launch->stacks[0] + STACK_SIZE, CLONE_VM | CLONE_VFORK, launch);
    if (child < 0)
        launch->error = errno;
    else
        waitpid(child, NULL, __WALL);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

bool spawn_keeper(const char *directory, struct failure *failure) {
    struct launch *launch = calloc(1, sizeof *launch);
    char **environment = clean_environment();
    bool started = launch && environment ? find_command(launch->program, failure)
                                         : fail(failure, "cannot start a keeper: out of memory");
    if (started && launch) {
        launch->arguments =
            (char *[]){launch->program, "keep", "--auto", "--dir", (char *)directory, NULL};
        launch->environment = environment;
        run(launch);
        errno = launch->error;
        started = !errno || fail(failure, "cannot start the keeper %s: %m", launch->program);
    }
    free(environment);
    free(launch);
    return started;
}

bool spawn_is_mortal(void) {
    /* These end, and their container with them, when their one child does. */
    static const char *const inits[] = {"tini", "docker-init", "dumb-init", "catatonit", "bwrap"};
    const char *service = getenv("SYSTEMD_EXEC_PID");
    long main_process = service ? strtol(service, NULL, 10) : -1;
    if (getpid() == 1 || main_process == getpid())
        return true;
    char parent[32];
    return getppid() == 1 && descriptor_read_file("/proc/1/comm", parent, sizeof parent) &&
           value_choice(parent, inits, LENGTH(inits)) >= 0;
}
