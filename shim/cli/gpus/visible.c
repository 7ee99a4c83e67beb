#include "shim/cli/gpus/visible.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ENTRY_CAPACITY 128

static bool has_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_uuid(const char *entry) {
    return has_prefix(entry, "GPU-") || has_prefix(entry, "MIG-");
}

/* The driver reads a number as strtol() does, so "1gpu" is 1. */
static const struct gpu *find_by_index(const struct findings *nvml, const char *entry) {
    char *end = NULL;
    long index = strtol(entry, &end, 10);
    for (size_t i = 0; end != entry && i < nvml->count; i++)
        if (nvml->gpus[i].index == index && !gpu_is_mig_instance(&nvml->gpus[i]))
            return &nvml->gpus[i];
    return NULL;
}

/* A prefix must fit one device only. */
static const struct gpu *find_by_uuid(const struct findings *nvml, const char *prefix) {
    const struct gpu *found = NULL;
    for (size_t i = 0; i < nvml->count; i++) {
        if (strncasecmp(nvml->gpus[i].uuid, prefix, strlen(prefix)) != 0)
            continue;
        if (found)
            return NULL;
        found = &nvml->gpus[i];
    }
    return found;
}

/* The older name of a MIG instance: MIG-GPU-uuid/gpu instance/compute instance. */
static const struct gpu *find_by_mig_path(const struct findings *nvml, char *entry) {
    char *instances = strchr(entry, '/');
    if (!instances)
        return NULL;
    *instances++ = '\0';
    const struct gpu *card = find_by_uuid(nvml, entry + strlen("MIG-"));
    for (size_t i = 0; card && i < nvml->count; i++) {
        const struct gpu *gpu = &nvml->gpus[i];
        char path[ENTRY_CAPACITY];
        snprintf(path, sizeof path, "%" PRId64 "/%" PRId64, gpu->gpu_instance,
                 gpu->compute_instance);
        if (gpu_is_mig_instance(gpu) && gpu->index == card->index && !strcmp(path, instances))
            return gpu;
    }
    return NULL;
}

static const struct gpu *find(const struct findings *nvml, char *entry) {
    if (has_prefix(entry, "MIG-GPU-"))
        return find_by_mig_path(nvml, entry);
    return is_uuid(entry) ? find_by_uuid(nvml, entry) : find_by_index(nvml, entry);
}

/* A card in MIG mode stands for its first instance. */
static const struct gpu *usable_part(const struct findings *nvml, const struct gpu *gpu) {
    bool partitioned = !gpu_is_mig_instance(gpu) && gpu + 1 < nvml->gpus + nvml->count &&
                       gpu_is_mig_instance(gpu + 1);
    return partitioned ? gpu + 1 : gpu;
}

static size_t select_all(const struct findings *nvml, struct gpu *visible) {
    size_t count = 0;
    for (size_t i = 0; i < nvml->count; i++)
        if (!gpu_is_mig_instance(&nvml->gpus[i]))
            visible[count++] = *usable_part(nvml, &nvml->gpus[i]);
    return count;
}

/* An invalid entry ends the list, and a repeated GPU empties it. The first entry decides between
 * indices and UUIDs. */
static size_t select_by_mask(const struct findings *nvml, const char *mask, struct gpu *visible) {
    bool taken[MAX_GPUS] = {false}, by_uuid = false;
    size_t count = 0;
    for (const char *next = mask; next; next = strchr(next, ',') ? strchr(next, ',') + 1 : NULL) {
        char entry[ENTRY_CAPACITY];
        snprintf(entry, sizeof entry, "%.*s", (int)strcspn(next, ","), next);
        by_uuid = count ? by_uuid : is_uuid(entry);
        const struct gpu *gpu = is_uuid(entry) == by_uuid ? find(nvml, entry) : NULL;
        if (!gpu)
            break;
        gpu = usable_part(nvml, gpu);
        if (taken[gpu - nvml->gpus])
            return 0;
        taken[gpu - nvml->gpus] = true;
        visible[count++] = *gpu;
    }
    return count;
}

static struct gpu join(const struct gpu *from_driver, const struct findings *nvml) {
    for (size_t i = 0; i < nvml->count; i++) {
        if (!gpu_uuid_equals(nvml->gpus[i].uuid, from_driver->uuid))
            continue;
        struct gpu gpu = nvml->gpus[i];
        gpu.usable_bytes = from_driver->usable_bytes;
        if (gpu.total_bytes == UNKNOWN)
            gpu.total_bytes = from_driver->total_bytes;
        if (!gpu.name[0])
            memcpy(gpu.name, from_driver->name, sizeof gpu.name);
        return gpu;
    }
    return *from_driver;
}

size_t visible_gpus(const struct findings *cuda, const struct findings *nvml, const char *mask,
                    struct gpu visible[MAX_GPUS]) {
    if (cuda->listing == LISTING_DONE) {
        for (size_t i = 0; i < cuda->count; i++)
            visible[i] = join(&cuda->gpus[i], nvml);
        return cuda->count;
    }
    if (nvml->listing != LISTING_DONE)
        return 0;
    return mask ? select_by_mask(nvml, mask, visible) : select_all(nvml, visible);
}
