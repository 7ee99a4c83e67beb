/* `weightpool run`: checks the settings and the library, and becomes the command. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/cli/cli.h"
#include "shim/cli/installation.h"
#include "shim/cli/target.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* Each is a setting's flag. --dir is every command's. */
static const struct cli_option options[] = {
    {"model", "LABEL", "the model's name (default: from the command line)"},
    {"mode", "MODE", "auto, read, write, trace or off"},
    {"strict", "[=0|1]", "fail CUDA calls rather than go on with private memory"},
    {"keeper", "WHO", "auto, or external to never start one"},
    {"timeout", "TIME", "the longest wait for another process (default: 10m)"},
    {"linger", "TIME", "how long unused weights stay (default: 5m)"},
    {"guard", "on|off", "catch kernels that write to weights (default: on)"},
    {"find", "WHAT", "auto, or uploads to not share weights that kernels made"},
    {"verify", "WHAT", "content, or file to trust unchanged mapped files"},
    {"memory-limit", "AMOUNT", "the most private GPU memory: 24GiB, 0.4 or 40%"},
    {"host-memory", "AMOUNT", "the most host memory to use on a full GPU: 16GiB, 50% or 0"},
    {"swap", "TIME", "give up the GPU to others when idle this long (default: off)"},
    {"failover", "GROUP", "stand by until the group's active process dies"},
    {"log", "LEVEL", "info, warn, debug or quiet"},
    {"trace", "FILE", "record events there; %p stands for the pid"},
    {0},
};

static void export(const char *name, const char *value) {
    if (setenv(name, value, 1) != 0)
        cli_die("cannot set %s: %m", name);
}

/* `--strict 1` reads like every other setting, and no program is called 1. */
static const char *value_of_switch(struct cli_arguments *arguments) {
    bool ignored = false;
    const char *next = *arguments->next;
    bool is_value = next && arguments->next[1] && value_switch(next, &ignored);
    return is_value ? *arguments->next++ : "1";
}

static void take_flags(struct cli_arguments *arguments) {
    while (cli_next_option(arguments) >= 0) {
        const struct setting *setting = setting_of_flag(arguments->option);
        struct failure failure;
        if (!arguments->value)
            arguments->value = value_of_switch(arguments);
        if (!setting_apply(setting, arguments->value, &settings, &failure))
            cli_bad_value(arguments, setting->accepted);
        export(setting->variable, arguments->value);
    }
    if (!arguments->operand_count)
        cli_usage_error(arguments, "no command to run");
}

/* Kubernetes gives every pod such variables for a Service whose name starts with "weightpool". */
static bool is_service_link(const char *entry) {
    size_t length = strcspn(entry, "=");
    return memmem(entry, length, "_PORT", strlen("_PORT")) ||
           memmem(entry, length, "_SERVICE_HOST", strlen("_SERVICE_HOST"));
}

static void check_environment(const struct cli_arguments *arguments) {
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, SETTING_PREFIX, strlen(SETTING_PREFIX)) != 0)
            continue;
        size_t length = strcspn(*entry, "=");
        const struct setting *setting = setting_of_variable(*entry, length);
        struct failure failure;
        if (!setting && !is_service_link(*entry))
            cli_usage_error(arguments, "%.*s is not a setting", (int)length, *entry);
        if (setting && (*entry)[length] &&
            !setting_apply(setting, *entry + length + 1, &settings, &failure))
            cli_usage_error(arguments, "%s", failure.text);
    }
}

static bool names_library(const char *entry, size_t length) {
    const char *slash = memrchr(entry, '/', length), *name = slash ? slash + 1 : entry;
    return entry + length - name == sizeof LIBRARY_NAME - 1 &&
           strncmp(name, LIBRARY_NAME, sizeof LIBRARY_NAME - 1) == 0;
}

/* Ours goes first, ahead of a preloaded driver, unless the user has given it a place. Any other
 * copy goes, since two in one process would each manage its memory. */
static void add_preload(const char *library) {
    const char *next = getenv("LD_PRELOAD");
    next = next ? next : "";
    size_t capacity = strlen(next) + strlen(library) + sizeof "::";
    char *others = cli_allocate(capacity), *list = cli_allocate(capacity);
    size_t place = SIZE_MAX;
    for (size_t length; *(next += strspn(next, PRELOAD_SEPARATORS)); next += length) {
        length = strcspn(next, PRELOAD_SEPARATORS);
        if (names_library(next, length))
            place = MIN(place, strlen(others));
        else
            text_append(others, capacity, ":%.*s", (int)length, next);
    }
    place = place == SIZE_MAX ? 0 : place;
    snprintf(list, capacity, "%.*s:%s%s", (int)place, others, library, others + place);
    export("LD_PRELOAD", list + 1);
    free(others);
    free(list);
}

static void preload_into(const char *program) {
    char library[PATH_MAX];
    struct failure failure;
    if (!installation_find_library(library, &failure))
        cli_die("%s", failure.text);
    enum target_verdict verdict = target_check(program, library, &failure);
    if (verdict == TARGET_CANNOT_LOAD)
        cli_die("%s", failure.text);
    if (verdict == TARGET_IGNORES && settings.log >= LOG_WARN)
        cli_warn("%s", failure.text);
    add_preload(library);
}

static int run(struct cli_arguments *arguments) {
    take_flags(arguments);
    /* Paths go on as absolute ones, since the command may change its directory. The default stays
     * unnamed, since the command may change its user. */
    const char *given = getenv("WEIGHTPOOL_DIR");
    if (arguments->directory_given || (given && *given))
        export("WEIGHTPOOL_DIR", settings.directory);
    check_environment(arguments);
    if (settings.trace[0])
        export("WEIGHTPOOL_TRACE", settings.trace);
    preload_into(arguments->operands[0]);
    execvp(arguments->operands[0], arguments->operands);
    const int error = errno;
    struct failure cause;
    target_explain(arguments->operands[0], error, &cause);
    cli_warn("cannot run %s: %s", arguments->operands[0], cause.text);
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

const struct cli_command run_command = {
    .name = "run",
    .summary = "run a program that shares its weights",
    .operands = "[--] COMMAND [ARGUMENT]...",
    .description =
        "Preloads the library and becomes COMMAND, whose pid, signals and exit status are\n"
        "then its own. Each option is also a variable: --memory-limit is\n"
        "WEIGHTPOOL_MEMORY_LIMIT. An option wins over its variable.\n",
    .examples = "  weightpool run -- llama-server -m model.gguf --port 8081\n"
                "  weightpool run --model chat --linger 1h -- gunicorn -w 4 app:app\n"
                "  weightpool run --mode trace --trace load.jsonl -- python serve.py\n",
    .options = options,
    .operands_end_options = true,
    .run = run,
};
