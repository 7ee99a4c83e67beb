/* `status` for people: each GPU with its models and processes, and why anything is unshared. */
#include <inttypes.h>
#include <stdio.h>

#include "shim/cli/status/status.h"

static void print_models(const struct snapshot *snapshot, struct gpu_id gpu) {
    bool first = true;
    for (size_t i = 0; i < snapshot->model_count; i++) {
        const struct model_listing *model = &snapshot->models[i];
        if (!gpu_id_equal(model->gpu, gpu))
            continue;
        if (first)
            cli_print("  %-17s %11s %11s %11s  %s", "STATE", "POOL", "IDLE", "SAVED", "MODEL");
        first = false;
        const uint64_t swapped = status_swapped_bytes(snapshot, model);
        cli_print("  %-17s %11s %11s %11s  %s",
                  swapped        ? "swapped"
                  : model->ready ? "ready"
                                 : "partial",
                  text_gib(model->bytes).text, text_gib(model->idle_bytes).text,
                  text_gib(model->saved_bytes).text, model->label);
        if (swapped)
            cli_print("      %s is in host memory until the next request",
                      cli_size_text(swapped).text);
        if (model->linger_left < FOREVER)
            cli_print("      idle weights go in %" PRId64 " s",
                      howmany(model->linger_left, SECOND));
    }
}

static void print_reasons(const struct sharing *sharing, const struct ledger_gpu *gpu) {
    const struct holdings *holdings = &sharing->holdings;
    if (holdings_notice(holdings, sharing->apart)) {
        struct failure line;
        status_explain_layout(sharing, &line);
        cli_print("      %s", line.text);
    }
    for (int reason = 0; reason < REASON_COUNT; reason++)
        if (gpu->unshared[reason])
            cli_print_reason("      ", reason, gpu->unshared[reason],
                             advice_on_reason(holdings, reason));
}

static void print_process(const struct snapshot *snapshot, const struct ledger_row *row,
                          const struct ledger_gpu *gpu) {
    const struct sharing sharing = status_sharing(snapshot, row, gpu);
    cli_print("  %-8d %-8s %11s %11s %11s %11s  %s%s", row->pid, process_state_names[row->state],
              text_gib(gpu->shared_bytes).text, sharing.known ? text_gib(sharing.common).text : "?",
              text_gib(gpu->private_bytes).text, text_gib(gpu->deferred_bytes).text, row->label,
              ledger_is_writer(gpu) ? " (writer)" : "");
    cli_print("      command: %s", row->command);
    if (row->host[0])
        cli_print("      host: %s", row->host);
    if (row->swaps.outs)
        cli_print("      swaps: %" PRIu64 " out in %.1f s, %" PRIu64 " back in %.1f s",
                  row->swaps.outs, status_seconds(row->swaps.out_time), row->swaps.ins,
                  status_seconds(row->swaps.in_time));
    if (row->pinned.spare_bytes)
        cli_print("      spare copy in host memory: %s, which `weightpool evict` frees",
                  cli_size_text(row->pinned.spare_bytes).text);
    if (gpu->swapped_bytes)
        cli_print("      swapped out: %s", text_gib(gpu->swapped_bytes).text);
    if (gpu->host_bytes)
        cli_print("      in host memory: %s", text_gib(gpu->host_bytes).text);
    if (row->trouble[0])
        cli_print("      trouble: %s", row->trouble);
    if (!gpu->knows_bounds &&
        holdings_notice(&sharing.holdings, gpu->unshared[REASON_KERNEL_MAY_WRITE]))
        cli_print(
            "      bounds: unknown, so a kernel that may write costs the rest of its allocation");
    print_reasons(&sharing, gpu);
}

static void print_process_heading(bool *printed) {
    if (!*printed)
        cli_print("  %-8s %-8s %11s %11s %11s %11s  %s", "PID", "STATE", "IN POOL", "IN COMMON",
                  "PRIVATE", "DEFERRED", "MODEL");
    *printed = true;
}

static void print_gpu(const struct snapshot *snapshot, const struct gpu_listing *gpu,
                      const struct card *card) {
    putchar('\n');
    if (card)
        printf("GPU %" PRIu64 ", ", card->index);
    cli_print("%s: %s in the pool, %s idle, %s saved", text_uuid(gpu->gpu.bytes).text,
              text_gib(gpu->pool_bytes).text, text_gib(gpu->idle_bytes).text,
              text_gib(gpu->saved_bytes).text);
    print_models(snapshot, gpu->gpu);
    bool headed = false;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_gpu *on = status_row_on(&snapshot->processes[i], gpu->gpu);
        if (!on)
            continue;
        print_process_heading(&headed);
        print_process(snapshot, &snapshot->processes[i], on);
    }
}

static void print_fault(const struct fault_listing *mark) {
    cli_print("fault: a process of %s met an illegal address while it shared%s, so for %" PRId64
              " min a start %s",
              mark->label, mark->level == FAULT_ONCE ? "" : ", and so did a later one",
              howmany(mark->time_left, 60 * SECOND),
              mark->level == FAULT_ONCE ? "tries each kernel before it trusts it"
                                        : "stays private if a copy fits");
}

void status_print_text(const struct snapshot *snapshot, const struct cards *cards) {
    status_print_bars(snapshot, cards);
    cli_print("directory: %s", settings.directory);
    if (snapshot->keeper_running)
        cli_print("keeper: running, pid %" PRId64 ", version %s", snapshot->keeper_pid,
                  snapshot->keeper_release);
    else
        cli_print("keeper: %s", snapshot->keeper_unreachable ? "no answer" : "not running");
    const uint64_t pinned = snapshot_pinned_bytes(snapshot);
    if (pinned)
        cli_print("pinned host memory: %s", cli_size_text(pinned).text);
    for (size_t i = 0; i < snapshot->fault_count; i++)
        print_fault(&snapshot->faults[i]);
    for (size_t i = 0; i < snapshot->gpu_count; i++)
        print_gpu(snapshot, &snapshot->gpus[i], cards_find(cards, snapshot->gpus[i].gpu));

    bool headed = false;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        if (snapshot->processes[i].gpu_count)
            continue;
        if (!headed)
            fputs("\nOn no GPU of the pool:\n", stdout);
        print_process_heading(&headed);
        print_process(snapshot, &snapshot->processes[i], &(struct ledger_gpu){0});
    }
    if (!snapshot->gpu_count && !snapshot->process_count)
        fputs("\nNothing is shared here. If a server should be, check that it was started with\n"
              "`weightpool run`, and with this directory.\n",
              stdout);
}
