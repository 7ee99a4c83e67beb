/* Parses a command's options, and prints its help. getopt_long() would take an abbreviation, and so
 * let a mistyped setting pass. */
#include <stdio.h>
#include <string.h>

#include "shim/cli/cli.h"

#define HELP_COLUMN 26

static const struct cli_option directory_option = {
    "dir", "DIR", "the directory of the pool (default: $WEIGHTPOOL_DIR)"};
static const struct cli_option help_option = {"help", NULL, "show this text"};

static bool value_is_optional(const struct cli_option *option) {
    return option->value && option->value[0] == '[';
}

static void print_option(const struct cli_option *option) {
    bool spaced = option->value && !value_is_optional(option);
    int used =
        printf("  --%s%s%s", option->name, spaced ? " " : "", option->value ? option->value : "");
    printf("%*s%s\n", MAX(HELP_COLUMN - used, 1), "", option->help);
}

static _Noreturn void print_help(const struct cli_command *command) {
    printf("Usage: weightpool %s [OPTION]...%s%s\n\n%s\nOptions:\n", command->name,
           command->operands ? " " : "", command->operands ? command->operands : "",
           command->description);
    for (const struct cli_option *option = command->options; option && option->name; option++)
        if (option->help)
            print_option(option);
    print_option(&directory_option);
    print_option(&help_option);
    printf("\nExamples:\n%s", command->examples);
    exit(EXIT_SUCCESS);
}

/* `word` follows the dashes. */
static bool take_option(struct cli_arguments *arguments, const struct cli_option *option,
                        const char *word) {
    size_t length = strcspn(word, "=");
    if (strlen(option->name) != length || strncmp(word, option->name, length) != 0)
        return false;
    arguments->option = option->name;
    arguments->value = word[length] ? word + length + 1 : NULL;
    if (arguments->value && !option->value)
        cli_usage_error(arguments, "--%s takes no value", option->name);
    if (!arguments->value && option->value && !value_is_optional(option)) {
        if (!*arguments->next || strncmp(*arguments->next, "--", 2) == 0)
            cli_usage_error(arguments, "--%s needs a value", option->name);
        arguments->value = *arguments->next++;
    }
    return true;
}

static void set_directory(const struct cli_arguments *arguments) {
    const struct setting *setting = setting_of_flag("dir");
    char nothing[1];
    if (value_trim(arguments->value, nothing, sizeof nothing) ||
        !setting->parse(arguments->value, &settings))
        cli_bad_value(arguments, setting->accepted);
}

/* Operands are gathered over the words that have been read already. */
static void take_operand(struct cli_arguments *arguments, char *word) {
    if (!arguments->command->operands)
        cli_usage_error(arguments, "unexpected argument '%s'", word);
    arguments->operands[arguments->operand_count++] = word;
}

int cli_next_option(struct cli_arguments *arguments) {
    const struct cli_command *command = arguments->command;
    bool options_ended = false;
    while (*arguments->next) {
        char *word = *arguments->next++;
        if (options_ended || word[0] != '-' || !word[1]) {
            take_operand(arguments, word);
            options_ended |= command->operands_end_options;
            continue;
        }
        if (strcmp(word, "--") == 0) {
            options_ended = true;
            continue;
        }
        const char *name = word[1] == '-' ? word + 2 : "";
        for (int index = 0; command->options && command->options[index].name; index++)
            if (take_option(arguments, &command->options[index], name))
                return index;
        if (strcmp(word, "-h") == 0 || take_option(arguments, &help_option, name))
            print_help(command);
        if (!take_option(arguments, &directory_option, name))
            cli_usage_error(arguments, "unknown option '%.*s'", (int)strcspn(word, "="), word);
        set_directory(arguments);
        arguments->directory_given = true;
    }
    arguments->operands[arguments->operand_count] = NULL;
    return -1;
}

void cli_apply_variable(const char *flag) {
    const struct setting *setting = setting_of_flag(flag);
    const char *text = getenv(setting->variable);
    struct failure failure;
    if (text && !setting_apply(setting, text, &settings, &failure))
        cli_usage_error(NULL, "%s", failure.text);
}

void cli_bad_value(const struct cli_arguments *arguments, const char *expected) {
    cli_usage_error(arguments, "--%s '%.200s' is not valid: expected %s", arguments->option,
                    arguments->value, expected);
}

int64_t cli_duration(const struct cli_arguments *arguments) {
    int64_t duration = 0;
    if (!value_duration(arguments->value, &duration))
        cli_bad_value(arguments, "a time such as 90s, 5m or forever");
    return duration;
}

uint64_t cli_size(const struct cli_arguments *arguments) {
    uint64_t size = 0;
    /* As in a setting, a bare "40" was not meant as bytes. */
    struct amount amount = {0};
    if (!value_size(arguments->value, &size) ||
        (size && !(value_amount(arguments->value, &amount) && amount.bytes)))
        cli_bad_value(arguments, "a size such as 512MiB or 24GiB");
    return size;
}

uint64_t cli_count(const struct cli_arguments *arguments, uint64_t least, uint64_t most) {
    char digits[20] = "";
    bool valid = value_trim(arguments->value, digits, sizeof digits) && digits[0] &&
                 !digits[strspn(digits, "0123456789")];
    unsigned long long count = strtoull(digits, NULL, 10);
    if (!valid || count < least || count > most) {
        char expected[80];
        snprintf(expected, sizeof expected, "a whole number from %llu to %llu",
                 (unsigned long long)least, (unsigned long long)most);
        cli_bad_value(arguments, expected);
    }
    return count;
}
