/* `weightpool wait`. */

#include "shim/arbiter/protocol.h"
#include "shim/cli/selector.h"
#include "shim/cli/snapshot.h"

#define POLL_PERIOD 50
#define NOTICE_AFTER (5 * SECOND)
#define NOTICE_PERIOD (30 * SECOND)

enum {
    OPTION_MODEL,
    OPTION_TIMEOUT
};

static const struct cli_option options[] = {
    [OPTION_MODEL] = {"model", "MODEL", "a label, or a model's file or folder (default: any)"},
    [OPTION_TIMEOUT] = {"timeout", "TIME",
                        "give up after this (default: $WEIGHTPOOL_TIMEOUT, 10m)"},
    {0},
};

/* A process waits for another's load from inside its own. */
static bool is_loading(const struct ledger_row *row) {
    bool loading = row->state == PROCESS_LOADING || row->state == PROCESS_WAITING;
    for (uint32_t gpu = 0; gpu < row->gpu_count; gpu++)
        loading |= ledger_is_writer(&row->gpus[gpu]);
    return loading;
}

static bool sleeps_with_weights(const struct ledger_row *row) {
    bool any = false;
    for (uint32_t gpu = 0; gpu < row->gpu_count; gpu++)
        any |= row->gpus[gpu].shared_bytes > 0;
    return any && row->state == PROCESS_SWAPPED;
}

/* Then what the pool lacks of the model there is in that process's host memory. */
static bool sleeps_on(const struct snapshot *snapshot, struct digest model, struct gpu_id gpu) {
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_row *row = &snapshot->processes[i];
        if (!digest_equal(row->model, model) || !sleeps_with_weights(row))
            continue;
        for (uint32_t index = 0; index < row->gpu_count; index++)
            if (gpu_id_equal(row->gpus[index].id, gpu))
                return true;
    }
    return false;
}

/* The ledger counts too, since the keeper cannot know of a rank that has committed nothing yet. */
static bool is_whole(const struct snapshot *snapshot, struct digest model, struct failure *why) {
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_row *row = &snapshot->processes[i];
        if (digest_equal(row->model, model) && is_loading(row))
            return fail(why, "process %d is loading %s", row->pid, row->label);
    }
    for (size_t i = 0; i < snapshot->model_count; i++) {
        const struct model_listing *row = &snapshot->models[i];
        if (digest_equal(row->model, model) && !row->ready && !sleeps_on(snapshot, model, row->gpu))
            return fail(why, "only a part of %s is on %s", row->label,
                        text_uuid(row->gpu.bytes).text);
    }
    return true;
}

static bool is_ready(const struct snapshot *snapshot, const struct model_selector *selector,
                     struct failure *why) {
    if (!snapshot->keeper_running)
        return false;
    fail(why, "the pool in %s has no such model", settings.directory);
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_row *row = &snapshot->processes[i];
        if (!model_selector_matches(selector, row->model, row->label))
            continue;
        if (!sleeps_with_weights(row))
            fail(why, "process %d is %s%s%s", row->pid, process_state_names[row->state],
                 row->trouble[0] ? ": " : "", row->trouble);
        else if (is_whole(snapshot, row->model, why))
            return true;
    }
    for (size_t i = 0; i < snapshot->model_count; i++) {
        const struct model_listing *row = &snapshot->models[i];
        if (model_selector_matches(selector, row->model, row->label) &&
            is_whole(snapshot, row->model, why))
            return true;
    }
    return false;
}

static int wait_for_model(struct cli_arguments *arguments) {
    struct model_selector selector = {0};
    int64_t timeout = -1;
    for (int option; (option = cli_next_option(arguments)) >= 0;) {
        if (option == OPTION_MODEL)
            model_selector_parse(&selector, arguments);
        else
            timeout = cli_duration(arguments);
    }
    if (timeout < 0) {
        cli_apply_variable("timeout");
        timeout = settings.timeout;
    }
    const char *name = selector.text[0] ? selector.text : "a model";
    int64_t start = clock_now(), next_notice = start + NOTICE_AFTER;
    for (;;) {
        /* Even a refusal may pass: `keep --group` opens the directory only when it starts. */
        struct snapshot snapshot;
        struct failure why = {""};
        bool ready = snapshot_take(&snapshot, &why) && is_ready(&snapshot, &selector, &why);
        snapshot_finish(&snapshot);
        if (ready)
            return EXIT_SUCCESS;
        int64_t now = clock_now();
        if (now - start >= timeout)
            cli_die("gave up waiting for %s after %g s: %s", name, (double)timeout / SECOND,
                    why.text);
        if (now >= next_notice) {
            cli_warn("waiting for %s: %s", name, why.text);
            next_notice = now + NOTICE_PERIOD;
        }
        clock_sleep(MIN(POLL_PERIOD, start + timeout - now));
        model_selector_refresh(&selector);
    }
}

const struct cli_command wait_command = {
    .name = "wait",
    .summary = "wait until a model is in the pool",
    .description =
        "Returns once the whole model is in the pool and no process is still loading it.\n"
        "What a process has swapped out counts as there.\n"
        "It may be started before the keeper, and before the directory exists.\n",
    .examples = "  weightpool wait --model model.gguf --timeout 5m\n"
                "  weightpool wait --model chat && start-more-replicas\n",
    .options = options,
    .run = wait_for_model,
};
