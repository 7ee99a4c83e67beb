#include "shim/rules/filling.h"

static size_t hash_of(uint64_t size) {
    return size * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SIZE_HASH_BITS);
}

bool size_set_has(const struct size_set *set, uint64_t size) {
    return bitmap_last(set->words, hash_of(size), hash_of(size)) != NO_BIT;
}

void size_set_put(struct size_set *set, uint64_t size, bool present) {
    bitmap_put(set->words, hash_of(size), present);
}

static struct series *find(struct filling *filling, uint64_t size) {
    for (uint32_t i = 0; i < filling->series_count; i++)
        if (filling->series[i].size == size)
            return &filling->series[i];
    return NULL;
}

/* If all are taken, the shortest makes way. */
static struct series *begin(struct filling *filling, uint64_t size) {
    struct series *series = filling->series;
    if (filling->series_count < LENGTH(filling->series))
        series += filling->series_count++;
    else
        for (size_t i = 1; i < LENGTH(filling->series); i++)
            if (filling->series[i].filled_bytes < series->filled_bytes)
                series = &filling->series[i];
    *series = (struct series){.size = (uint32_t)size};
    return series;
}

/* One copy has to fill a small allocation. A block that PyTorch fills with its small tensors takes
 * several. */
void filling_note_first_upload(struct filling *filling, uint64_t size) {
    if (!filling->address || size + SMALLEST_HOLE <= MIN(filling->size, SMALLEST_LARGE_ALLOCATION))
        return;
    filling->address = 0;
    filling->filled_bytes += filling->size;
    filling->confirmed = filling->is_ours;
    if (filling->size >= SMALLEST_LARGE_ALLOCATION)
        return;
    struct series *series = find(filling, filling->size);
    if (!series)
        series = begin(filling, filling->size);
    series->filled_bytes = (uint32_t)MIN(series->filled_bytes + filling->size, UINT32_MAX);
}

/* Each slab's last page may be all but empty. */
static bool can_afford_slab(const struct filling *filling) {
    uint64_t waste = 0;
    for (uint32_t i = 0; i < filling->series_count; i++)
        waste += filling->series[i].slab && size_is_packed(filling->series[i].size)
                     ? SHORTEST_SERIES
                     : 0;
    return waste * SLAB_WASTE_SHARE <= filling->filled_bytes;
}

struct series *filling_series_for(struct filling *filling, uint64_t size) {
    struct series *series = find(filling, size);
    return series && series->filled_bytes >= SHORTEST_SERIES && !filling->address &&
                   (series->slab || !size_is_packed(series->size) || can_afford_slab(filling))
               ? series
               : NULL;
}
