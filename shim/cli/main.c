/* The `weightpool` command: finds the subcommand and hands over to it. */
#include <stdio.h>
#include <string.h>

#include "shim/cli/cli.h"

/* X(name) stands for `const struct cli_command name_command`, defined in the command's own file. */
#define COMMANDS(X)                                                                                \
    X(run)                                                                                         \
    X(status)                                                                                      \
    X(metrics)                                                                                     \
    X(wait)                                                                                        \
    X(commit) X(evict) X(sleep) X(wake) X(keep) X(gpus) X(plan) X(report) X(doctor) X(install)

#define DECLARE(name) extern const struct cli_command name##_command;
#define ADDRESS(name) &name##_command,

COMMANDS(DECLARE)
static const struct cli_command *const commands[] = {COMMANDS(ADDRESS) NULL};

static void print_overview(FILE *stream) {
    fputs("Usage: weightpool COMMAND [OPTION]...\n\n"
          "Keeps one copy of a model's weights on a GPU, however many processes load it.\n\n"
          "Commands:\n",
          stream);
    for (const struct cli_command *const *command = commands; *command; command++)
        fprintf(stream, "  %-9s%s\n", (*command)->name, (*command)->summary);
    fputs("\nExamples:\n"
          "  weightpool doctor\n"
          "  weightpool run -- llama-server -m model.gguf --port 8080\n"
          "  weightpool status\n\n"
          "`weightpool COMMAND --help` describes a command, and `weightpool --version`\n"
          "prints the version.\n",
          stream);
}

static int run_command_line(char **words) {
    const struct cli_command *const *command = commands;
    while (*command && strcmp((*command)->name, words[0]) != 0)
        command++;
    if (!*command)
        cli_usage_error(NULL, "unknown %s '%s'", words[0][0] == '-' ? "option" : "command",
                        words[0]);

    settings_defaults(&settings);
    cli_apply_variable("dir");
    struct cli_arguments arguments = {.command = *command, .next = words + 1, .operands = words};
    return (*command)->run(&arguments);
}

int main(int count, char **words) {
    if (count < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    int status = EXIT_SUCCESS;
    bool wants_help =
        !strcmp(words[1], "--help") || !strcmp(words[1], "-h") || !strcmp(words[1], "help");
    if (wants_help && count == 2)
        print_overview(stdout);
    else if (wants_help)
        status = run_command_line((char *[]){words[2], "--help", NULL});
    else if (strcmp(words[1], "--version") == 0)
        puts("weightpool " WEIGHTPOOL_VERSION);
    else
        status = run_command_line(words + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        cli_die("cannot write the output: %m");
    return status;
}
