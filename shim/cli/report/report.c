/* `weightpool report`. */
#include <inttypes.h>
#include <string.h>

#include "shim/cli/report/summary.h"
#include "shim/cli/report/timeline.h"

#define MOST_REPLICAS 4096

enum {
    OPTION_REPLICAS,
    OPTION_JSON,
    OPTION_CHROME
};

static const struct cli_option options[] = {
    [OPTION_REPLICAS] = {"replicas", "N", "work out the memory for this many replicas"},
    [OPTION_JSON] = {"json", NULL, "print JSON"},
    [OPTION_CHROME] = {"chrome", NULL, "print a timeline for Perfetto instead"},
    {0},
};

/* Without `replay` the events go to the timeline. Returns false if a line is cut short. */
static bool read_trace(const char *path, int number, struct replay *replay) {
    bool is_input = strcmp(path, "-") == 0;
    struct reader reader = {.file = is_input ? stdin : fopen(path, "re")};
    if (!reader.file)
        cli_die("cannot open %s: %m", path);
    const char *name = is_input ? "standard input" : path;
    struct event event;
    struct failure failure;
    enum reader_outcome outcome;
    bool empty = true, whole = true;
    while ((outcome = reader_next(&reader, &event, &failure)) != READER_END) {
        if (outcome == READER_CUT) {
            cli_warn("%s:%" PRIu64 ": %s; the whole lines are used", name, reader.line,
                     failure.text);
            whole = false;
            continue;
        }
        if (outcome == READER_FAILED || (replay && !replay_event(replay, &event, &failure)))
            cli_die("%s:%" PRIu64 ": %s", name, reader.line, failure.text);
        if (!replay)
            timeline_add(&event, number);
        empty = false;
    }
    if (empty)
        cli_die("%s %s, so it is no trace", name, whole ? "is empty" : "has no whole line");
    if (replay)
        replay_end_file(replay);
    reader_finish(&reader);
    if (!is_input)
        fclose(reader.file);
    return whole;
}

static int report(struct cli_arguments *arguments) {
    uint64_t replicas = 0;
    bool as_json = false, as_timeline = false;
    for (int option; (option = cli_next_option(arguments)) >= 0;) {
        if (option == OPTION_REPLICAS)
            replicas = cli_count(arguments, 1, MOST_REPLICAS);
        as_json |= option == OPTION_JSON;
        as_timeline |= option == OPTION_CHROME;
    }
    if (as_timeline && (as_json || replicas))
        cli_usage_error(arguments, "--chrome goes with no other option");
    if (!arguments->operand_count)
        cli_usage_error(arguments, "no trace to read");

    struct replay replay = {0};
    bool whole = true;
    if (as_timeline)
        timeline_begin();
    for (int i = 0; i < arguments->operand_count; i++)
        whole &= read_trace(arguments->operands[i], i, as_timeline ? NULL : &replay);
    if (as_timeline)
        timeline_end();
    else if (as_json)
        cli_print_json(summary_json(replay.portraits, replay.portrait_count, replicas));
    else
        summary_print(replay.portraits, replay.portrait_count, replicas);
    free(replay.portraits);
    return whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct cli_command report_command = {
    .name = "report",
    .summary = "say from a trace what can be shared, and what that saves",
    .operands = "FILE...",
    .description =
        "Reads traces (- is stdin), and says for each model how much is shareable, why the\n"
        "rest is not, and what several replicas would need. It needs no GPU.\n",
    .examples = "  weightpool run --mode trace --trace load.jsonl -- llama-server -m model.gguf\n"
                "  weightpool report load.jsonl --replicas 6\n"
                "  weightpool report --chrome load.jsonl > timeline.json\n",
    .options = options,
    .run = report,
};
