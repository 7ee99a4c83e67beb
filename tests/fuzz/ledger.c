// A row with right checksums and any contents, which may then be damaged or cut short. What is read
// back from the file is shown in every form.
#include "tests/fuzz/folder.h"

#include "shim/arbiter/ollama.h"
#include "shim/cli/cli.h"
#include "shim/cli/status/status.h"

static struct directory directory;
static struct ledger_seat seat;
static int file;

static void show(const struct ledger_row *row, void *sealed) {
    const struct ledger_row *written = sealed;
    assert(memcmp((const char *)row, sealed, offsetof(struct ledger_row, extension)) == 0);
    assert(memcmp(&row->extension, &written->extension, sizeof row->extension) == 0 ||
           memcmp(&row->extension, &(struct ledger_extension){0}, sizeof row->extension) == 0);
    struct ledger_row rows[] = {*row, *row};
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
}

static void open_ledger(void) {
    struct failure failure;
    make_folder();
    assert(directory_open(&directory, folder, false, &failure));
    assert(ledger_claim(&seat, &directory, &failure) && seat.index == 0);
    file = directory_open_file(&directory, LEDGER_NAME, O_RDWR | O_CREAT, &failure);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!directory.path)
        open_ledger();
    struct input input = {bytes, size};
    struct ledger_row sealed = {.version = LEDGER_VERSION};
    take_runs(&input, &sealed, sizeof sealed);
    ledger_row_seal(&sealed);
    // The reader would wait for its writer, which would take most of a run.
    if (!ledger_row_is_valid(&sealed))
        return 0;
    struct ledger_row stored = sealed;
    take_runs(&input, &stored.extension, sizeof stored.extension);
    uint16_t cut;
    take(&input, &cut, sizeof cut);
    const size_t length = sizeof stored - cut % (sizeof stored.extension + 2);
    assert(pwrite(file, &stored, length, 0) == (ssize_t)length);
    assert(ftruncate(file, (off_t)length) == 0);
    const size_t unread = ledger_visit(&directory, show, &sealed);
    assert(unread == (length < offsetof(struct ledger_row, extension)));
    return 0;
}
