#include "shim/client/parties.h"

#include "shim/client/client.h"
#include "shim/client/row.h"

uint64_t party_gpu(struct gpu_id gpu) {
    return digest_bytes(&gpu, sizeof gpu, 0).low;
}

struct party party_of(const struct ledger_row *row) {
    const struct notice *notice = &row->notice;
    struct party party = {digest_fold(row->client), row->model.low, notice_is_fresh(notice),
                          notice->standing, .gpu_count = notice->gpu_count};
    for (size_t i = 0; i < party.gpu_count; i++) {
        party.gpus[i] = party_gpu(notice->gpus[i]);
        party.stakes[i] = notice->stakes[i];
    }
    return party;
}

struct roster roster_open(const struct notice *own) {
    struct roster roster = {.ledger = ledger_open(settings.directory)};
    struct parties *parties = &roster.parties;
    size_t party_capacity = 0, seat_capacity = 0;
    struct ledger_row row;
    row_copy(&row);
    row.notice = own ? *own : row.notice;
    row.notice.written_at = clock_now();
    const struct digest self = row.client;
    for (int seat = -1; seat >= 0 || !parties->count;
         seat = ledger_next(&roster.ledger, seat + 1, &row)) {
        const struct standing *standing = &row.notice.standing;
        if (seat >= 0 &&
            (digest_equal(row.client, self) || (!standing->swaps && !standing->waiting_since)))
            continue;
        if (!array_make_room(&parties->items, parties->count, &party_capacity,
                             sizeof *parties->items) ||
            !array_make_room(&roster.seats, parties->count, &seat_capacity, sizeof seat))
            break;
        roster.seats[parties->count] = seat;
        parties->items[parties->count++] = party_of(&row);
    }
    turns_find_servers(*parties);
    return roster;
}

void roster_close(const struct roster *roster) {
    free(roster->parties.items);
    free(roster->seats);
    ledger_close(&roster->ledger);
}

bool roster_read(struct roster *roster, size_t index, struct ledger_row *row) {
    return ledger_read(&roster->ledger, roster->seats[index], row) &&
           digest_fold(row->client) == roster->parties.items[index].name;
}
