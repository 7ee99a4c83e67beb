/* The `weightpool` command: a file or folder for each subcommand, and here what they have in
 * common. It reads the ledger and asks the keeper, and links nothing of the library's memory
 * layers.
 *
 * May call: base, settings, gpu, rules, digest, arbiter, trace, client, keeper.
 *
 * Lock: none. */
#pragma once

#include <jansson.h>
#include <stdlib.h>

#include "shim/arbiter/protocol.h"
#include "shim/base/log.h"
#include "shim/rules/reason.h"

#define EXIT_USAGE 2

struct cli_option {
    const char *name;  /* "timeout", for --timeout */
    const char *value; /* "TIME", or NULL for a switch. In brackets if only --name=VALUE gives it */
    const char *help;  /* NULL hides the option */
};

struct cli_arguments;

struct cli_command {
    const char *name;
    const char *summary;              /* one line, in `weightpool --help` */
    const char *operands;             /* "FILE...", or NULL if it takes none */
    const char *description;          /* lines of at most 80 characters, each ended by \n */
    const char *examples;             /* likewise, indented by two spaces */
    const struct cli_option *options; /* ends with {0}; --dir and --help need no entry */
    bool operands_end_options;        /* what follows the first operand is not ours */
    int (*run)(struct cli_arguments *arguments); /* returns the exit status */
};

struct cli_arguments {
    const struct cli_command *command;
    char **next;
    const char *option, *value; /* what cli_next_option() found; a switch has no value */
    char **operands;            /* ends with NULL; complete once the options are used up */
    int operand_count;
    bool directory_given;
};

/* Returns the next option's index in the command's table, or -1 after the last. It handles --help
 * and --dir (which sets settings.directory) itself, and exits on a usage error. Every command calls
 * it until it returns -1. */
int cli_next_option(struct cli_arguments *arguments);

/* The value of the option just found. Each exits if that is not valid. */
int64_t cli_duration(const struct cli_arguments *arguments);
uint64_t cli_size(const struct cli_arguments *arguments);
uint64_t cli_count(const struct cli_arguments *arguments, uint64_t least, uint64_t most);
_Noreturn void cli_bad_value(const struct cli_arguments *arguments, const char *expected);

/* Reads the variable of the setting with this flag into `settings`. Exits if it is not valid. */
void cli_apply_variable(const char *flag);

/* One line on stderr, in which users' text is made printable. */
PRINTF_LIKE(1) void cli_warn(const char *format, ...);
PRINTF_LIKE(1) _Noreturn void cli_die(const char *format, ...);
PRINTF_LIKE(2)
_Noreturn void cli_usage_error(const struct cli_arguments *arguments, const char *format, ...);

/* One line on stdout, likewise. It adds the newline. */
PRINTF_LIKE(1) void cli_print(const char *format, ...);

/* A line that says how much is not shared and why. `remedy` may be NULL. */
void cli_print_reason(const char *indent, enum reason reason, uint64_t bytes, const char *remedy);

/* Like text_gib(), but a small amount is in MiB and so never looks like none. */
struct short_text cli_size_text(uint64_t bytes);

/* A JSON string of any bytes. Invalid ones become U+FFFD. */
json_t *cli_json_text(const char *text);

void cli_json_set_count(json_t *object, const char *key, uint64_t count);

/* Prints the value on stdout and releases it. */
void cli_print_json(json_t *value);

/* reallocarray(), except that it exits when memory runs out. */
__attribute__((returns_nonnull)) void *cli_resize(void *items, size_t count, size_t size);

/* One zeroed object, likewise. */
__attribute__((returns_nonnull)) void *cli_allocate(size_t size);
