/* `weightpool commit`. */

#include "shim/arbiter/ledger.h"
#include "shim/cli/cli.h"
#include "shim/cli/session.h"
#include "shim/rules/thresholds.h"

#define DEFAULT_TIMEOUT (120 * SECOND)

static const struct cli_option options[] = {
    {"timeout", "TIME", "give up after this (default: 2m)"},
    {0},
};

struct target {
    int seat;
    struct ledger_row row;
    bool answered, gone;
};

/* They all settle at once. Returns whether any has yet to answer. */
static bool remind(struct ledger *ledger, struct target *targets, size_t count,
                   struct order order) {
    bool pending = false;
    for (struct target *next = targets; next < targets + count; next++) {
        if (next->answered || next->gone)
            continue;
        next->gone = !ledger_follow(ledger, next->seat, &next->row);
        if (next->gone)
            continue;
        next->answered = next->row.answer.order == order.id;
        pending |= !next->answered;
        ledger_post(ledger, next->seat, &next->row, order);
    }
    return pending;
}

static bool tell_outcome(const struct target *target) {
    const struct ledger_row *row = &target->row;
    uint64_t shared = 0;
    for (uint32_t gpu = 0; gpu < row->gpu_count; gpu++)
        shared += row->gpus[gpu].shared_bytes;
    const bool failed = row->answer.failed || (row->state == PROCESS_PRIVATE && row->trouble[0]);
    if (!target->answered)
        cli_warn("process %d did not commit in time; it is %s", row->pid,
                 process_state_names[row->state]);
    else if (failed)
        cli_warn("process %d could not commit: %s", row->pid,
                 row->trouble[0] ? row->trouble : "its stderr and `weightpool status` say why");
    else
        cli_print("process %d shares %s", row->pid, text_gib(shared).text);
    return target->answered && !failed;
}

static int commit(struct cli_arguments *arguments) {
    int64_t timeout = DEFAULT_TIMEOUT;
    while (cli_next_option(arguments) >= 0)
        timeout = cli_duration(arguments);
    struct session session;
    struct failure failure;
    if (session_open(&session, &failure) != SESSION_OPEN)
        cli_die("%s", failure.text);
    LEDGER_SCOPE(ledger, settings.directory);
    struct target *targets = NULL, next = {0};
    size_t count = 0;
    EACH_ROW (seat, &ledger, &next.row) {
        next.seat = seat;
        targets = cli_resize(targets, count + 1, sizeof *targets);
        targets[count++] = next;
    }
    const struct order order = {.id = digest_unique_id(), .kind = ORDER_COMMIT};
    for (const int64_t deadline = clock_now() + timeout;
         remind(&ledger, targets, count, order) && clock_now() < deadline;
         clock_sleep(POLL_INTERVAL))
        if (session_has_ended(&session))
            cli_die("the keeper in %s stopped before every process had committed",
                    settings.directory);
    bool all_done = ledger_explain_unreadable(&ledger, &failure);
    if (!all_done)
        cli_warn("%s", failure.text);
    else if (!count)
        cli_print("nothing to commit: no process uses the pool in %s", settings.directory);
    for (size_t i = 0; i < count; i++)
        all_done &= targets[i].gone || tell_outcome(&targets[i]);
    free(targets);
    session_close(&session);
    return all_done ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct cli_command commit_command = {
    .name = "commit",
    .summary = "make running processes share now, rewritten weights included",
    .description =
        "Asks every process of the pool to settle, and waits until each has. That also\n"
        "shares what they leave private by themselves: weights that were uploaded twice,\n"
        "and models under 32 MiB. Run it once the weights have stopped changing.\n",
    .examples = "  weightpool commit\n",
    .options = options,
    .run = commit,
};
