/* `weightpool plan` */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/cli/cli.h"
#include "shim/cli/gpus/inventory.h"
#include "shim/cli/plan/document.h"
#include "shim/cli/plan/measure.h"
#include "shim/cli/plan/policy.h"
#include "shim/cli/plan/show.h"

#define JOINED_CAPACITY (2 * (size_t)PATH_MAX)

static struct plan *read_plan(const char *path, struct plan_error *error) {
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    if (!file) {
        plan_fail(error, 0, NULL, "%m");
        return NULL;
    }
    /* One byte more than is allowed shows that there is too much, even of an endless stream. */
    char *bytes = cli_allocate(MAX_DOCUMENT_SIZE + 1);
    size_t size = fread(bytes, 1, MAX_DOCUMENT_SIZE + 1, file);
    struct plan *plan = NULL;
    if (ferror(file))
        plan_fail(error, 0, NULL, "%m");
    else
        plan = plan_parse(bytes, size, error);
    free(bytes);
    fclose(file);
    return plan;
}

/* A relative path starts from the plan's folder, or from ours if the plan came through a pipe. */
static void locate(const char *plan_path, const char *path, char out[JOINED_CAPACITY]) {
    char *target = realpath(plan_path, NULL);
    const char *slash =
        target && strcmp(plan_path, "/dev/stdin") != 0 ? strrchr(plan_path, '/') : NULL;
    int folder_length = slash && path[0] != '/' ? (int)(slash + 1 - plan_path) : 0;
    snprintf(out, JOINED_CAPACITY, "%.*s%s", folder_length, plan_path, path);
    free(target);
}

static bool measure_stage(struct stage *stage, const char *plan_path, struct plan_error *error) {
    char path[JOINED_CAPACITY];
    locate(plan_path, stage->weights_path, path);
    char *canonical = realpath(path, NULL);
    if (!canonical)
        return plan_fail(error, stage->weights_line, stage,
                         "weights: neither a size such as 60GiB nor a path: %.300s: %m", path);
    free(stage->weights_path);
    stage->weights_path = canonical;
    /* By the name that was given: the parts of a split file may be links to blobs. */
    struct failure failure;
    return measure_weights(path, &stage->weights_bytes, &failure) ||
           plan_fail(error, stage->weights_line, stage, "weights: %s", failure.text);
}

static bool take_visible_cards(struct plan *plan, const struct stage *first_user,
                               struct plan_error *error) {
    struct inventory *inventory = inventory_take();
    bool known = inventory->count > 0;
    for (size_t i = 0; i < inventory->count; i++) {
        known &= inventory->gpus[i].usable_bytes > 0;
        plan->cards[i].bytes = (uint64_t)inventory->gpus[i].usable_bytes;
        memcpy(plan->cards[i].uuid, inventory->gpus[i].uuid, sizeof plan->cards[i].uuid);
    }
    plan->card_count = inventory->count;
    for (size_t i = 0; !known && i < inventory->problem_count; i++)
        cli_warn("%s", inventory->problems[i].text);
    free(inventory);
    return known ||
           plan_fail(error, first_user->gpu_line, first_user,
                     "%s: list the GPUs at the top of the file, as in 'gpus: [80GiB, 80GiB]'",
                     plan->card_count ? "a GPU does not tell its size" : "no GPU is visible");
}

static bool resolve(struct plan *plan, const char *plan_path, struct plan_error *error) {
    for (struct stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
        if (stage->weights_path && !measure_stage(stage, plan_path, error))
            return false;
        if (!stage->weights_path && stage->weights_bytes && stage->weights_bytes < MIB)
            cli_warn("%s, line %zu, stage '%s': weights: taken as %" PRIu64 " bytes; for a count "
                     "of parameters give their size, such as 14GiB, and for a folder ./NAME",
                     plan_path, stage->weights_line, stage->name, stage->weights_bytes);
        if (stage->rank_count && !plan->card_count && !take_visible_cards(plan, stage, error))
            return false;
    }
    return plan_complete(plan, error);
}

static bool ask_policy(const struct plan *plan, const char *plan_path, json_t *report,
                       struct verdict *verdict, struct plan_error *error) {
    /* A bare name is a file beside the plan if there is one, and else a command. */
    char path[JOINED_CAPACITY], relative[PATH_MAX + 2];
    bool bare = !strchr(plan->policy, '/');
    snprintf(relative, sizeof relative, "%s%s", bare ? "./" : "", plan->policy);
    locate(plan_path, relative, path);
    struct failure failure;
    if (!policy_ask(bare && access(path, F_OK) != 0 ? plan->policy : path, report, verdict,
                    &failure))
        return plan_fail(error, plan->policy_line, NULL, "cannot run the policy: %s", failure.text);
    json_object_set_new(report, "policy",
                        json_pack("{sb so}", "accepted", verdict->accepted, "output",
                                  cli_json_text(verdict->output)));
    return true;
}

static void explain_overload(const struct placement *placement) {
    for (size_t gpu = 0; gpu < placement->plan->card_count; gpu++) {
        const struct load *load = &placement->loads[gpu];
        if (!load->fits)
            cli_warn("GPU %zu does not fit: the total is %s and the limit %s, %" PRIu64
                     " MiB too much",
                     gpu, text_gib(load->total_bytes).text, text_gib(load->limit_bytes).text,
                     (load->total_bytes - load->limit_bytes + MIB - 1) / MIB);
    }
}

static void explain_verdict(struct verdict *verdict) {
    if (!verdict->accepted)
        cli_warn("the policy rejected the plan (%s)", verdict->ending);
    char *rest = NULL;
    for (const char *line = strtok_r(verdict->output, "\r\n", &rest); line;
         line = strtok_r(NULL, "\r\n", &rest))
        cli_warn("policy: %s", line);
}

static int refuse(const char *path, const struct plan_error *error) {
    char place[LABEL_CAPACITY + 64] = "";
    if (error->line)
        text_append(place, sizeof place, ", line %zu", error->line);
    if (error->stage[0])
        text_append(place, sizeof place, ", stage '%s'", error->stage);
    cli_warn("%s%s: %s", path, place, error->failure.text);
    return EXIT_USAGE;
}

static int judge(const struct plan *plan, const char *path, bool json) {
    struct placement *placement = placement_create(plan);
    json_t *report = placement_json(placement);
    json_object_set_new(report, "policy", json_null());
    struct verdict verdict = {.accepted = true};
    struct plan_error error;
    int status = EXIT_SUCCESS;
    if (plan->policy && !ask_policy(plan, path, report, &verdict, &error)) {
        status = refuse(path, &error);
    } else {
        if (json)
            cli_print_json(json_incref(report));
        else
            placement_print(placement);
        explain_overload(placement);
        explain_verdict(&verdict);
        status = placement->fits && verdict.accepted ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    if (status == EXIT_SUCCESS && !json)
        puts("\nThe plan fits.");
    json_decref(report);
    placement_destroy(placement);
    return status;
}

static int run_plan(struct cli_arguments *arguments) {
    bool json = false;
    while (cli_next_option(arguments) >= 0)
        json = true;
    if (arguments->operand_count != 1)
        cli_usage_error(arguments, "expected one FILE");
    const char *path = arguments->operands[0];
    struct plan_error error;
    struct plan *plan = read_plan(path, &error);
    int status =
        plan && resolve(plan, path, &error) ? judge(plan, path, json) : refuse(path, &error);
    plan_destroy(plan);
    return status;
}

const struct cli_command plan_command = {
    .name = "plan",
    .summary = "check that a set of servers fits on the GPUs",
    .operands = "FILE",
    .description = "Reads a plan in YAML or JSON (- is stdin), adds up what it needs of each GPU,\n"
                   "and prints the prefix that starts each stage. It starts no server.\n\n"
                   "  max_memory_fraction: 0.95    # of each GPU; default 1\n"
                   "  gpus: [80GiB, 80GiB]         # default: the GPUs that are visible\n"
                   "  policy: ./check-plan         # gets the plan as JSON, and may reject it\n"
                   "  stages:\n"
                   "    - {name: chat, gpu: [0, 1], tp_size: 2, weights: 60GiB, memory: 30%,\n"
                   "       model: qwen, stream_to: [tts]}\n"
                   "    - {name: tts, gpu: 0, replicas: 2, weights: tts.gguf, memory: 8GiB}\n\n"
                   "The exit status is 0 if it fits, 1 if it does not or the policy rejects it,\n"
                   "and 2 if the file is wrong.\n",
    .examples = "  weightpool plan plan.yaml\n"
                "  weightpool plan plan.yaml --json\n",
    .options = (const struct cli_option[]){{"json", NULL, "print JSON"}, {0}},
    .run = run_plan,
};
