// Notices and orders with right checksums and any contents, in a file that may then be damaged or
// cut short. They are read as a neighbour and as their owner would.
#include "tests/fuzz/folder.h"

#include "shim/client/neighbours.h"

#define SEATS 2

static struct notice_seat seats[SEATS];

static void write_seat(struct input *input, struct notice_seat *seat, struct notice *notice,
                       struct order *order) {
    take_runs(input, notice, sizeof *notice);
    take_runs(input, order, sizeof *order);
    assert(notice_publish(seat, notice, &(struct failure){""}));
    NOTICE_BOARD_SCOPE(board, folder);
    notice_post_order(&board, seat->index, notice, order);
}

static void damage(struct input *input, int file) {
    uint32_t offset, length;
    take(input, &offset, sizeof offset);
    take(input, &length, sizeof length);
    const off_t size = lseek(file, 0, SEEK_END);
    assert(pwrite(file, input->bytes, input->size, offset % size) >= 0);
    assert(!length || ftruncate(file, length % size) == 0);
}

static void read_as_neighbour(const struct notice *notice) {
    ASSERT_ENDS(notice->label);
    ASSERT_ENDS(notice->obstacle);
    const struct gpu_id gpu = notice->gpus[0].id;
    neighbours_offer(gpu, notice->used_at);
    neighbours_swappable_bytes(folder, notice->model, (struct gpu_id){0});
    neighbours_explain_refusal(gpu, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!settings.directory[0]) {
        make_folder();
        memcpy(settings.directory, folder, sizeof folder);
    }
    struct input input = {bytes, size};
    struct notice written[SEATS] = {0}, notice;
    struct order posted[SEATS] = {0}, order;
    for (int seat = 0; seat < SEATS; seat++)
        write_seat(&input, &seats[seat], &written[seat], &posted[seat]);
    NOTICE_BOARD_SCOPE(board, folder);
    damage(&input, board.file);
    for (int seat = 0; (seat = notice_next(&board, seat, &notice)) >= 0; seat++) {
        assert(seat < SEATS && memcmp((char *)&notice, (char *)&written[seat], sizeof notice) == 0);
        read_as_neighbour(&notice);
    }
    for (int seat = 0; seat < SEATS; seat++)
        if (notice_await_order(&seats[seat], 0, &order))
            assert(memcmp(&order, &posted[seat], sizeof order) == 0);
    assert(ftruncate(board.file, 0) == 0);
    return 0;
}
