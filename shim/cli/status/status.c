/* `weightpool status`. */
#include "shim/cli/status/status.h"

#include <stdio.h>
#include <unistd.h>

#define CLEAR_SCREEN "\033[H\033[J"
#define SHORTEST_PERIOD 10

enum {
    OPTION_JSON,
    OPTION_PROMETHEUS,
    OPTION_CHECK,
    OPTION_EXPECT_SHARED,
    OPTION_MODEL,
    OPTION_WATCH,
    FORM_TEXT
};

static const struct cli_option options[] = {
    [OPTION_JSON] = {"json", NULL, "print JSON"},
    [OPTION_PROMETHEUS] = {"prometheus", NULL, "print Prometheus metrics"},
    [OPTION_CHECK] = {"check", NULL, "fail if there is no keeper, or a process has trouble"},
    [OPTION_EXPECT_SHARED] = {"expect-shared", "PART",
                              "with --check: each must hold this much of its weights once"},
    [OPTION_MODEL] = {"model", "MODEL", "with --check: look only at this model's processes"},
    [OPTION_WATCH] = {"watch", "[=TIME]", "show it again and again (default: every 1s)"},
    {0},
};

struct choices {
    int form; /* the option that chose it, or FORM_TEXT */
    double expected;
    struct model_selector selector;
    int64_t period; /* or 0 */
};

static double parse_part(const struct cli_arguments *arguments) {
    struct amount amount = {0};
    if (value_choice(arguments->value, (const char *const[]){"0", "0%"}, 2) < 0 &&
        (!value_amount(arguments->value, &amount) || amount.bytes))
        cli_bad_value(arguments, "a part such as 90% or 0.9");
    return amount.fraction;
}

static void parse_choices(struct cli_arguments *arguments, struct choices *choices) {
    for (int option; (option = cli_next_option(arguments)) >= 0;) {
        if (option == OPTION_EXPECT_SHARED) {
            choices->expected = parse_part(arguments);
        } else if (option == OPTION_MODEL) {
            model_selector_parse(&choices->selector, arguments);
        } else if (option == OPTION_WATCH) {
            choices->period = arguments->value ? cli_duration(arguments) : SECOND;
            if (choices->period < SHORTEST_PERIOD)
                cli_bad_value(arguments, "a time of at least 10ms");
        } else if (choices->form == FORM_TEXT || choices->form == option) {
            choices->form = option;
        } else {
            cli_usage_error(arguments, "--%s and --%s exclude each other",
                            options[choices->form].name, options[option].name);
        }
    }
    bool checks = choices->form == OPTION_CHECK;
    if (!checks && (choices->expected >= 0 || choices->selector.text[0]))
        cli_usage_error(arguments, "--expect-shared and --model need --check");
    if (checks && choices->period)
        cli_usage_error(arguments, "--check and --watch exclude each other");
}

/* Under --watch a reader of the stream gets one object a line. */
static void print_json(json_t *value, bool one_line) {
    if (!one_line || !value) {
        cli_print_json(value);
        return;
    }
    json_dumpf(value, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
    json_decref(value);
}

static bool show(const struct choices *choices) {
    struct snapshot snapshot;
    struct failure failure;
    bool well = snapshot_take(&snapshot, &failure);
    struct cards cards = {0};
    /* A probe should not wait for NVML, and JSON lists only the GPUs of the pool. */
    if (choices->form != OPTION_CHECK && (choices->form != OPTION_JSON || snapshot.gpu_count))
        cards_measure(&cards);
    status_add_swapped_models(&snapshot);
    if (choices->period && isatty(STDOUT_FILENO))
        fputs(CLEAR_SCREEN, stdout);
    if (choices->form == OPTION_CHECK) {
        well = well && status_check(&snapshot, &choices->selector, choices->expected, &failure);
        if (well)
            cli_print("ok");
    } else if (choices->form == OPTION_PROMETHEUS) {
        status_print_metrics(&snapshot, &cards);
    } else if (choices->form == OPTION_JSON) {
        print_json(status_json(&snapshot, &cards), choices->period);
    } else if (well || snapshot.process_count) {
        status_print_text(&snapshot, &cards);
    }
    if (!well)
        cli_warn("%s", failure.text);
    else if (snapshot.unreadable.text[0])
        cli_warn("%s", snapshot.unreadable.text);
    snapshot_finish(&snapshot);
    return well;
}

static int status(struct cli_arguments *arguments) {
    struct choices choices = {.form = FORM_TEXT, .expected = -1};
    parse_choices(arguments, &choices);
    bool well = show(&choices);
    while (choices.period && fflush(stdout) == 0) {
        clock_sleep(choices.period);
        if (choices.form != OPTION_JSON)
            putchar('\n');
        well = show(&choices);
    }
    return well ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct cli_command status_command = {
    .name = "status",
    .summary = "show what is shared, and why the rest is not",
    .description =
        "Shows the pool by GPU, model and process. nvidia-smi lists shared weights under\n"
        "no process, so this is where to see them.\n",
    .examples = "  weightpool status --watch\n"
                "  weightpool status --json | jq '.gpus[].saved_bytes'\n"
                "  weightpool status --check --expect-shared 90%\n",
    .options = options,
    .run = status,
};
