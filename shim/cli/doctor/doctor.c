/* `weightpool doctor`. */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "shim/arbiter/ledger.h"
#include "shim/cli/cli.h"
#include "shim/cli/doctor/trial.h"
#include "shim/cli/installation.h"
#include "shim/cli/session.h"
#include "shim/cli/target.h"

#define DEFAULT_PATIENCE (60 * SECOND)
#define OLDEST_DRIVER 11080
#define GUARD_DRIVER 12040
/* At 64 MiB an extent, 256 GiB at the very most. */
#define FEW_DESCRIPTORS 4096

static const struct cli_option options[] = {
    {"timeout", "TIME", "the longest wait for one answer of the driver (default: 60s)"},
    {0},
};

static const char *const driver_remedies[] = {
    [CUDA_NO_DRIVER] = "install NVIDIA's driver; a container needs `--gpus all` or the NVIDIA "
                       "runtime, with NVIDIA_DRIVER_CAPABILITIES=compute",
    [CUDA_OLD_DRIVER] = "install driver 550 (CUDA 12.4) or newer",
    [CUDA_NOT_INITIALISED] =
        "see whether nvidia-smi works here: after a driver update reboot, and check that "
        "/dev/nvidia* can be opened and that no stub libcuda.so.1 is in LD_LIBRARY_PATH",
    [CUDA_NO_DEVICES] = "check CUDA_VISIBLE_DEVICES, and in a container NVIDIA_VISIBLE_DEVICES",
};

static const struct {
    const char *action, *remedy;
} steps[STEP_PASSED] = {
    [STEP_SUPPORT] = {"use virtual memory management",
                      "use a GPU and a driver that have it: some vGPU profiles and WSL do not"},
    [STEP_CONTEXT] = {"make a context",
                      "in nvidia-smi, the compute mode must be Default and the GPU without errors"},
    [STEP_CREATE] = {"create memory", "look for Xid errors in dmesg, and update the driver"},
    [STEP_EXPORT] = {"export memory", "a sandbox or vGPU profile must let the driver's export "
                                      "through, and `ulimit -n` must leave room"},
    [STEP_OUTLIVE] = {"keep memory after its exporter has died",
                      "turn persistence mode on: nvidia-smi -pm 1"},
    [STEP_IMPORT] = {"import memory whose exporter has died",
                     "turn persistence mode on (nvidia-smi -pm 1); a sandbox must let the driver's "
                     "import through"},
    [STEP_READ_ONLY] = {"map memory read-only", "update the driver"},
};

static int failures;

static void pass(const char *finding) {
    cli_print("ok    %s", finding);
}

static void complain(bool fatal, const char *finding, const char *remedy) {
    failures += fatal;
    cli_print("%s  %s", fatal ? "FAIL" : "warn", finding);
    cli_print("      remedy: %s", remedy);
}

/* Formats a finding. */
#define SAY(...) (fail(&said, __VA_ARGS__), said.text)
static struct failure said;

static void examine_installation(void) {
    char command[PATH_MAX], library[PATH_MAX];
    struct failure failure;
    if (installation_find_command(command, &failure) &&
        installation_find_library(library, &failure) &&
        target_check(command, library, &failure) != TARGET_CANNOT_LOAD)
        pass(SAY("library: %s", library));
    else
        complain(true, failure.text, "install both files again");

    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_max < FEW_DESCRIPTORS)
        complain(false,
                 SAY("a keeper started here could open only %ju files, and each extent takes one",
                     (uintmax_t)limit.rlim_max),
                 "raise the hard limit: ulimit -Hn, LimitNOFILE= or --ulimit nofile=");
}

static bool examine_directory(void) {
    static const char remedy[] = "set WEIGHTPOOL_DIR to a directory of this user, with mode 0700; "
                                 "for several users run `weightpool keep --group`";
    struct directory directory;
    struct failure failure;
    char parent[PATH_MAX];
    memcpy(parent, settings.directory, sizeof parent);
    bool exists = directory_open(&directory, settings.directory, false, &failure);
    bool usable = exists || errno == ENOENT;
    bool lacks_parent = false;
    if (usable && access(exists ? settings.directory : dirname(parent), W_OK | X_OK) != 0) {
        lacks_parent = errno == ENOENT;
        usable = fail(&failure, "cannot %s the directory %s: %m", exists ? "write to" : "create",
                      settings.directory);
    }
    if (!usable)
        complain(true, failure.text,
                 lacks_parent ? "make its parent, or set WEIGHTPOOL_DIR" : remedy);
    else if (exists)
        pass(SAY("directory: %s, user %u, group %u, mode %04o", settings.directory,
                 directory.status.st_uid, directory.status.st_gid,
                 directory.status.st_mode & 07777));
    else
        pass(SAY("directory: %s, which the first server or keeper will make", settings.directory));
    directory_close(&directory);
    return usable;
}

static void examine_keeper(void) {
    struct session session;
    struct failure failure;
    enum session_outcome outcome = session_open(&session, &failure);
    if (outcome == SESSION_OPEN)
        pass(SAY("keeper: running, pid %" PRId64, session.keeper_pid));
    else if (outcome == SESSION_FAILED)
        complain(true, failure.text,
                 "restart the keeper, from this version of weightpool and as this user");
    else if (settings.external_keeper)
        complain(true, "keeper: not running, and WEIGHTPOOL_KEEPER=external starts none",
                 "start `weightpool keep` with this directory");
    else
        pass("keeper: not running; the first server will start one");
    session_close(&session);
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    EACH_ROW (seat, &ledger, &row)
        continue;
    if (ledger.of_other_version)
        complain(
            true,
            SAY("processes: %zu are of another version of weightpool", ledger.of_other_version),
            OTHER_VERSION_REMEDY);
}

static void examine_digests(int index, int64_t patience) {
    const struct digest_trial trial = trial_digests(index, patience);
    char speed[64] = "";
    if (trial.bytes_per_second > 0)
        snprintf(speed, sizeof speed, ", at %.1f GiB/s", trial.bytes_per_second / (double)GIB);
    if (trial.on_gpu)
        pass(SAY("GPU %d: weights are checked on the GPU%s", index, speed));
    else
        complain(false,
                 SAY("GPU %d: weights are checked by reading them back%s: %s", index, speed,
                     trial.failure.text),
                 "the driver has to compile PTX: unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT, "
                 "and see that libnvidia-ptxjitcompiler.so.1 can be loaded");
}

static void examine_gpu(int index, const struct surveyed_gpu *gpu, int64_t patience) {
    pass(SAY("GPU %d: %s, compute capability %d.%d, %s, %s", index, gpu->name, gpu->major,
             gpu->minor, text_gib(gpu->bytes).text, text_uuid(gpu->id.bytes).text));
    struct trial trial = trial_run(index, patience);
    if (trial.step == STEP_PASSED)
        pass(SAY("GPU %d: memory was created, exported, outlived its exporter, was imported and "
                 "mapped read-only",
                 index));
    else
        complain(true,
                 SAY("GPU %d cannot %s: %s", index, steps[trial.step].action, trial.failure.text),
                 trial.result == CUDA_ERROR_OUT_OF_MEMORY
                     ? "the GPU is full: stop a process or run `weightpool evict`, and try again"
                     : steps[trial.step].remedy);
    if (trial.step == STEP_PASSED)
        examine_digests(index, patience);
}

/* Returns whether the guard can work, without which the default settings share nothing. */
static bool examine_driver(int64_t patience) {
    static struct survey survey;
    pid_t surveyor = trial_survey(&survey, patience);
    int version = survey.driver_version;
    const bool can_guard = version >= GUARD_DRIVER && survey.can_guard;
    if (version)
        pass(SAY("driver: CUDA %d.%d", version / 1000, version % 1000 / 10));
    if (survey.outcome != CUDA_STARTED)
        complain(true, survey.failure.text, driver_remedies[survey.outcome]);
    else if (version < OLDEST_DRIVER)
        complain(true, "the driver is too old", driver_remedies[CUDA_OLD_DRIVER]);
    else if (!can_guard)
        complain(false, "the guard cannot work with this driver", driver_remedies[CUDA_OLD_DRIVER]);
    for (int index = 0; index < survey.gpu_count; index++)
        examine_gpu(index, &survey.gpus[index], patience);
    trial_end_child(surveyor);
    return can_guard;
}

static int doctor(struct cli_arguments *arguments) {
    int64_t patience = DEFAULT_PATIENCE;
    while (cli_next_option(arguments) >= 0)
        patience = cli_duration(arguments);
    cli_apply_variable("keeper");
    examine_installation();
    if (examine_directory())
        examine_keeper();
    const bool can_guard = examine_driver(patience);
    cli_print("%s", failures    ? "Not everything can be shared here."
                    : can_guard ? "Weights can be shared here."
                                : "Nothing is shared here, except under WEIGHTPOOL_GUARD=off.");
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct cli_command doctor_command = {
    .name = "doctor",
    .summary = "check that weights can be shared here",
    .description =
        "Checks the library, the directory, the keeper, the driver and each GPU, and then\n"
        "shares one page of each GPU between two processes of its own, and times the check\n"
        "of weights. Each failure comes with its remedy. Run it as the server's user, in the\n"
        "server's container.\n",
    .examples = "  weightpool doctor\n"
                "  CUDA_VISIBLE_DEVICES=1 weightpool doctor --dir /run/weightpool\n",
    .options = options,
    .run = doctor,
};
