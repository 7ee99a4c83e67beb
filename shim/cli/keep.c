/* `weightpool keep`: prepares the process, opens the listener, and serves. */
#include <dlfcn.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shim/base/thread.h"
#include "shim/cli/cli.h"
#include "shim/cli/min_free.h"
#include "shim/cli/outsiders.h"
#include "shim/gpu/driver.h"
#include "shim/keeper/server.h"

#define ELECTION_PATIENCE (2 * SECOND)
#define ELECTION_PAUSE 10

enum {
    OPTION_GROUP,
    OPTION_MAX_IDLE,
    OPTION_MIN_FREE,
    OPTION_AUTO
};

static const struct cli_option options[] = {
    [OPTION_GROUP] = {"group", "GROUP", "serve every user in this group (a name or a number)"},
    [OPTION_MAX_IDLE] = {"max-idle", "SIZE", "keep at most this much idle memory on each GPU"},
    [OPTION_MIN_FREE] = {"min-free", "SIZE",
                         "evict idle memory to keep this much of each GPU free"},
    [OPTION_AUTO] = {"auto", NULL, NULL}, /* the library's */
    {0},
};

/* A number needs no entry in /etc/group, which a container may not have. */
static gid_t parse_group(const struct cli_arguments *arguments) {
    char name[LABEL_CAPACITY] = "";
    if (value_trim(arguments->value, name, sizeof name) && name[0] &&
        !name[strspn(name, "0123456789")])
        return (gid_t)cli_count(arguments, 0, NO_GROUP - 1);
    const struct group *group = getgrnam(name);
    if (!group)
        cli_bad_value(arguments, "the name or number of a group");
    return group->gr_gid;
}

/* Whoever started us may have ignored or blocked anything, or closed the standard descriptors. */
static void reset_process(bool automatic) {
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; automatic && number < NSIG; number++)
        signal(number, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_SETMASK, &none, NULL);
    umask(0077);
    for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++)
        if (fcntl(number, F_GETFD) < 0 && open("/dev/null", O_RDWR) != number)
            cli_die("cannot open /dev/null: %m");
    if (chdir("/") != 0)
        cli_die("cannot change to /: %m");

    /* An extent takes a descriptor, so the usual 1024 would hold 64 GiB at the most. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit); /* running out is handled anyway */
    }
}

static bool keeper_is_listening(void) {
    struct directory directory;
    struct failure ignored;
    if (!directory_open(&directory, settings.directory, false, &ignored))
        return false;
    int connection = directory_connect(&directory, &ignored);
    directory_close(&directory);
    if (connection >= 0)
        close(connection);
    return connection >= 0;
}

/* A keeper that holds the lock and does not listen is on its way in or out. */
static enum lock_outcome stand_for_election(struct listener *listener, struct failure *failure) {
    int64_t deadline = clock_now() + ELECTION_PATIENCE;
    for (;;) {
        enum lock_outcome outcome = listener_open(listener, failure);
        if (outcome != LOCK_BUSY || keeper_is_listening() || clock_now() > deadline)
            return outcome;
        clock_sleep(ELECTION_PAUSE);
    }
}

/* Without persistence mode the driver tears a GPU down when its last user leaves, and exported
 * memory with it. cuInit makes us a user, and can take seconds. */
static void *keep_gpus_up(void *unused) {
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        log_info("found no driver, so idle weights are safe only on a GPU in persistence mode");
        return unused;
    }
    driver_bind(library, dlsym);
    CUresult result = driver.cuInit ? driver.cuInit(0) : CUDA_ERROR_NOT_FOUND;
    if (result != CUDA_SUCCESS)
        log_info("cuInit failed with %s, so idle weights are safe only on a GPU in persistence "
                 "mode",
                 driver_error_name(result));
    return unused;
}

/* The protocol of sd_notify(3). */
static void notify_service_manager(const char *state) {
    const char *name = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!name || !*name)
        return;
    size_t length = MIN(strlen(name), sizeof address.sun_path);
    memcpy(address.sun_path, name, length);
    if (name[0] == '@')
        address.sun_path[0] = '\0';
    int channel = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (channel < 0 || sendto(channel, state, strlen(state), 0, (struct sockaddr *)&address,
                              (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
        log_warn("cannot notify the service manager at %s: %m", name);
    if (channel >= 0)
        close(channel);
}

static bool has_min_free;

static void announce(void) {
    /* Also under WEIGHTPOOL_LOG=quiet, since scripts wait for this line. */
    log_line(LOG_QUIET, "the keeper is ready in %s", settings.directory);
    notify_service_manager("READY=1");
    if (!thread_start("cuInit", keep_gpus_up, NULL))
        log_warn("cannot start the thread that keeps the GPUs up");
    if (has_min_free)
        min_free_start();
    else
        outsiders_start_watch();
}

static int keep(struct cli_arguments *arguments) {
    struct listener listener = {.path = settings.directory, .group = NO_GROUP, .socket = -1};
    struct server_options server = {.max_idle = UINT64_MAX, .announce = announce};
    uint64_t min_free = 0;
    for (int option; (option = cli_next_option(arguments)) >= 0;) {
        has_min_free |= option == OPTION_MIN_FREE;
        if (option == OPTION_GROUP)
            listener.group = parse_group(arguments);
        else if (option == OPTION_MAX_IDLE)
            server.max_idle = cli_size(arguments);
        else if (option == OPTION_MIN_FREE)
            min_free = cli_size(arguments);
        else
            server.leaves_when_empty = true;
    }
    cli_apply_variable("log");
    log_level = settings.log;
    reset_process(server.leaves_when_empty);

    struct failure failure;
    if (min_free && !min_free_prepare(min_free, &failure))
        cli_die("%s", failure.text);
    enum lock_outcome outcome = stand_for_election(&listener, &failure);
    if (outcome == LOCK_BUSY && server.leaves_when_empty)
        return EXIT_SUCCESS;
    bool clean = outcome == LOCK_TAKEN && server_run(&listener, &server, &failure);
    if (!clean)
        cli_warn("%s", failure.text);
    /* The driver's exit handlers must not run while the other thread is still inside cuInit. */
    _exit(clean ? EXIT_SUCCESS : EXIT_FAILURE);
}

const struct cli_command keep_command = {
    .name = "keep",
    .summary = "hold the pool's memory, so that it outlives the servers",
    .description =
        "Runs the keeper in the foreground, until SIGTERM or SIGINT. A server starts one\n"
        "by itself when none is running. Run your own, as a service or a sidecar, where\n"
        "that one would be stopped together with the server.\n",
    .examples = "  weightpool keep\n"
                "  weightpool keep --dir /run/weightpool --group inference --max-idle 40GiB\n",
    .options = options,
    .run = keep,
};
