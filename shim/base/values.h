/* Parses values as people type them: any letter case, stray spaces, quotes left by an env file, a
 * trailing CR. The program's locale plays no part. On failure the output is left alone. */
#pragma once

#include "shim/base/common.h"

/* An amount of GPU memory. At most one of the two is not zero. */
struct amount {
    uint64_t bytes;
    double fraction; /* of the card */
};

/* Copies `text` without what surrounds it. Fails if it does not fit. */
bool value_trim(const char *text, char *out, size_t capacity);

/* The index of `text` in `words`, or -1. */
int value_choice(const char *text, const char *const *words, size_t count);

/* 1, true, on, yes, and their opposites. */
bool value_switch(const char *text, bool *out);

/* "4096", "24G", "24 GiB", "1.5gb". K, M, G and T, alone or with "i" or "iB", are powers of 1024.
 * With a plain "B" they are powers of 1000. */
bool value_size(const char *text, uint64_t *out);

/* A size above zero, or a share of the card: "40%", or a bare number up to 1. */
bool value_amount(const char *text, struct amount *out);

/* "90", "90s", "250ms", "5m", "1h30m", "forever". Gives milliseconds, or FOREVER. */
bool value_duration(const char *text, int64_t *out);

uint64_t amount_bytes(struct amount amount, uint64_t card_bytes);
