/* First writes from the host: digested, and skipped where the pool has them. */
#include <stdlib.h>

#include "shim/base/proc.h"
#include "shim/calls/copies/copies.h"
#include "shim/calls/memory/memory.h"
#include "shim/guard/escape.h"
#include "shim/load/access.h"
#include "shim/load/layout.h"
#include "shim/load/match.h"
#include "shim/load/partial_page.h"
#include "shim/load/recall.h"
#include "shim/member/first_use.h"
#include "shim/member/member.h"
#include "shim/space/backing.h"
#include "shim/space/contents.h"
#include "shim/space/detach.h"
#include "shim/space/offers.h"
#include "shim/space/readback.h"
#include "shim/space/tensors.h"
#include "shim/space/usage.h"

struct upload {
    struct hashing hashing; /* first, so that its errand finds the rest */
    struct host_copy copy;
    struct allocation *allocation;
    struct device *device;
    uint64_t serial;
    size_t offset;
    uint32_t first, end; /* the pages that it touches */
    uint32_t next, stop; /* those of them that are being absorbed */
    bool meets_deferred;
    bool meets_weights;   /* which it may only be writing again */
    bool opens_last_page; /* it is the first to write there, and leaves some of it unwritten */
    /* The whole pages that were blank or weights when it began are hashed, from this one on. */
    uint32_t hashed_first;
    struct origin origin;
    struct source ends[2]; /* in its first and last page, unless it fills that */
    bool ends_to_take[2];
    struct page_facts facts[];
};

static struct piece piece_in(const struct upload *upload, uint32_t index) {
    return piece_of_write(upload->offset, upload->copy.size, arena.page_size, index);
}

static const char *source_of(const struct upload *upload, uint32_t index) {
    return (const char *)upload->copy.from +
           (pages_bytes(index) + piece_in(upload, index).offset - upload->offset);
}

static bool is_hashed(const struct upload *upload, uint32_t index) {
    return index - upload->hashed_first < upload->hashing.count;
}

static bool is_gone(const struct upload *upload) {
    return upload->allocation->first_serial != upload->serial || !upload->allocation->serial;
}

static struct source source_in(const struct upload *upload, uint32_t index) {
    return (struct source){.piece = piece_in(upload, index), .bytes = source_of(upload, index)};
}

static void find_ends(struct upload *upload) {
    const uint32_t first = upload->first, last = upload->end - 1;
    if (piece_in(upload, first).size < arena.page_size)
        upload->ends[0] = source_in(upload, first);
    if (last != first && piece_in(upload, last).size < arena.page_size)
        upload->ends[1] = source_in(upload, last);
}

static bool is_from_file(struct host_copy copy) {
    struct mapping mapping;
    return mapping_find(copy.from, &mapping) && !mapping_is_memory(&mapping);
}

static bool is_of_a_load(struct host_copy copy) {
    /* A loop is not worth the question. */
    return offers_are_urgent() &&
           ((!process.launched && activity_load_goes_on(&process.activity, clock_now())) ||
            is_from_file(copy));
}

/* NULL if nothing in it can be a first write, or the same weights again. */
static struct upload *plan(struct host_copy copy) {
    struct allocation *allocation = allocation_at(copy.to);
    if (!allocation || allocation->life != ALLOCATION_LIVE ||
        !allocation_holds(allocation, copy.to, copy.size))
        return NULL;
    if (process.has_model && !allocation->uploaded_bytes)
        allocation_note_late_source(allocation, is_of_a_load(copy));
    layout_prepare(allocation, copy.to, copy.size);
    struct upload draft = {.copy = copy,
                           .allocation = allocation,
                           .device = allocation->device,
                           .serial = allocation->first_serial,
                           .offset = copy.to - allocation->base,
                           .first = page_index(allocation, copy.to),
                           .end = page_index(allocation, copy.to + copy.size - 1) + 1,
                           .hashing = {.page_size = arena.page_size, .seed = client_seed()}};
    bool any = false;
    for (uint32_t index = draft.first; index < draft.end; index++) {
        struct piece piece = piece_in(&draft, index);
        const bool again = rewrite_is_worth_comparing(&allocation->pages[index]);
        if (!again && !partial_page_accepts(allocation, index, piece))
            continue;
        any = true;
        draft.meets_weights |= again;
        draft.meets_deferred |= page_is_absent(&allocation->pages[index]);
        if (piece.size == arena.page_size &&
            (again || allocation->pages[index].state == PAGE_BLANK)) {
            if (!draft.hashing.count)
                draft.hashed_first = index;
            draft.hashing.count = index + 1 - draft.hashed_first;
        }
    }
    draft.opens_last_page =
        allocation->pages[draft.end - 1].state == PAGE_BLANK &&
        piece_in(&draft, draft.end - 1).size < page_payload(allocation, draft.end - 1);
    struct upload *upload =
        any ? calloc(1, sizeof *upload + draft.hashing.count * sizeof *upload->facts) : NULL;
    if (!upload)
        return NULL;
    *upload = draft;
    upload->hashing.facts = upload->facts;
    find_ends(upload);
    if (draft.hashing.count)
        upload->hashing.bytes = source_of(upload, draft.hashed_first);
    return upload;
}

/* With `final`, the source's digests are known and a page may match. Sets *absorbed if it did, or
 * if its piece went into a buffer, so that it needs no copy. */
static CUresult take_page(struct upload *upload, uint32_t index, bool final, bool *absorbed,
                          struct terms terms) {
    struct allocation *allocation = upload->allocation;
    struct page *page = &allocation->pages[index];
    const struct piece piece = piece_in(upload, index);
    CUresult result = CUDA_SUCCESS;
    const struct page_facts *facts =
        is_hashed(upload, index) ? &upload->facts[index - upload->hashed_first] : NULL;
    if (final && rewrite_is_worth_comparing(page) &&
        (*absorbed = rewrite_skip(allocation, index, piece, source_of(upload, index), facts)))
        return CUDA_SUCCESS;
    if (!partial_page_accepts(allocation, index, piece))
        return access_prepare(
            (struct span){page_address(allocation, index) + piece.offset, piece.size, ACCESS_COPY},
            terms);
    if (!facts || page->state != PAGE_BLANK) {
        const struct source *end = &upload->ends[index != upload->first];
        const struct source source =
            end->bytes == source_of(upload, index) ? *end : source_in(upload, index);
        result = partial_page_record(allocation, index, &source, absorbed, terms);
    } else {
        if (page_is_absent(page))
            result =
                match_page(allocation, index, *facts, source_of(upload, index), absorbed, terms);
        if (result == CUDA_SUCCESS && !*absorbed) {
            allocation_apply(allocation, index, PAGE_GETS_UPLOAD);
            if (final)
                allocation_learn(allocation, index, *facts);
            allocation->device->uploaded_bytes += piece.size;
        }
    }
    if (result == CUDA_SUCCESS)
        allocation_note_upload(allocation, piece.size);
    return result;
}

/* The program's stream is idle, so the copies that cannot be skipped may as well go on ours. */
static CUresult copy_piece(const struct upload *upload, uint32_t index, struct own_stream *own) {
    const struct piece piece = piece_in(upload, index);
    const CUresult result = own_stream_open(own, upload->allocation->device);
    if (result != CUDA_SUCCESS)
        return result;
    return driver.cuMemcpyHtoDAsync(page_address(upload->allocation, index) + piece.offset,
                                    source_of(upload, index), piece.size, own->stream);
}

/* Any other failure is left to the next call that needs the page. */
static CUresult complete_last(const struct upload *upload, struct terms terms) {
    const CUresult result =
        upload->next > upload->first
            ? partial_page_complete_if_full(upload->allocation, upload->next - 1, terms)
            : CUDA_SUCCESS;
    return result == RESULT_OFFERED ? result : CUDA_SUCCESS;
}

static CUresult absorb_cell(void *argument, struct terms terms) {
    struct upload *upload = argument;
    struct allocation *allocation = upload->allocation;
    if (is_gone(upload))
        return CUDA_ERROR_INVALID_VALUE;
    OWN_STREAM_SCOPE(own); /* opened only if a page needs a copy */
    CUresult result = complete_last(upload, terms);
    const uint32_t end =
        upload->next < upload->stop ? MIN(upload->stop, cell_end(allocation, upload->next)) : 0;
    while (upload->next < end && result == CUDA_SUCCESS) {
        bool absorbed = false;
        result = take_page(upload, upload->next, true, &absorbed, terms);
        if (result == CUDA_SUCCESS && !absorbed)
            result = copy_piece(upload, upload->next, &own);
        upload->next += result == CUDA_SUCCESS;
        result = result == CUDA_SUCCESS ? complete_last(upload, terms) : result;
    }
    request_flush_releases();
    if (upload->meets_weights)
        readback_free_buffer();
    return own_stream_wait(&own, result);
}

/* Each cell has a deadline of its own, since one upload can take minutes and is no wait. */
static CUresult absorb_pages(struct upload *upload, uint32_t first, uint32_t end) {
    CUresult result = CUDA_SUCCESS;
    for (upload->next = first, upload->stop = end; upload->next < end && result == CUDA_SUCCESS;)
        result = slow_path(NULL, absorb_cell, upload);
    return result;
}

/* Does the whole upload in the driver's place: each page is matched, buffered or copied by us. The
 * partial pages at its ends need no digest, so they go first, while other threads hash the rest. */
static CUresult absorb(struct upload *upload) {
    const bool hashes = upload->hashing.count > 0;
    const uint32_t first = hashes ? upload->hashed_first : upload->end;
    /* A last piece that is recalled needs the extent that the pages before it will find. */
    const bool last_first =
        hashes && upload->opens_last_page && !digest_known(upload->ends[1].page);
    const uint32_t end = upload->end - last_first;
    hashing_begin(&upload->hashing);
    CUresult result = absorb_pages(upload, upload->first, first);
    if (result == CUDA_SUCCESS)
        result = absorb_pages(upload, end, upload->end);
    hashing_end(&upload->hashing);
    recall_teach(upload->origin, &upload->hashing);
    if (result == CUDA_SUCCESS)
        result = absorb_pages(upload, first, end);
    if (result == CUDA_SUCCESS && upload->meets_weights)
        tensors_note_rewrite(upload->allocation, upload->copy.to, upload->copy.size);
    return result == CUDA_SUCCESS ? RESULT_DONE : result;
}

static void take_backed_page(struct upload *upload, uint32_t index, struct terms terms) {
    /* All that is left to fail is host memory, and that costs only the sharing of a page. */
    if (take_page(upload, index, false, &(bool){false}, terms) != CUDA_SUCCESS)
        allocation_keep_private(upload->allocation, index, REASON_REWRITTEN);
}

/* Its pieces of pages are copied to buffers, which a hashing thread does beside the driver's copy.
 * A page that is no longer writable has met a drain since, so it has those bytes already. */
static void take_ends(struct hashing *hashing) {
    struct upload *upload = (struct upload *)hashing;
    const uint32_t indices[] = {upload->first, upload->end - 1};
    DRIVER_LOCK_SCOPE;
    DEVICE_SCOPE(upload->device);
    for (size_t i = 0; i < LENGTH(indices) && !is_gone(upload); i++)
        if (upload->ends_to_take[i] && page_is_writable(&upload->allocation->pages[indices[i]]))
            take_backed_page(upload, indices[i], terms_until(0));
}

/* Prepares the pages for the program's own copy. Queued work may still change its source, which can
 * only make a digest stale: the one that counts is read back when the page is sealed. */
static CUresult make_way(void *argument, struct terms terms) {
    struct upload *upload = argument;
    struct allocation *allocation = upload->allocation;
    if (is_gone(upload))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = CUDA_SUCCESS;
    if (burst_is_model(allocation->device->uploaded_bytes + upload->copy.size) &&
        !process.has_shared)
        result = match_missed();
    if (result == CUDA_SUCCESS)
        result = backing_realise(allocation, upload->first, upload->end, FOR_WEIGHTS, terms);
    if (result == CUDA_SUCCESS)
        result = detach_for_write(allocation, upload->first, upload->end, terms);
    for (uint32_t index = upload->first; index < upload->end && result == CUDA_SUCCESS; index++) {
        const struct piece piece = piece_in(upload, index);
        if (upload->hashing.count && piece.size < arena.page_size &&
            partial_page_accepts(allocation, index, piece)) {
            upload->ends_to_take[index != upload->first] = true;
            upload->hashing.errand = take_ends;
        } else {
            take_backed_page(upload, index, terms);
        }
    }
    return result;
}

void upload_finish(struct upload *upload) {
    CALL_SCOPE;
    hashing_end(&upload->hashing);
    recall_teach(upload->origin, &upload->hashing);
    LOCK_SCOPE;
    for (uint32_t i = 0; i < upload->hashing.count && !is_gone(upload); i++)
        if (upload->allocation->pages[upload->hashed_first + i].state == PAGE_ARRIVING)
            allocation_learn(upload->allocation, upload->hashed_first + i, upload->facts[i]);
    if (!is_gone(upload))
        allocation_note_upload_end(upload->allocation);
    free(upload);
    process.uploads_in_flight--;
}

static struct upload *plan_and_meet(struct host_copy copy) {
    memory_lock();
    struct upload *upload = plan(copy);
    const bool meets =
        upload && upload->hashing.count && !upload->meets_weights &&
        !(upload->meets_deferred && settings.trust_files) && /* that file is not to be read */
        meeting_is_due(upload->allocation, pages_bytes((uint32_t)upload->hashing.count),
                       upload->meets_deferred);
    const uint64_t serial = meets ? upload->allocation->serial : 0;
    memory_unlock();
    if (!meets)
        return upload;
    /* So that no settle takes the wait for the end of the load. */
    process.uploads_in_flight++;
    const bool has_waited =
        meeting_attend((struct pages){upload->allocation, upload->first, upload->end}, serial,
                       upload->hashing.bytes, upload->meets_deferred);
    LOCK_SCOPE;
    process.uploads_in_flight--;
    if (!has_waited)
        return upload;
    free(upload);
    activity_change(&process.activity, clock_now());
    return plan(copy);
}

static CUresult upload_slowly(struct call *call, struct host_copy copy) {
    CALL_SCOPE;
    call_leave_gate(call);
    struct upload *upload = host_source_is_upload(copy) ? plan_and_meet(copy) : NULL;
    if (!upload) {
        const struct span both[] = {{(uintptr_t)copy.from, copy.size, ACCESS_READ},
                                    {copy.to, copy.size, ACCESS_COPY}};
        return copy_prepare(call, spans_of_list(both, LENGTH(both)), copy.stream);
    }
    process.uploads_in_flight++;
    /* Here, so that the mode is not exchanged again for each cell. */
    RELAXED_CAPTURE_SCOPE;
    const bool absorbs =
        (upload->meets_deferred || upload->meets_weights) && host_source_await_final(copy);
    upload->origin = recall_facts(&upload->hashing, upload->ends);
    CUresult result = absorbs ? absorb(upload) : slow_path(call, make_way, upload);

    if (result == CUDA_SUCCESS) {
        hashing_begin(&upload->hashing);
        call->upload = upload;
    } else {
        struct device *matched_on = absorbs && upload->meets_deferred ? upload->device : NULL;
        free(upload);
        process.uploads_in_flight--;
        if (result == RESULT_DONE && matched_on)
            first_use_note_matches(matched_on);
    }
    return result;
}

/* A process with nothing but small allocations gets its row in the ledger here. */
static CUresult count_outside(const struct host_copy *copy) {
    CALL_SCOPE;
    const CUdevice ordinal =
        host_source_is_upload(*copy) ? outside_note_upload(copy->to, copy->size) : -1;
    if (ordinal < 0 || !size_gets_pages(outside_of(ordinal)->small_bytes))
        return CUDA_SUCCESS;
    if (!device_find(ordinal)) {
        LOCK_SCOPE;
        device_get(ordinal);
    }
    heartbeat_join(true, FAILURE_IGNORED);
    return CUDA_SUCCESS;
}

/* A file holds no addresses of this process. */
static bool is_left_unread(struct host_copy copy) {
    return settings.trust_files && copy.size >= SMALLEST_RECALLED_PIECE && is_from_file(copy);
}

static CUresult make_escapes_private(void *copy, struct terms terms) {
    return escape_make_private(*(const struct host_copy *)copy, terms);
}

CUresult memory_before_upload(struct call *call, const struct host_copy *copy) {
    const CUdeviceptr from = (uintptr_t)copy->from;
    if (UNLIKELY(arena_contains(from) || (trace_enabled && !host_source_is_upload(*copy))))
        return memory_before_copy(call, copy->to, from, copy->size, copy->stream);
    if (UNLIKELY(trace_enabled))
        copy_trace("upload", copy->to, copy->size);
    filling_note_upload(&thread_filling, copy->to, copy->size);
    /* If this fails the upload goes ahead, since most tables are only read through. */
    if (UNLIKELY(!is_left_unread(*copy) && escape_is_in(*copy)))
        slow_path(NULL, make_escapes_private, (void *)copy);
    if (!arena_contains(copy->to))
        return outside_wants_upload(copy->to) ? count_outside(copy) : CUDA_SUCCESS;
    call->lane = gate_enter();
    if (LIKELY(access_is_ready((struct span){copy->to, copy->size, ACCESS_COPY})))
        return CUDA_SUCCESS;
    return upload_slowly(call, *copy);
}
