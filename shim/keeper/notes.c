#include "shim/keeper/notes.h"

struct trusted {
    struct table_node node;
    struct digest kernel;
    uint8_t readers[MAX_ARGUMENT_WORDS / NBBY], writers[MAX_ARGUMENT_WORDS / NBBY];
};

struct fact {
    struct table_node node;
    struct digest range, contents;
};

struct mark {
    struct table_node node;
    struct fault_listing row; /* starts with the key */
    int64_t expiry;
};

static void *obtain_within(struct table *table, size_t limit, struct digest key, size_t item_size) {
    void *item = table_obtain(table, &key, sizeof key, item_size);
    if (table_count(table) > limit)
        table_delete(table, table_first(table));
    return item;
}

bool notes_trust(struct notes *notes, struct digest kernel, const uint16_t *words, uint32_t count) {
    struct trusted *trusted =
        obtain_within(&notes->kernels, MAX_TRUSTED_KERNELS, kernel, sizeof *trusted);
    for (uint32_t i = 0; trusted && i < count; i++) {
        const unsigned word = words[i] & ~SLOT_WRITES;
        if (word >= MAX_ARGUMENT_WORDS)
            continue;
        notes->writers_noted += words[i] & SLOT_WRITES && isclr(trusted->writers, word);
        setbit(words[i] & SLOT_WRITES ? trusted->writers : trusted->readers, word);
    }
    return trusted;
}

uint32_t notes_trusted(const struct notes *notes, struct digest kernel, uint16_t words[MAX_ITEMS]) {
    const struct trusted *trusted = table_find(&notes->kernels, &kernel, sizeof kernel);
    uint32_t count = 0;
    for (uint16_t word = 0; trusted && word < MAX_ARGUMENT_WORDS && count < MAX_ITEMS; word++)
        if (isset(trusted->writers, word))
            words[count++] = word | SLOT_WRITES;
        else if (isset(trusted->readers, word))
            words[count++] = word;
    return count;
}

void notes_forget_slots(struct notes *notes) {
    table_clear(&notes->kernels);
    table_clear(&notes->faults);
}

void notes_remember(struct notes *notes, struct file_fact fact) {
    struct fact *stored = obtain_within(&notes->facts, MAX_FILE_FACTS, fact.range, sizeof *stored);
    if (stored)
        stored->contents = fact.contents;
}

struct digest notes_recall(const struct notes *notes, struct digest range) {
    const struct fact *stored = table_find(&notes->facts, &range, sizeof range);
    return stored ? stored->contents : (struct digest){0};
}

bool notes_mark_fault(struct notes *notes, const struct hello_request *client,
                      enum fault_level level, int64_t now) {
    struct mark *mark =
        table_obtain(&notes->faults, &client->model, sizeof client->model, sizeof *mark);
    if (!mark)
        return false;
    mark->row.level = MAX(mark->row.level, level);
    mark->expiry = now + FAULT_MARK_LIFE;
    memcpy(mark->row.label, client->label, sizeof mark->row.label);
    if (level == FAULT_NONE)
        table_delete(&notes->faults, mark);
    return true;
}

enum fault_level notes_fault_level(const struct notes *notes, struct digest model) {
    const struct mark *mark = table_find(&notes->faults, &model, sizeof model);
    return mark ? (enum fault_level)mark->row.level : FAULT_NONE;
}

void notes_expire(struct notes *notes, int64_t now) {
    for (struct mark *mark = table_first(&notes->faults), *next = NULL; mark; mark = next) {
        next = table_next(mark);
        if (mark->expiry <= now)
            table_delete(&notes->faults, mark);
    }
}

uint32_t notes_list_faults(const struct notes *notes, int64_t now, uint64_t skip,
                           struct fault_listing *rows, uint32_t capacity) {
    uint32_t count = 0;
    const struct mark *mark = table_first(&notes->faults);
    for (uint64_t seen = 0; mark && count < capacity; mark = table_next(mark), seen++)
        if (seen >= skip) {
            rows[count] = mark->row;
            rows[count++].time_left = mark->expiry - now;
        }
    return count;
}

void notes_finish(struct notes *notes) {
    notes_forget_slots(notes);
    table_clear(&notes->facts);
}
