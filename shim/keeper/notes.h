/* What clients have found out and leave for later ones: trusted slots, and the contents of files.
 * Both only save work, so the oldest notes go when a table is full. */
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
    struct table kernels, facts;
    uint64_t writers_noted;
};

/* Adds to the kernel's trusted words. Fails only if memory runs out. */
bool notes_trust(struct notes *notes, struct digest kernel, const uint16_t *words, uint32_t count);

/* Returns the number of words, which are in rising order. */
uint32_t notes_trusted(const struct notes *notes, struct digest kernel, uint16_t words[MAX_ITEMS]);

void notes_forget_slots(struct notes *notes);

/* Without memory for it, the fact is forgotten at once. */
void notes_remember(struct notes *notes, struct file_fact fact);

/* Zero if it is not known. */
struct digest notes_recall(const struct notes *notes, struct digest range);

void notes_finish(struct notes *notes);
