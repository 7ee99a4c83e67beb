/* `weightpool run`: checks the settings and the library, and becomes the command. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/cli/cli.h"
#include "shim/cli/installation.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define PRELOAD_SEPARATORS " :"

/* Each is a setting's flag. --dir is every command's. */
static const struct cli_option options[] = {
    {"model", "LABEL", "the model's name (default: from the command line)"},
    {"mode", "MODE", "auto, read, write, trace or off"},
    {"strict", "[=0|1]", "fail CUDA calls rather than go on with private memory"},
    {"keeper", "WHO", "auto, or external to never start one"},
    {"timeout", "TIME", "the longest wait for another process (default: 10m)"},
    {"linger", "TIME", "how long unused weights stay (default: 5m)"},
    {"guard", "on|off", "catch kernels that write to weights (default: on)"},
    {"verify", "WHAT", "content, or file to trust unchanged mapped files"},
    {"memory-limit", "AMOUNT", "the most GPU memory to use: 24GiB, 0.4 or 40%"},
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

static void check_environment(const struct cli_arguments *arguments) {
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, SETTING_PREFIX, strlen(SETTING_PREFIX)) != 0)
            continue;
        size_t length = strcspn(*entry, "=");
        const struct setting *setting = setting_of_variable(*entry, length);
        struct failure failure;
        if (!setting)
            cli_usage_error(arguments, "%.*s is not a setting", (int)length, *entry);
        if ((*entry)[length] && !setting_apply(setting, *entry + length + 1, &settings, &failure))
            cli_usage_error(arguments, "%s", failure.text);
    }
}

/* Any other copy of the library goes, since two in one process would each manage its memory. */
static void add_preload(const char *library) {
    const char *next = getenv("LD_PRELOAD");
    next = next ? next : "";
    size_t capacity = strlen(next) + strlen(library) + sizeof ":";
    char *list = cli_allocate(capacity);
    for (size_t length; *(next += strspn(next, PRELOAD_SEPARATORS)); next += length) {
        length = strcspn(next, PRELOAD_SEPARATORS);
        const char *slash = memrchr(next, '/', length), *name = slash ? slash + 1 : next;
        size_t name_length = (size_t)(next + length - name);
        if (name_length != strlen(LIBRARY_NAME) || strncmp(name, LIBRARY_NAME, name_length) != 0)
            text_append(list, capacity, "%.*s:", (int)length, next);
    }
    text_append(list, capacity, "%s", library);
    export("LD_PRELOAD", list);
    free(list);
}

static int run(struct cli_arguments *arguments) {
    take_flags(arguments);
    /* Paths go on as absolute ones, since the command may change its directory. */
    export("WEIGHTPOOL_DIR", settings.directory);
    check_environment(arguments);
    if (settings.trace[0])
        export("WEIGHTPOOL_TRACE", settings.trace);

    char library[PATH_MAX];
    struct failure failure;
    if (!installation_find_library(library, &failure))
        cli_die("%s", failure.text);
    add_preload(library);
    execvp(arguments->operands[0], arguments->operands);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    cli_warn("cannot run %s: %m", arguments->operands[0]);
    return status;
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
