// Any words, each ended by a NUL, as the arguments of a command that has every kind of option, and
// of `weightpool metrics`, which then listens nowhere.
#include "tests/fuzz/fuzz.h"

#include <setjmp.h>

#include "shim/cli/cli.h"
#include "shim/cli/metrics/http.h"

#define MOST_WORDS 16

extern const struct cli_command metrics_command;

static jmp_buf *_Atomic ending;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
_Noreturn void __real_exit(int status);
_Noreturn void __wrap_exit(int status);

void __wrap_exit(int status) {
    if (!ending)
        __real_exit(status);
    assert(status == EXIT_SUCCESS || status == EXIT_USAGE);
    longjmp(*ending, 1);
}
// NOLINTEND(bugprone-reserved-identifier)

void http_serve(const char *host, const char *port, const struct http_page *page) {
    (void)page;
    assert(*host && *port && strtoul(port, NULL, 10) <= UINT16_MAX);
}

static const struct cli_option options[] = {
    {"size", "SIZE", ""}, {"count", "N", ""}, {"time", "[=TIME]", ""}, {"switch", NULL, ""}, {0}};

static int read_options(struct cli_arguments *arguments) {
    for (int option; (option = cli_next_option(arguments)) >= 0;)
        if (option == 0)
            assert(cli_size(arguments) <= INT64_MAX);
        else if (option == 1)
            assert(cli_count(arguments, 1, 100) - 1 < 100);
        else if (arguments->value)
            assert(cli_duration(arguments) >= 0);
    return EXIT_SUCCESS;
}

static const struct cli_command any_command = {.name = "any",
                                               .operands = "WORD...",
                                               .description = "",
                                               .examples = "",
                                               .options = options,
                                               .run = read_options};

static void run(const struct cli_command *command, char *const *words) {
    static char *copy[MOST_WORDS + 1];
    static struct cli_arguments arguments;
    static jmp_buf place;
    memcpy(copy, words, sizeof copy);
    arguments = (struct cli_arguments){.command = command, .next = copy, .operands = copy};
    ending = &place;
    if (!setjmp(place))
        command->run(&arguments);
    ending = NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    struct input input = {bytes, size};
    char *words[MOST_WORDS + 1] = {0};
    for (int i = 0; i < MOST_WORDS && input.size; i++)
        words[i] = take_text(&input);
    run(&any_command, words);
    run(&metrics_command, words);
    for (int i = 0; i < MOST_WORDS; i++)
        free(words[i]);
    return 0;
}
