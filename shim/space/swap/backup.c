#include "shim/space/swap/backup.h"

#include <stdlib.h>
#include <unistd.h>

#include "shim/arbiter/gpu_id.h"
#include "shim/client/requests.h"
#include "shim/space/host_memory.h"
#include "shim/space/readback.h"

bool extent_digests(const struct allocation *allocation, const struct extent *extent,
                    struct digest digests[MAX_ITEMS]) {
    bool known = extent->state == EXTENT_SHARED;
    for (uint32_t index = extent->first; index < extent->end && known; index++) {
        const struct page *page = &allocation->pages[index];
        digests[index - extent->first] = page->digest;
        known = page->state == PAGE_UPLOADED && digest_known(page->digest);
    }
    return known;
}

static struct digest contents_of(const struct allocation *allocation, const struct extent *extent) {
    struct digest digests[MAX_ITEMS];
    return extent_digests(allocation, extent, digests)
               ? digest_bytes(digests, (extent->end - extent->first) * sizeof *digests,
                              arena.page_size)
               : (struct digest){0};
}

bool backup_is_current(const struct allocation *allocation, const struct extent *extent) {
    return extent->backup && digest_known(extent->backup->contents) &&
           digest_equal(extent->backup->contents, contents_of(allocation, extent));
}

/* Offers `own` if it is not NULL. Returns whether the pool had a copy, which is then `*theirs`. */
static bool consult_pool(struct backup *backup, struct digest contents, const vmm_handle *own,
                         vmm_handle *theirs) {
    int descriptor = -1, found = -1;
    descriptor_hold_forks();
    if (own && vmm_export(*own, &descriptor) != CUDA_SUCCESS)
        descriptor = -1;
    backup->keeper =
        request_backup((struct backup_request){contents, backup->bytes}, descriptor, &found);
    const bool imported = found >= 0 && vmm_import(found, theirs) == CUDA_SUCCESS;
    if (descriptor >= 0)
        close(descriptor);
    if (found >= 0)
        close(found);
    descriptor_allow_forks();
    return imported;
}

static bool create(const struct device *device, struct backup *backup, struct digest contents,
                   struct failure *failure) {
    if (digest_known(contents)) {
        if (consult_pool(backup, contents, NULL, &backup->handle)) {
            backup->contents = contents;
            return true;
        }
        request_drop_backup(backup->keeper, contents);
        backup->keeper = 0;
        backup->exportable = vmm_create_exportable_on_host(&device->vmm, backup->bytes,
                                                           &backup->handle) == CUDA_SUCCESS;
    }
    return backup->exportable ||
           host_memory_pin(device, backup->bytes, &backup->handle, failure) == CUDA_SUCCESS;
}

/* Zero where that would take as long as a copy. */
static struct digest digest_on_gpu(const struct allocation *allocation,
                                   const struct extent *extent) {
    struct page_facts facts[MAX_ITEMS];
    const uint32_t count = extent->end - extent->first;
    struct digest sum = {0};
    if (count > MAX_ITEMS || !device_digest_kernel(allocation->device))
        return sum;
    if (!readback_digest_run(allocation->device, page_address(allocation, extent->first), count,
                             facts))
        for (uint32_t i = 0; i < count; i++)
            sum = digest_extend(sum, &facts[i].digest, sizeof facts[i].digest);
    return sum;
}

void backup_note_wake(const struct allocation *allocation, const struct extent *extent) {
    if (extent->state == EXTENT_PRIVATE && !digest_known(extent->backup->contents) &&
        extent_is_in_pool(allocation, extent))
        extent->backup->at_wake = digest_on_gpu(allocation, extent);
}

bool backup_equals(const struct backup *backup, const struct allocation *allocation,
                   const struct extent *extent) {
    return digest_known(backup->at_wake) &&
           digest_equal(backup->at_wake, digest_on_gpu(allocation, extent));
}

static bool backup_is_of_use(const struct allocation *allocation, const struct extent *extent) {
    return extent->backup && extent->state == EXTENT_PRIVATE
               ? digest_known(extent->backup->at_wake)
               : backup_is_current(allocation, extent);
}

bool backup_obtain(const struct allocation *allocation, struct extent *extent,
                   struct failure *failure) {
    struct digest contents = contents_of(allocation, extent);
    if (backup_is_of_use(allocation, extent))
        return true;
    backup_drop(extent);
    if (!host_memory_allows(extent_bytes(extent), failure))
        return false;
    /* From here on the digests stand for the bytes, so they are taken from the read-only memory. */
    if (digest_known(contents) && !readback_confirms(allocation, extent, NULL))
        contents = (struct digest){0};
    struct backup *backup = malloc(sizeof *backup);
    if (!backup)
        return fail(failure, "the host is out of memory");
    *backup = (struct backup){.bytes = extent_bytes(extent), .coming = contents};
    if (!create(allocation->device, backup, contents, failure)) {
        free(backup);
        return false;
    }
    host_memory_count((int64_t)backup->bytes);
    extent->backup = backup;
    return true;
}

void backup_note_filled(struct backup *backup) {
    if (digest_known(backup->contents))
        return;
    const struct digest contents = backup->contents = backup->coming;
    vmm_handle theirs = 0;
    /* Another user of the weights may have been quicker. */
    if (backup->exportable && consult_pool(backup, contents, &backup->handle, &theirs)) {
        driver.cuMemRelease(backup->handle);
        backup->handle = theirs;
    }
}

void backup_drop(struct extent *extent) {
    struct backup *backup = extent->backup;
    if (!backup)
        return;
    driver.cuMemRelease(backup->handle);
    request_drop_backup(backup->keeper, backup->contents);
    host_memory_count(-(int64_t)backup->bytes);
    free(backup);
    extent->backup = NULL;
}

static void drop_spares(struct gpu_id gpu, bool all) {
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next)
            if (extent->backup && !extent->swapped && gpu_id_selects(gpu, next->device->id) &&
                (all || !backup_is_of_use(next, extent))) {
                DEVICE_SCOPE(next->device);
                backup_drop(extent);
            }
}

void backups_trim(bool all) {
    drop_spares((struct gpu_id){0}, all);
}

void backups_drop_spares(struct gpu_id gpu) {
    drop_spares(gpu, true);
}

void backups_count(struct pinned *pinned) {
    const uint64_t keeper = client_keeper();
    for (const struct allocation *next = arena.allocations; next; next = next->next)
        EACH_EXTENT (extent, next) {
            const struct backup *backup = extent->backup;
            if (!backup)
                continue;
            *(!backup->keeper            ? &pinned->own_bytes
              : backup->keeper == keeper ? &pinned->pooled_bytes
                                         : &pinned->orphan_bytes) += backup->bytes;
            pinned->spare_bytes += extent->swapped ? 0 : backup->bytes;
        }
}
