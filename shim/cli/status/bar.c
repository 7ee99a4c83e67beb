/* The bar that shows who has a card's memory. */
#include <inttypes.h>
#include <stdio.h>

#include "shim/arbiter/protocol.h"
#include "shim/cli/status/status.h"

#define WIDTH 60

enum part {
    PART_SHARED,
    PART_PRIVATE,
    PART_IDLE,
    PART_OUTSIDE,
    PART_FREE,
    PART_COUNT
};

static const char marks[PART_COUNT + 1] = "#=~x.";
static const char *const names[PART_COUNT] = {"shared", "private", "idle", "outside the pool",
                                              "free"};

static void count_pool(const struct snapshot *snapshot, struct gpu_id gpu, uint64_t *parts) {
    for (size_t i = 0; i < snapshot->gpu_count; i++)
        if (gpu_id_equal(snapshot->gpus[i].gpu, gpu)) {
            parts[PART_IDLE] = snapshot->gpus[i].idle_bytes;
            parts[PART_SHARED] = excess(snapshot->gpus[i].pool_bytes, parts[PART_IDLE]);
        }
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct ledger_gpu *on = status_row_on(&snapshot->processes[i], gpu);
        parts[PART_PRIVATE] += on ? on->own_bytes : 0;
    }
}

/* The figures are of slightly different moments, so together they may exceed the card. */
static void draw(const uint64_t *parts, char bar[WIDTH + 1]) {
    double total = 0, sum = 0;
    for (int part = 0; part < PART_COUNT; part++)
        total += (double)parts[part];
    for (int part = 0, cell = 0; part < PART_COUNT; part++) {
        sum += (double)parts[part];
        while (cell < WIDTH && cell + 0.5 <= WIDTH * sum / total)
            bar[cell++] = marks[part];
    }
}

static void print_bar(const struct snapshot *snapshot, struct gpu_id gpu, const struct card *card) {
    uint64_t parts[PART_COUNT] = {0};
    count_pool(snapshot, gpu, parts);
    if (card) {
        char bar[WIDTH + 1] = "";
        parts[PART_FREE] = card->free_bytes;
        parts[PART_OUTSIDE] = excess(card->total_bytes - card->free_bytes,
                                     parts[PART_SHARED] + parts[PART_PRIVATE] + parts[PART_IDLE]);
        draw(parts, bar);
        cli_print("GPU %" PRIu64 " [%s] %s", card->index, bar, text_gib(card->total_bytes).text);
    } else {
        cli_print("%s, whose free memory NVML does not tell", text_uuid(gpu.bytes).text);
    }
    for (int part = 0; part < (card ? PART_COUNT : PART_OUTSIDE); part++)
        printf("  %c %s %s", marks[part], text_gib(parts[part]).text, names[part]);
    putchar('\n');
}

void status_print_bars(const struct snapshot *snapshot, const struct cards *cards) {
    for (size_t i = 0; i < cards->count; i++)
        print_bar(snapshot, cards->items[i].gpu, &cards->items[i]);
    for (size_t i = 0; i < snapshot->gpu_count; i++)
        if (!cards_find(cards, snapshot->gpus[i].gpu))
            print_bar(snapshot, snapshot->gpus[i].gpu, NULL);
    if (cards->count || snapshot->gpu_count)
        putchar('\n');
}
