/* `weightpool commit`. */

#include "shim/cli/cli.h"
#include "shim/cli/session.h"
#include "shim/cli/snapshot.h"

#define POLL_PERIOD 25
/* A row says this while its process has no keeper, and for up to one beat after it has found one.
 */
#define NO_KEEPER UINT64_MAX
#define LEDGER_LAG (SECOND / 2)
#define DEFAULT_TIMEOUT (120 * SECOND)

static const struct cli_option options[] = {
    {"timeout", "TIME", "give up after this (default: 2m)"},
    {0},
};

static bool is_pending(const struct ledger_row *row, uint64_t request) {
    return row->commits_done < request && row->commit_failed != request;
}

/* A process that trouble has made private says that it is done, so that nobody waits for it. */
static bool has_committed(const struct ledger_row *row, uint64_t request) {
    return row->commits_done >= request && row->commit_failed != request &&
           !(row->state == PROCESS_PRIVATE && row->trouble[0]);
}

static bool any_pending(const struct snapshot *snapshot, uint64_t request, int64_t waited) {
    for (size_t i = 0; i < snapshot->process_count; i++)
        if (is_pending(&snapshot->processes[i], request) ||
            (snapshot->processes[i].commits_done == NO_KEEPER && waited < LEDGER_LAG))
            return true;
    return snapshot->unreadable_rows;
}

static bool tell_outcome(const struct snapshot *snapshot, uint64_t request) {
    bool all_done = !snapshot->unreadable_rows;
    if (snapshot->unreadable_rows)
        cli_warn("%zu processes have no readable row in the ledger", snapshot->unreadable_rows);
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_row *row = &snapshot->processes[i];
        uint64_t shared = 0;
        for (uint32_t gpu = 0; gpu < row->gpu_count; gpu++)
            shared += row->gpus[gpu].shared_bytes;
        bool done = has_committed(row, request);
        if (done)
            cli_print("process %d shares %s", row->pid, text_gib(shared).text);
        else if (is_pending(row, request))
            cli_warn("process %d did not commit in time; it is %s", row->pid,
                     process_state_names[row->state]);
        else
            cli_warn("process %d could not commit: %s", row->pid,
                     row->trouble[0] ? row->trouble : "its stderr and `weightpool status` say why");
        all_done &= done;
    }
    if (all_done && !snapshot->process_count)
        cli_print("nothing to commit: no process uses the pool in %s", settings.directory);
    return all_done;
}

static int commit(struct cli_arguments *arguments) {
    int64_t timeout = DEFAULT_TIMEOUT;
    while (cli_next_option(arguments) >= 0)
        timeout = cli_duration(arguments);
    struct session session;
    struct failure failure;
    struct message message;
    message_init(&message, REQUEST_COMMIT);
    if (session_open(&session, &failure) != SESSION_OPEN ||
        !session_ask(&session, &message, &failure))
        cli_die("%s", failure.text);

    uint64_t request = message.body.pong.commit_requests;
    int64_t start = clock_now();
    struct snapshot snapshot;
    for (;;) {
        snapshot_take_processes(&snapshot, &session.directory);
        int64_t waited = clock_now() - start;
        if (!any_pending(&snapshot, request, waited) || waited >= timeout)
            break;
        snapshot_finish(&snapshot);
        if (session_has_ended(&session))
            cli_die("the keeper in %s stopped before every process had committed",
                    settings.directory);
        clock_sleep(POLL_PERIOD);
    }
    bool all_done = tell_outcome(&snapshot, request);
    snapshot_finish(&snapshot);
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
