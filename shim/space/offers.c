#include "shim/space/offers.h"

#include <unistd.h>

#include "shim/base/descriptor.h"
#include "shim/rules/filling.h"
#include "shim/space/tensors.h"
#include "shim/sync/process.h"

static bool left_early, is_a_loop;
static struct size_set loop_sizes;

static bool is_used_upload(const struct allocation *allocation, uint32_t index) {
    return allocation->pages[index].state == PAGE_UPLOADED && !page_is_unused(allocation, index);
}

static bool is_in_burst(const struct allocation *allocation, uint32_t index) {
    const struct page *page = &allocation->pages[index];
    return page->origin == ORIGIN_SENT && is_used_upload(allocation, index) &&
           (!page->in_model || allocation->uploaded_at > process.finished_at);
}

static bool has_tensors(const struct allocation *allocation) {
    return tensors_are_known(allocation) && !allocation->is_slab;
}

static struct uploads count_uploads(void) {
    struct uploads uploads = {.finds_weights = settings_find_weights()};
    for (const struct allocation *next = arena.allocations; next; next = next->next) {
        uint64_t counted = 0;
        for (uint32_t index = 0; next->life == ALLOCATION_LIVE && index < next->page_count;
             index++) {
            if (next->pages[index].origin == ORIGIN_LOADED && is_used_upload(next, index))
                uploads.loaded_bytes += arena.page_size;
            if (!is_in_burst(next, index))
                continue;
            *(has_tensors(next) ? &uploads.tensor_bytes : &uploads.sent_bytes) += arena.page_size;
            const uint64_t tensor = tensor_last(next, page_address(next, index + 1) - 1).offset;
            uploads.tensors += has_tensors(next) && tensor != counted;
            counted = tensor;
        }
    }
    return uploads;
}

/* Returns whether it has uploads that a larger load could still make part of a model. */
static bool decide_pages(struct allocation *allocation, struct uploads uploads) {
    bool undecided = false;
    for (uint32_t index = 0; index < allocation->page_count; index++) {
        struct page *page = &allocation->pages[index];
        if (page->in_model || !is_used_upload(allocation, index))
            continue;
        page->in_model = page_belongs_to_model(page, has_tensors(allocation), uploads);
        if (page->in_model && page->reason == REASON_SMALL)
            allocation_note_settle(allocation, SETTLE_SEES_CHANGE);
        undecided |= !page->in_model;
    }
    return undecided;
}

static bool can_be_offered(const struct allocation *allocation, uint32_t index) {
    const struct page *page = &allocation->pages[index];
    /* A copy of shared weights waits for a settle to find out whether the pool still has them. */
    if (page->was_shared && !page->offered && allocation->settle.state == STATE_CHANGED)
        return false;
    return page->state == PAGE_UPLOADED && page->in_model && !page->constant &&
           page->reason != REASON_UNUSED &&
           (page->origin != ORIGIN_SENT || !page_is_unused(allocation, index));
}

/* What was sent for a request must not outlast this process, so it is not offered with a model. */
static uint32_t list_digests(const struct allocation *allocation, const struct extent *extent,
                             struct offer_request *request, struct digest *digests) {
    if (extent->stands_in_on || allocation->pinned || extent_bytes(extent) > CELL_SIZE ||
        extent_has_excluded_page(allocation, extent))
        return 0;
    for (uint32_t index = extent->first; index < extent->end; index++)
        request->passing &=
            !can_be_offered(allocation, index) || allocation->pages[index].origin == ORIGIN_SENT;
    uint32_t count = 0;
    for (uint32_t index = extent->first; index < extent->end; index++) {
        const struct page *page = &allocation->pages[index];
        const bool listed =
            can_be_offered(allocation, index) && (page->origin == ORIGIN_SENT) == request->passing;
        digests[index - extent->first] = listed ? page->digest : (struct digest){0};
        count += listed;
    }
    return count;
}

static bool send(const struct allocation *allocation, struct extent *extent,
                 const struct offer_request *request, const struct digest *digests) {
    int descriptor = -1;
    DEVICE_SCOPE(allocation->device);
    descriptor_hold_forks();
    const bool keeper_has_it = request->replaces && digest_known(extent->offered);
    const CUresult exported =
        keeper_has_it ? CUDA_SUCCESS : vmm_export(extent->handle, &descriptor);
    const struct reference reference =
        exported ? (struct reference){0} : request_offer(request, digests, descriptor);
    if (!keeper_has_it && !exported)
        close(descriptor);
    descriptor_allow_forks();
    extent->offer_error = exported;
    if (reference.keeper)
        extent->reference = reference;
    return reference.keeper;
}

static void update_extent(struct allocation *allocation, struct extent *extent) {
    struct digest digests[MAX_ITEMS];
    struct offer_request request = extent_describe(allocation, extent);
    request.refuses = extent->refuses;
    bool stands = list_digests(allocation, extent, &request, digests) > 0;
    const size_t size = (extent->end - extent->first) * sizeof *digests;
    const struct digest sum =
        stands ? digest_bytes(digests, size, 2 * request.passing + request.refuses)
               : (struct digest){0};
    if (stands && !(request.replaces && digest_equal(sum, extent->offered)))
        stands = client_is_connected() && send(allocation, extent, &request, digests);
    extent->offered = sum;
    /* The pool takes that for the end of the model, until a finish says what it consists of now. */
    process.activity.wants_finish |= !stands && request.replaces;
    if (!stands)
        extent_end_offer(extent);
    for (uint32_t index = extent->first; index < extent->end; index++) {
        const bool offered = stands && digest_known(digests[index - extent->first]);
        process.usage_version += offered != allocation->pages[index].offered;
        allocation->pages[index].offered = offered;
    }
    if (!stands)
        return;
    part_set_predicted(allocation->device, allocation->pages[extent->first].part, true);
    process.has_shared = true;
}

void offers_update(void) {
    static uint64_t freed_tensors;
    const uint64_t freed = tensor_counts.freed;
    if (!process.offers_due && freed == freed_tensors)
        return;
    const struct uploads uploads = count_uploads();
    for (struct allocation *next = arena.allocations; next; next = next->next) {
        if (next->life != ALLOCATION_LIVE || (!next->offers_due && freed == freed_tensors))
            continue;
        next->offers_due = decide_pages(next, uploads);
        /* What is swapped out is offered again when it is back, and counts as before meanwhile. */
        EACH_EXTENT (extent, next)
            if (extent->state != EXTENT_SHARED && extent->state != EXTENT_HELD &&
                !extent->swapped && settings.mode != MODE_READ)
                update_extent(next, extent);
    }
    freed_tensors = freed;
    process.offers_due = false;
    request_flush_releases();
}

/* A loop that uploads and frees would need the keeper to get its memory back. */
bool offers_are_urgent(void) {
    return !process.activity.churn_time || clock_now() - process.activity.churn_time > QUIET_TIME;
}

void offers_learn_wanted(void) {
    uint64_t ids[MAX_ITEMS];
    const size_t count = request_wanted(ids);
    for (struct allocation *next = arena.allocations; next && count; next = next->next)
        EACH_EXTENT (extent, next)
            for (size_t i = 0; i < count && extent->state != EXTENT_HELD && !next->wanted; i++)
                if (extent->reference.extent == ids[i])
                    allocation_set_wanted(next, true);
}

void offers_refuse(struct allocation *allocation) {
    EACH_EXTENT (extent, allocation)
        extent->refuses = digest_known(extent->offered);
    allocation_note_offers_due(allocation);
}

bool offers_exist_in(const struct allocation *allocation) {
    EACH_EXTENT (extent, allocation)
        if (extent->state != EXTENT_SHARED && extent->reference.keeper)
            return true;
    return false;
}

void offers_note_free(struct pages pages, uint64_t uploaded_bytes) {
    bool was_pooled = false;
    for (uint32_t index = pages.first; index < pages.end; index++) {
        const struct page *page = &pages.allocation->pages[index];
        was_pooled |= page->origin != ORIGIN_SENT && (page->matched || page->was_shared);
    }
    /* A model may end here, right after its last upload. */
    if (was_pooled || (!process.has_model && offers_are_urgent()))
        offers_update();
    if (!was_pooled)
        activity_free(&process.activity, uploaded_bytes, pages.allocation->uploaded_at,
                      clock_now());
    if (uploaded_bytes && pages.allocation->is_late)
        size_set_put(&loop_sizes, pages.allocation->size, true);
}

void offers_leave(struct pages pages) {
    EACH_EXTENT_IN (extent, pages.allocation, pages.first, pages.end) {
        extent->is_left = process.has_model || !is_a_loop;
        left_early |=
            !process.has_model && extent->state == EXTENT_PRIVATE && extent->reference.keeper;
    }
}

void offers_take_back_left(void) {
    if (left_early)
        request_evict_own();
    is_a_loop |= left_early;
    left_early = false;
}

bool offers_size_is_of_loop(size_t size) {
    return size_set_has(&loop_sizes, size) || !offers_are_urgent();
}
