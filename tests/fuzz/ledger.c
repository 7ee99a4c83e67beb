// A row with a right checksum and any contents. What passes for valid is shown in every form.
#include "tests/fuzz/fuzz.h"

#include "shim/arbiter/ollama.h"
#include "shim/cli/cli.h"
#include "shim/cli/status/status.h"

#define LONGEST_RUN 600

// Runs of bytes at chosen offsets, because a whole row is too long to be found by mutation.
static void take_row(struct input *input, struct ledger_row *row) {
    *row = (struct ledger_row){.version = LEDGER_VERSION};
    while (input->size) {
        uint16_t offset, length;
        take(input, &offset, sizeof offset);
        take(input, &length, sizeof length);
        offset %= sizeof *row;
        take(input, (char *)row + offset, MIN(length % LONGEST_RUN, sizeof *row - offset));
    }
    ledger_row_seal(row);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    struct ledger_row rows[2];
    take_row(&(struct input){bytes, size}, &rows[0]);
    if (!ledger_row_is_valid(&rows[0]))
        return 0;
    rows[1] = rows[0];
    struct gpu_listing gpu = {.gpu = rows[0].gpus[0].id, .pool_bytes = MIB};
    struct model_listing model = {.gpu = gpu.gpu, .model = rows[0].model, .bytes = MIB};
    struct holder_listing holder = {gpu.gpu, rows[0].extension.client, rows[0].extension.client,
                                    MIB, MIB};
    const struct snapshot snapshot = {.keeper_running = true,
                                      .lists_holders = true,
                                      .holders = &holder,
                                      .holder_count = 1,
                                      .gpus = &gpu,
                                      .models = &model,
                                      .processes = rows,
                                      .gpu_count = 1,
                                      .model_count = 1,
                                      .process_count = LENGTH(rows)};
    status_print_text(&snapshot);
    status_print_metrics(&snapshot);
    cli_print_json(status_json(&snapshot));
    struct failure failure;
    status_check(&snapshot, &(struct model_selector){0}, 0.5, &failure);
    ollama_label_has(rows[0].label, rows[0].command);
    return 0;
}
