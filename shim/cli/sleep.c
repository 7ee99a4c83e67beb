/* `weightpool sleep` and `weightpool wake`. */
#include "shim/arbiter/protocol.h"
#include "shim/cli/selector.h"
#include "shim/client/neighbours.h"

#define DEFAULT_TIMEOUT (120 * SECOND)
#define RETRY_PERIOD 250

enum {
    OPTION_MODEL,
    OPTION_GPU,
    OPTION_TIMEOUT
};

static const struct cli_option options[] = {
    [OPTION_MODEL] = {"model", "MODEL", "only this model: a label, or its file or folder"},
    [OPTION_GPU] = {"gpu", "GPU", "only on this GPU: an index or a UUID"},
    [OPTION_TIMEOUT] = {"timeout", "TIME", "give up after this (default: 2m)"},
    {0},
};

struct choices {
    struct order order;
    struct model_selector selector;
    int64_t deadline;
};

struct target {
    int seat;
    struct ledger_row row;
    bool answered, gone;
};

static bool is_chosen(const struct choices *choices, const struct ledger_row *row) {
    const struct notice *notice = &row->notice;
    bool uses_gpu = false;
    for (uint32_t i = 0; i < notice->gpu_count; i++)
        uses_gpu |= gpu_id_selects(choices->order.gpu, notice->gpus[i]);
    return uses_gpu && notice->standing.swaps &&
           model_selector_matches(&choices->selector, row->model, row->label);
}

/* Work that keeps it awake may end at any moment. */
static bool is_busy(const struct choices *choices, const struct notice *notice) {
    return choices->order.kind == ORDER_SLEEP && notice->standing.ready_at &&
           notice_on(notice, choices->order.gpu).resident_bytes && !notice->obstacle[0];
}

static void give_order(struct ledger *ledger, const struct choices *choices,
                       struct target *target) {
    struct order order = choices->order;
    order.id = digest_unique_id();
    target->answered = false;
    for (bool done = false; !done && !target->gone && clock_now() < choices->deadline;) {
        struct ledger_row row = target->row;
        done = neighbours_order(ledger, target->seat, &row, order, choices->deadline);
        target->gone = !ledger_follow(ledger, target->seat, &row);
        if (!target->gone && (done || !target->answered))
            target->row = row;
        target->answered |= done;
        if (done)
            order.id = digest_unique_id();
        done &= !is_busy(choices, &target->row.notice);
        if (!done)
            clock_sleep(RETRY_PERIOD);
    }
}

/* A wake is answered when it has its place in the queue. */
static void await_turn(struct ledger *ledger, const struct choices *choices,
                       struct target *target) {
    while (target->answered && !target->gone && target->row.notice.standing.waiting_since &&
           clock_now() < choices->deadline) {
        clock_sleep(POLL_INTERVAL);
        target->gone = !ledger_follow(ledger, target->seat, &target->row);
    }
}

static const char *why_awake(const struct notice *notice) {
    if (notice->obstacle[0])
        return notice->obstacle;
    return notice->standing.ready_at
               ? "it has work for the GPU"
               : "a process that is busy, or does not allow swapping, uses those weights";
}

static bool tell_outcome(const struct choices *choices, const struct target *target) {
    const struct notice *notice = &target->row.notice;
    const struct stake on = notice_on(notice, choices->order.gpu);
    const bool sleeps = choices->order.kind == ORDER_SLEEP;
    const uint64_t left = sleeps ? on.resident_bytes : on.swapped_bytes;
    const char *cause = sleeps                           ? why_awake(notice)
                        : notice->standing.waiting_since ? "it waits for its turn"
                                                         : "the GPU has no room for it";
    if (target->gone)
        cli_warn("process %d (%s) has ended", target->row.pid, target->row.label);
    else if (!target->answered)
        cli_warn("process %d (%s) did not answer in time", target->row.pid, target->row.label);
    else if (left)
        cli_warn("process %d (%s) still has %s %s: %s", target->row.pid, target->row.label,
                 cli_size_text(left).text, sleeps ? "on the GPU" : "in host memory", cause);
    else if (sleeps)
        cli_print("process %d (%s) has swapped out %s", target->row.pid, target->row.label,
                  cli_size_text(on.swapped_bytes).text);
    else
        cli_print("process %d (%s) is awake", target->row.pid, target->row.label);
    return !target->gone && target->answered && !left;
}

static int run(struct cli_arguments *arguments, enum order_kind kind) {
    struct choices choices = {.order.kind = kind, .deadline = DEFAULT_TIMEOUT};
    for (int option; (option = cli_next_option(arguments)) >= 0;)
        if (option == OPTION_MODEL)
            model_selector_parse(&choices.selector, arguments);
        else if (option == OPTION_GPU)
            choices.order.gpu = gpu_selector_parse(arguments);
        else
            choices.deadline = cli_duration(arguments);
    choices.deadline += clock_now();

    LEDGER_SCOPE(ledger, settings.directory);
    struct target *targets = NULL;
    size_t count = 0;
    for (struct target next = {0}; (next.seat = ledger_next(&ledger, next.seat, &next.row)) >= 0;
         next.seat++)
        if (is_chosen(&choices, &next.row)) {
            targets = cli_resize(targets, count + 1, sizeof *targets);
            targets[count++] = next;
        }
    if (!count)
        cli_die("no process%s%s in %s allows swapping (WEIGHTPOOL_SWAP)",
                choices.selector.text[0] ? " of " : "", choices.selector.text, settings.directory);
    for (size_t i = 0; i < count; i++) {
        give_order(&ledger, &choices, &targets[i]);
        if (kind == ORDER_WAKE)
            await_turn(&ledger, &choices, &targets[i]);
    }
    /* Shared weights go only once all their users are asleep, which the first ones could not know.
     */
    for (size_t i = 0; i + 1 < count && kind == ORDER_SLEEP; i++)
        if (notice_on(&targets[i].row.notice, choices.order.gpu).resident_bytes)
            give_order(&ledger, &choices, &targets[i]);
    /* A later wake may have swapped out an earlier one. */
    for (size_t i = 0; i + 1 < count && kind == ORDER_WAKE; i++)
        targets[i].gone |= !ledger_follow(&ledger, targets[i].seat, &targets[i].row);
    bool all_done = true;
    for (size_t i = 0; i < count; i++)
        all_done &= tell_outcome(&choices, &targets[i]);
    free(targets);
    return all_done ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_sleep(struct cli_arguments *arguments) {
    return run(arguments, ORDER_SLEEP);
}

static int run_wake(struct cli_arguments *arguments) {
    return run(arguments, ORDER_WAKE);
}

const struct cli_command sleep_command = {
    .name = "sleep",
    .summary = "swap idle processes out to host memory now",
    .description =
        "Has the processes that allow swapping (WEIGHTPOOL_SWAP) move their GPU memory to\n"
        "the host, and waits until they have. Each comes back at its next request.\n",
    .examples = "  weightpool sleep --model model.gguf\n",
    .options = options,
    .run = run_sleep,
};

const struct cli_command wake_command = {
    .name = "wake",
    .summary = "bring swapped processes back to the GPU now",
    .description = "Brings swapped memory back ahead of the next request, and waits until it is\n"
                   "there. It waits for its turn, as a request would.\n",
    .examples = "  weightpool wake --model model.gguf\n",
    .options = options,
    .run = run_wake,
};
