/* What clients have found out and leave for later ones: trusted slots, the contents of files, and
 * the marks of models whose processes have faulted while they shared. The first two only save work,
 * so the oldest go when a table is full. */
#pragma once

#include "shim/arbiter/protocol.h"
#include "shim/base/table.h"

/* A TiB of 2 MiB pages, in about 56 MiB. */
#define MAX_FILE_FACTS (1U << 19)
#define MAX_TRUSTED_KERNELS (1U << 14)
/* A kernel's arguments take at most 32 KiB. */
#define MAX_ARGUMENT_WORDS 4096

/* All zero means empty. */
struct notes {
    struct table kernels, facts, faults;
    uint64_t writers_noted;
};

/* Adds to the kernel's trusted words. Fails only if memory runs out. */
bool notes_trust(struct notes *notes, struct digest kernel, const uint16_t *words, uint32_t count);

/* Returns the number of words, which are in rising order. */
uint32_t notes_trusted(const struct notes *notes, struct digest kernel, uint16_t words[MAX_ITEMS]);

/* And the marks of faults. */
void notes_forget_slots(struct notes *notes);

/* Without memory for it, the fact is forgotten at once. */
void notes_remember(struct notes *notes, struct file_fact fact);

/* Zero if it is not known. */
struct digest notes_recall(const struct notes *notes, struct digest range);

/* Fails only if memory runs out. */
bool notes_mark_fault(struct notes *notes, const struct hello_request *client,
                      enum fault_level level, int64_t now);
enum fault_level notes_fault_level(const struct notes *notes, struct digest model);
/* Returns the number of rows that it filled. */
uint32_t notes_list_faults(const struct notes *notes, int64_t now, uint64_t skip,
                           struct fault_listing *rows, uint32_t capacity);
void notes_expire(struct notes *notes, int64_t now);

void notes_finish(struct notes *notes);
