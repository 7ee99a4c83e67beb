#include "shim/cli/report/replay.h"

#include <inttypes.h>
#include <search.h>
#include <string.h>

#include "shim/rules/filling.h"
#include "shim/rules/page.h"
#include "shim/rules/schedule.h"

#define LARGEST_ALLOCATION (4096 * GIB)
#define USUAL_PAGE_SIZE (2 * MIB)
#define LARGEST_FOOTPRINT (256 * MIB)
#define MICROSECONDS 1000

struct card {
    struct table_node node;
    int64_t ordinal;
    uint64_t page_size;
    uint64_t bytes[FATE_COUNT];
    uint64_t foreign[REASON_COUNT], little_bytes;
    uint64_t slab_bytes;   /* of small allocations that a load has filled */
    uint64_t mapped_bytes; /* of its own mappings' handles, which count by their pages instead */
    uint64_t sent_bytes;
    struct portrait best;
};

struct block {
    struct table_node node;
    uint64_t address, size;
    struct card *card;
    uint64_t *counter; /* where its size is counted, if it has no pages */
    struct buffer buffer;
    struct block *next_in_burst;
    bool in_burst, is_mapping;
    bool in_series; /* it is small, and would lie in a slab */
};

struct process {
    struct table_node node;
    int64_t pid;
    char model[LABEL_CAPACITY], command[LABEL_CAPACITY];
    struct table cards, blocks;
    void *tree; /* the blocks that have pages, for tsearch(3) */
    struct block *burst;
    int64_t last_arrival;
    bool has_loaded, is_pytorch;
    struct filling filling; /* the library has one for each thread */
};

static void *obtain(struct table *table, int64_t key, size_t size) {
    void *item = table_obtain(table, &key, sizeof key, size);
    if (!item)
        cli_die("out of memory");
    return item;
}

static struct card *card_of(struct replay *replay, struct process *process, int64_t ordinal) {
    struct card *card = obtain(&process->cards, ordinal, sizeof *card);
    if (!card->page_size) {
        card->page_size = USUAL_PAGE_SIZE;
        replay->footprint += sizeof *card;
    }
    return card;
}

/* Blocks that overlap are equal. */
static int compare_blocks(const void *left, const void *right) {
    const struct block *a = left, *b = right;
    return a->address + a->size <= b->address ? -1 : b->address + b->size <= a->address;
}

static struct block *block_over(struct process *process, uint64_t address, uint64_t size) {
    struct block *const *found =
        tfind(&(struct block){.address = address, .size = size}, &process->tree, compare_blocks);
    return found ? *found : NULL;
}

static enum fate fate_of_burst(const struct process *process) {
    uint64_t bytes = 0;
    for (const struct card *card = table_first(&process->cards); card; card = table_next(card))
        bytes += card->bytes[FATE_FRESH] + (process->has_loaded ? 0 : card->slab_bytes);
    return burst_is_model(bytes) ? FATE_SHAREABLE : FATE_SMALL;
}

/* Small bursts add up, so one stays open until there is enough. */
static void end_burst(struct process *process) {
    if (fate_of_burst(process) == FATE_SMALL)
        return;
    process->has_loaded = true;
    for (struct block *block = process->burst; block; block = block->next_in_burst) {
        buffer_end_burst(&block->buffer);
        block->in_burst = false;
    }
    process->burst = NULL;
}

static void add_bar(struct portrait *portrait, const struct buffer *buffer, enum fate of_fresh) {
    uint64_t bytes = buffer->page_count * buffer->page_size;
    size_t place = MIN(portrait->large_allocations, MOST_BARS);
    portrait->large_allocations++;
    while (place > 0 && portrait->bars[place - 1].bytes < bytes)
        place--;
    if (place == MOST_BARS)
        return;
    struct bar *bar = &portrait->bars[place];
    memmove(bar + 1, bar, (MOST_BARS - place - 1) * sizeof *bar);
    bar->bytes = bytes;
    bar->shareable_bytes = buffer_draw(buffer, of_fresh, bar->marks);
}

/* Keeps this moment if it has more to share than the best so far, or as much in more memory. */
static void consider_portrait(const struct process *process, struct card *card) {
    enum fate of_fresh = fate_of_burst(process);
    uint64_t bytes[FATE_COUNT], allocated = card->little_bytes;
    memcpy(bytes, card->bytes, sizeof bytes);
    bytes[process->has_loaded ? FATE_SHAREABLE : FATE_FRESH] += card->slab_bytes;
    for (int fate = 0; fate < FATE_COUNT; fate++)
        allocated += bytes[fate];
    uint64_t foreign[REASON_COUNT];
    memcpy(foreign, card->foreign, sizeof foreign);
    foreign[REASON_OWN_MAPPINGS] = excess(foreign[REASON_OWN_MAPPINGS], card->mapped_bytes);
    for (int reason = 0; reason < REASON_COUNT; reason++)
        allocated += foreign[reason];
    bytes[of_fresh] += bytes[FATE_FRESH];
    struct portrait *best = &card->best;
    if (bytes[FATE_SHAREABLE] < best->shareable_bytes ||
        (bytes[FATE_SHAREABLE] == best->shareable_bytes && allocated <= best->allocated_bytes))
        return;

    best->allocated_bytes = allocated;
    best->shareable_bytes = bytes[FATE_SHAREABLE];
    best->little_bytes = card->little_bytes;
    best->sent_bytes = card->sent_bytes;
    best->passed = false;
    memcpy(best->unshared, foreign, sizeof best->unshared);
    best->unshared[REASON_NOT_UPLOADED] = bytes[FATE_BLANK];
    best->unshared[REASON_PARTLY_UPLOADED] = bytes[FATE_PARTIAL];
    best->unshared[REASON_REWRITTEN] = bytes[FATE_REWRITTEN];
    best->unshared[REASON_SMALL] = bytes[FATE_SMALL];
    best->large_allocations = 0;
    for (const struct block *block = table_first(&process->blocks); block;
         block = table_next(block))
        if (block->card == card && !block->counter)
            add_bar(best, &block->buffer, of_fresh);
}

static void remove_block(struct replay *replay, struct process *process, struct block *block) {
    consider_portrait(process, block->card);
    if (block->counter) {
        *block->counter -= block->size;
    } else {
        tdelete(block, &process->tree, compare_blocks);
        buffer_finish(&block->buffer);
        block->card->mapped_bytes -= block->is_mapping ? block->size : 0;
    }
    struct block **link = &process->burst;
    while (block->in_burst && *link && *link != block)
        link = &(*link)->next_in_burst;
    if (block->in_burst)
        *link = block->next_in_burst;
    table_delete(&process->blocks, block);
    replay->footprint -= sizeof *block;
}

/* NULL if the library would give it pages of its own. */
static uint64_t *counter_for(struct card *card, const struct event *event) {
    if (strcmp(event->variety, "vmm") == 0)
        return &card->foreign[REASON_OWN_MAPPINGS];
    if (!size_gets_pages(event->size))
        return &card->little_bytes;
    if (strcmp(event->variety, "managed") == 0)
        return &card->foreign[REASON_MANAGED];
    /* The library takes over those of a load, and while it shares it says which. */
    if (strcmp(event->variety, "stream_ordered") == 0 &&
        strcmp(event_text(event, "backing"), "driver") == 0)
        return &card->foreign[REASON_STREAM_ORDERED];
    return NULL;
}

static void release(struct replay *replay, struct process *process, uint64_t address) {
    struct block *block = table_find(&process->blocks, &address, sizeof address);
    if (block)
        remove_block(replay, process, block);
}

static void remove_blocks_over(struct replay *replay, struct process *process,
                               const struct event *event) {
    for (struct block *old; (old = block_over(process, event->address, event->size));)
        remove_block(replay, process, old);
}

static bool allocate(struct replay *replay, struct process *process, const struct event *event,
                     struct failure *failure) {
    if (event->size > LARGEST_ALLOCATION)
        return fail(failure, "no GPU has room for an allocation of %" PRIu64 " bytes", event->size);
    struct card *card = card_of(replay, process, event->gpu);
    uint64_t *counter = counter_for(card, event);
    card->best.passed |= card->bytes[FATE_SHAREABLE] + card->bytes[FATE_FRESH] + card->slab_bytes <
                         card->best.shareable_bytes / 2;
    /* Destroying a context frees its memory without a word. */
    release(replay, process, event->address);
    if (!counter)
        remove_blocks_over(replay, process, event);

    struct block *block = obtain(&process->blocks, (int64_t)event->address, sizeof *block);
    block->size = event->size;
    block->card = card;
    block->counter = counter;
    replay->footprint += sizeof *block;
    if (strcmp(event->variety, "device") == 0 || strcmp(event->variety, "stream_ordered") == 0) {
        block->in_series =
            counter == &card->little_bytes && filling_series_for(&process->filling, event->size);
        filling_note_allocation(&process->filling, event->address, event->size, false);
    }
    if (counter) {
        *counter += event->size;
        return true;
    }
    block->is_mapping = event->kind == EVENT_MAP;
    card->mapped_bytes += block->is_mapping ? block->size : 0;
    buffer_init(&block->buffer, event->size, card->page_size, card->bytes, &replay->footprint);
    block->buffer.allows_gaps = process->is_pytorch;
    return tsearch(block, &process->tree, compare_blocks) || fail(failure, "out of memory");
}

/* A small allocation of a series is shareable once an upload has filled it. */
static void note_filling(struct process *process, const struct event *event) {
    if (!process->filling.address || event->address != process->filling.address)
        return;
    filling_note_first_upload(&process->filling, event->size);
    struct block *block = table_find(&process->blocks, &event->address, sizeof event->address);
    if (process->filling.address || !block || !block->in_series)
        return;
    *block->counter -= block->size;
    block->counter = &block->card->slab_bytes;
    *block->counter += block->size;
}

static void write_block(struct process *process, struct block *block, const struct event *event,
                        uint64_t done) {
    const uint64_t offset = event->address + done - block->address, size = event->size - done;
    if (event->kind == EVENT_FOUND) {
        buffer_note_found(&block->buffer, offset, size);
        return;
    }
    enum write_kind kind = strcmp(event->variety, "upload") == 0 ? WRITE_UPLOAD
                           : strcmp(event->variety, "fill") == 0 ? WRITE_FILL
                                                                 : WRITE_OTHER;
    if (buffer_write(&block->buffer, offset, size, kind))
        process->last_arrival = event->time;
    if (block->buffer.fresh_end && !block->in_burst) {
        block->in_burst = true;
        block->next_in_burst = process->burst;
        process->burst = block;
    }
}

/* A tensor can lie across mappings that adjoin. */
static void write_blocks(struct process *process, const struct event *event) {
    struct block *block = NULL;
    for (uint64_t done = 0; done < event->size && (!block || block->is_mapping) &&
                            (block = block_over(process, event->address + done, 1));
         done = block->address + block->size - event->address)
        write_block(process, block, event, done);
}

static void add_portrait(struct replay *replay, const struct process *process, struct card *card) {
    struct portrait *portrait = &card->best;
    /* No event shows that PyTorch has freed the uploads that kernels converted. */
    if (portrait->shared_since_found) {
        portrait->unshared[REASON_REUSED] =
            excess(portrait->shareable_bytes, portrait->shared_since_found);
        portrait->shareable_bytes -= portrait->unshared[REASON_REUSED];
    }
    portrait->pid = process->pid;
    portrait->gpu = card->ordinal;
    portrait->is_pytorch = process->is_pytorch;
    memcpy(portrait->model, process->model, sizeof portrait->model);
    memcpy(portrait->command, process->command, sizeof portrait->command);
    replay->portraits = cli_resize(replay->portraits, replay->portrait_count + 1, sizeof *portrait);
    replay->portraits[replay->portrait_count++] = *portrait;
    replay->footprint += sizeof *portrait;
}

static void end_process(struct replay *replay, struct process *process) {
    end_burst(process);
    for (struct block *block; (block = table_first(&process->blocks));)
        remove_block(replay, process, block);
    for (struct card *card = table_first(&process->cards); card; card = table_next(card)) {
        if (card->best.allocated_bytes)
            add_portrait(replay, process, card);
        replay->footprint -= sizeof *card;
    }
    table_clear(&process->cards);
    table_delete(&replay->processes, process);
    replay->footprint -= sizeof *process;
}

static void start_process(struct replay *replay, const struct event *event) {
    struct process *process = obtain(&replay->processes, event->pid, sizeof *process);
    snprintf(process->model, sizeof process->model, "%s", event_text(event, "model"));
    snprintf(process->command, sizeof process->command, "%s", event_text(event, "command"));
    process->is_pytorch = json_is_true(json_object_get(event->fields, "pytorch"));
    replay->footprint += sizeof *process;
}

static bool describe_card(struct card *card, const struct event *event, struct failure *failure) {
    uint64_t page_size = event_number(event, "page_size");
    card->best.card_bytes = event_number(event, "total_bytes");
    /* A GPU without VMM has no page size. */
    if (page_size && !page_size_is_valid(page_size))
        return fail(failure, "%" PRIu64 " is no page size", page_size);
    card->page_size = page_size ? page_size : card->page_size;
    return true;
}

/* Uploads that kernels have converted may have been larger, but it serves with these. */
static void note_found(struct portrait *best, uint64_t bytes) {
    best->found_bytes += bytes;
    best->shareable_bytes = best->allocated_bytes = best->shared_since_found = 0;
}

static void note_sharing(struct portrait *portrait, const struct event *event) {
    if (event->kind == EVENT_SETTLE) {
        portrait->settled = true;
        const uint64_t bytes = event_number(event, "shared_bytes");
        portrait->shared_bytes = MAX(portrait->shared_bytes, bytes);
        if (portrait->found_bytes)
            portrait->shared_since_found = MAX(portrait->shared_since_found, bytes);
    } else if (event->kind == EVENT_WAIT) {
        portrait->waited += (uint64_t)event->duration;
    } else {
        portrait->detaches++;
        if (*event_text(event, "kernel"))
            snprintf(portrait->last_kernel, sizeof portrait->last_kernel, "%s",
                     event_text(event, "kernel"));
    }
}

static bool apply(struct replay *replay, struct process *process, const struct event *event,
                  struct failure *failure) {
    if (process->burst && event->time - process->last_arrival >= QUIET_TIME * MICROSECONDS)
        end_burst(process);
    switch (event->kind) {
    case EVENT_GPU:
        return describe_card(card_of(replay, process, event->gpu), event, failure);
    case EVENT_ALLOC:
        return allocate(replay, process, event, failure);
    case EVENT_FREE:
        filling_note_free(&process->filling);
        release(replay, process, event->address);
        return true;
    case EVENT_MAP:
        return !size_gets_pages(event->size) || allocate(replay, process, event, failure);
    case EVENT_UNMAP:
        remove_blocks_over(replay, process, event);
        return true;
    case EVENT_COPY:
        if (strcmp(event->variety, "upload") == 0) {
            card_of(replay, process, event->gpu)->sent_bytes += event->size;
            note_filling(process, event);
        }
        if (strcmp(event->variety, "read") != 0)
            write_blocks(process, event);
        return true;
    case EVENT_FOUND:
        note_found(&card_of(replay, process, event->gpu)->best, event->size);
        write_blocks(process, event);
        return true;
    case EVENT_DETACH:
    case EVENT_SETTLE:
    case EVENT_WAIT:
        note_sharing(&card_of(replay, process, event->gpu)->best, event);
        return true;
    default:
        return true;
    }
}

bool replay_event(struct replay *replay, const struct event *event, struct failure *failure) {
    struct process *process = table_find(&replay->processes, &event->pid, sizeof event->pid);
    if (event->kind == EVENT_START) {
        if (process)
            end_process(replay, process);
        start_process(replay, event);
    } else if (!process) {
        return fail(failure,
                    "process %" PRId64 " has no start event; is the top of the file missing?",
                    event->pid);
    } else if (!event->failed && !apply(replay, process, event, failure)) {
        return false;
    }
    return replay->footprint <= LARGEST_FOOTPRINT ||
           fail(failure, "the trace has too many live allocations or processes to replay in %s",
                cli_size_text(LARGEST_FOOTPRINT).text);
}

void replay_end_file(struct replay *replay) {
    for (struct process *process; (process = table_first(&replay->processes));)
        end_process(replay, process);
}
