// A row and an order with right checksums and any contents, which may then be damaged or cut short.
// What is read back from the file is shown in every form.
#include "tests/fuzz/folder.h"

#include "shim/arbiter/model.h"
#include "shim/cli/cli.h"
#include "shim/cli/status/status.h"
#include "shim/client/neighbours.h"

static struct directory directory;
static struct ledger_seat seat;

static void show(const struct ledger_row *row) {
    struct ledger_row rows[] = {*row, *row};
    struct gpu_listing gpu = {.gpu = row->gpus[0].id, .pool_bytes = MIB};
    struct model_listing model = {.gpu = gpu.gpu, .model = row->model, .bytes = MIB};
    int seats[] = {0, 1};
    struct holder_listing holder = {gpu.gpu, row->client, row->client, MIB, MIB};
    const struct snapshot snapshot = {.keeper_running = true,
                                      .holders = &holder,
                                      .holder_count = 1,
                                      .gpus = &gpu,
                                      .models = &model,
                                      .processes = rows,
                                      .seats = seats,
                                      .gpu_count = 1,
                                      .model_count = 1,
                                      .process_count = LENGTH(rows)};
    const struct cards cards = {1, {{.gpu = gpu.gpu, .total_bytes = GIB}}};
    status_print_text(&snapshot, &cards);
    status_print_metrics(&snapshot, &cards);
    cli_print_json(status_json(&snapshot, &cards));
    status_check(&snapshot, &(struct model_selector){0}, 0.5, FAILURE_IGNORED);
    ollama_label_has(row->label, row->command);
    neighbours_swappable_bytes(folder, row->model, (struct gpu_id){0});
    neighbours_explain_refusal(row->notice.gpus[0], 0);
}

// The folder has no keeper, so all of this comes from the row.
static void show_without_keeper(void) {
    struct snapshot snapshot;
    snapshot_take(&snapshot, FAILURE_IGNORED);
    status_add_swapped_models(&snapshot);
    status_print_text(&snapshot, &(struct cards){0});
    status_print_metrics(&snapshot, &(struct cards){0});
    cli_print_json(status_json(&snapshot, &(struct cards){0}));
    snapshot_finish(&snapshot);
}

static void damage(struct input *input, int file) {
    uint16_t offset, length;
    take(input, &offset, sizeof offset);
    take(input, &length, sizeof length);
    assert(pwrite(file, input->bytes, input->size, offset % LEDGER_ROW_SIZE) >= 0);
    assert(!length || ftruncate(file, length % LEDGER_ROW_SIZE) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    struct failure failure;
    if (!directory.path) {
        make_folder();
        memcpy(settings.directory, folder, sizeof folder);
        assert(directory_open(&directory, folder, false, &failure));
        assert(ledger_claim(&seat, &directory, &failure) && seat.index == 0);
    }
    struct input input = {bytes, size};
    struct ledger_row written = {0}, row;
    struct order posted = {0}, order;
    take_runs(&input, &written, sizeof written);
    take_runs(&input, &posted, sizeof posted);
    assert(ledger_write(&seat, &directory, &written, &failure) != LEDGER_FAILED);
    LEDGER_SCOPE(ledger, folder);
    ledger_post(&ledger, 0, &written, posted);
    damage(&input, ledger.file);
    if (ledger_read(&ledger, 0, &row)) {
        assert(memcmp((char *)&row, (char *)&written, sizeof row) == 0);
        show(&row);
    }
    show_without_keeper();
    if (ledger_read_order(&ledger, 0, written.client, &order))
        assert(order.id == posted.id && order.kind == posted.kind && order.bytes == posted.bytes);
    assert(ftruncate(ledger.file, 0) == 0);
    return 0;
}
