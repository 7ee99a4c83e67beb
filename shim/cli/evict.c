/* `weightpool evict`. */
#include "shim/arbiter/protocol.h"
#include "shim/cli/selector.h"
#include "shim/cli/session.h"
#include "shim/cli/snapshot.h"
#include "shim/client/neighbours.h"

/* A client counts as dead a little before the kernel has closed its own handles of the memory. */
#define TEARDOWN_TIME 500
/* The keeper serves nobody else while it frees memory. */
#define BATCH_BYTES GIB

enum {
    OPTION_GPU,
    OPTION_MODEL,
    OPTION_VERDICTS
};

static const struct cli_option options[] = {
    [OPTION_GPU] = {"gpu", "GPU", "only on this GPU: an index or a UUID"},
    [OPTION_MODEL] = {"model", "MODEL", "only this model: a label, or its file or folder"},
    [OPTION_VERDICTS] = {"verdicts", NULL, "also forget which kernels read and which write"},
    {0},
};

static void ask(const struct session *session, struct message *message) {
    struct failure failure;
    if (!session_ask(session, message, &failure))
        cli_die("%s", failure.text);
}

static uint64_t evict_from(const struct session *session, struct gpu_id gpu, struct digest model) {
    struct message message;
    uint64_t freed = 0;
    do {
        message_init(&message, REQUEST_EVICT);
        message.body.evict = (struct evict_request){gpu, model, .bytes = BATCH_BYTES};
        ask(session, &message);
        freed += message.body.evicted.bytes;
    } while (message.body.evicted.bytes >= BATCH_BYTES);
    return freed;
}

static void wait_for_the_dead(const struct session *session) {
    struct usage_reply usage;
    struct failure failure;
    if (!session_usage(session, &usage, &failure))
        cli_die("%s", failure.text);
    if (usage.since_death < TEARDOWN_TIME)
        clock_sleep(TEARDOWN_TIME - usage.since_death);
}

static void evict_selected(const struct session *session, struct gpu_id gpu,
                           const struct model_selector *selector) {
    struct model_listing *models = NULL;
    size_t count = 0;
    struct failure failure;
    if (!session_list_models(session, &models, &count, &failure))
        cli_die("%s", failure.text);
    uint64_t freed = 0;
    bool found = false, in_use = false;
    for (size_t i = 0; i < count; i++) {
        const struct model_listing *row = &models[i];
        if (!model_selector_matches(selector, row->model, row->label) ||
            !gpu_id_selects(gpu, row->gpu))
            continue;
        found = true;
        in_use |= row->idle_bytes < row->bytes;
        if (selector->text[0])
            freed += evict_from(session, row->gpu, row->model);
    }
    free(models);
    if (!selector->text[0])
        freed = evict_from(session, gpu, (struct digest){0});
    if (freed)
        wait_for_the_dead(session);
    if (!found && selector->text[0])
        cli_print("nothing to evict: the pool has no model %s%s", selector->text,
                  gpu_id_equal(gpu, (struct gpu_id){0}) ? "" : " on that GPU");
    else
        cli_print("evicted %s%s", text_gib(freed).text,
                  in_use ? "; weights that live processes use stay" : "");
}

static uint64_t pinned_bytes(void) {
    struct snapshot snapshot;
    snapshot_take(&snapshot, FAILURE_IGNORED);
    const uint64_t bytes = snapshot_pinned_bytes(&snapshot);
    snapshot_finish(&snapshot);
    return bytes;
}

/* A process that has woken keeps the host copy of its weights, to swap out faster the next time. */
static void evict_spares(struct gpu_id gpu, const struct model_selector *selector) {
    const uint64_t before = pinned_bytes();
    const struct order order = {.id = digest_unique_id(), .kind = ORDER_DROP_SPARES, .gpu = gpu};
    LEDGER_SCOPE(ledger, settings.directory);
    struct ledger_row row;
    EACH_ROW (seat, &ledger, &row) {
        if (!row.pinned.spare_bytes || !model_selector_matches(selector, row.model, row.label))
            continue;
        struct ledger_row answered = row;
        if (!neighbours_order(&ledger, seat, &answered, order, clock_now() + CALL_PATIENCE))
            cli_warn("process %d (%s) did not answer, and keeps its spare copies in host memory",
                     row.pid, row.label);
    }
    const uint64_t freed = before ? excess(before, pinned_bytes()) : 0;
    if (freed)
        cli_print("freed %s of spare copies in host memory", cli_size_text(freed).text);
}

static void forget_verdicts(const struct session *session) {
    struct message message;
    struct failure failure;
    message_init(&message, REQUEST_FORGET_SLOTS);
    if (session_ask(session, &message, &failure))
        cli_print("cleared the verdicts on kernels; running processes keep their own");
    else
        cli_die("%s", failure.text);
}

static int evict(struct cli_arguments *arguments) {
    struct model_selector selector = {0};
    struct gpu_id gpu = {0};
    bool verdicts = false;
    for (int option; (option = cli_next_option(arguments)) >= 0;) {
        if (option == OPTION_GPU)
            gpu = gpu_selector_parse(arguments);
        else if (option == OPTION_VERDICTS)
            verdicts = true;
        else
            model_selector_parse(&selector, arguments);
    }
    struct session session;
    struct failure failure;
    enum session_outcome outcome = session_open(&session, &failure);
    if (outcome == SESSION_FAILED)
        cli_die("%s", failure.text);
    if (outcome == SESSION_OPEN)
        evict_selected(&session, gpu, &selector);
    else
        cli_print("nothing to evict: %s", failure.text);
    evict_spares(gpu, &selector);
    if (outcome == SESSION_OPEN && verdicts)
        forget_verdicts(&session);
    session_close(&session);
    return EXIT_SUCCESS;
}

const struct cli_command evict_command = {
    .name = "evict",
    .summary = "free the weights that no process uses",
    .description =
        "Drops idle weights from the pool, and returns once their memory is free. Weights\n"
        "that a live process uses stay. It also frees the host copies that processes have\n"
        "kept since a swap. Programs under weightpool evict by themselves when they need\n"
        "the room; run this before one that is not.\n",
    .examples = "  weightpool evict\n"
                "  weightpool evict --gpu 1 --model old-model.gguf\n",
    .options = options,
    .run = evict,
};
