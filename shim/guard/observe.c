#include "shim/guard/observe.h"

#include <utlist.h>

#include "shim/client/client.h"
#include "shim/guard/inquiry.h"
#include "shim/space/readback.h"

/* Each takes two notes. */
#define MOST_SAMPLES (DIGEST_NOTES / 2)

enum stage {
    STAGE_LAUNCHING,
    STAGE_QUEUED,
    STAGE_ENDED,
};

struct observation {
    struct inquiry inquiry;
    struct device *device;
    CUcontext context;
    struct digest_kernel kernel;
    struct gpu_pages pages; /* one for each sample */
    size_t first_note;      /* of the digests from before, which those from after follow */
    CUevent ended;
    bool is_whole; /* the launch and all digests were accepted */
    _Atomic enum stage stage;
    struct observation *next;
};

/* The newest first. */
static struct observation *observations;

static size_t first_free_note(const struct device *device) {
    for (const struct observation *next = observations; next; next = next->next)
        if (next->device == device)
            return next->first_note + 2 * next->pages.count;
    return 0;
}

static void mark_observed(struct targets targets, bool observed) {
    for (const struct target *next = targets.items; next < targets.items + targets.count; next++)
        if (target_is_compared(next))
            target_slot(next)->observed = observed;
}

static void count_off_the_ended(void) {
    for (struct observation *next = observations; next; next = next->next) {
        if (next->stage != STAGE_QUEUED || context_is_ending(next->context))
            continue;
        DEVICE_SCOPE(next->device);
        const CUresult result = driver.cuEventQuery(next->ended);
        next->is_whole &= result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY;
        if (result != CUDA_ERROR_NOT_READY)
            next->stage = STAGE_ENDED;
    }
}

static bool is_observed(struct pages pages) {
    const CUdeviceptr first = page_address(pages.allocation, pages.first);
    count_off_the_ended();
    for (const struct observation *next = observations; next; next = next->next)
        for (size_t i = 0; next->stage != STAGE_ENDED && i < next->pages.count; i++)
            if (next->pages.addresses[i] + arena.page_size > first &&
                next->pages.addresses[i] < first + pages_size(pages))
                return true;
    return false;
}

static bool is_mapped_in(const struct allocation *allocation, CUdeviceptr address) {
    return allocation_at(address) == allocation && page_is_mapped(page_at(allocation, address));
}

/* The kernel digests a page's length. At a tensor's end that is taken from inside the tensor, since
 * other work may well change the rest of that page. Returns 0 for memory that is not all mapped. */
static CUdeviceptr window_of(const struct sample *sample) {
    const struct allocation *allocation = sample->allocation;
    const CUdeviceptr page = page_address(allocation, page_index(allocation, sample->address));
    CUdeviceptr start = page;
    if (!sample->in_weights && sample->size < arena.page_size)
        start = (sample->address > page ? sample->address : page + sample->size - arena.page_size) &
                ~(CUdeviceptr)(DIGEST_ALIGNMENT - 1);
    if (is_mapped_in(allocation, start) && is_mapped_in(allocation, start + arena.page_size - 1))
        return start;
    return page_is_mapped(page_at(allocation, page)) ? page : 0;
}

static bool list_pages(struct observation *observation, CUstream stream) {
    struct inquiry *inquiry = &observation->inquiry;
    /* No tensor is that long, so what is cut off lies behind the one that is meant. */
    const size_t count = MIN(inquiry->sample_count, MOST_SAMPLES);
    inquiry->sample_count = count;
    CUdeviceptr *addresses = calloc(count + 1, sizeof *addresses);
    observation->pages =
        (struct gpu_pages){addresses, count, arena.page_size, client_seed(), stream};
    bool listed = addresses && observation->first_note + 2 * count <= DIGEST_NOTES;
    for (size_t i = 0; i < count && listed; i++)
        listed = (addresses[i] = window_of(&inquiry->samples[i])) != 0;
    return listed;
}

static void destroy(struct observation *observation) {
    mark_observed(observation->inquiry.targets, false);
    LL_DELETE(observations, observation);
    if (observation->ended) {
        DEVICE_SCOPE(observation->device);
        driver.cuEventDestroy(observation->ended);
    }
    inquiry_close(&observation->inquiry);
    free((void *)observation->pages.addresses);
    free(observation);
}

bool observation_is_possible(struct targets targets) {
    CUcontext context = NULL;
    const struct device *device = device_current(&context);
    for (const struct target *next = targets.items; next < targets.items + targets.count; next++)
        if (target_is_compared(next) &&
            (next->allocation->device != device || !context_digest_kernel(context)))
            return false;
    return true;
}

/* The program may unmap what its kernel does not use, and would have to wait for the digest. */
static bool reaches_other_mappings(const struct target *target) {
    const struct allocation *allocation = target->allocation;
    const struct part *part = page_at(allocation, target->address)->part;
    return allocation->reserved && !target->reach.bounded &&
           (!part || target->reach.end > page_address(allocation, part->end));
}

/* Leaves for a later launch those that are being observed already, and those that would begin in
 * the second half of the list of samples, where the cut could hit their own tensor. */
static bool choose(struct targets targets) {
    size_t samples = 0;
    struct reach last = {0};
    for (struct target *next = targets.items; next < targets.items + targets.count; next++) {
        if (!target_is_compared(next))
            continue;
        const size_t between =
            excess(MIN(last.end, next->reach.first), last.first) >> arena.page_shift;
        if (samples + between > MOST_SAMPLES / 2 || reaches_other_mappings(next) ||
            (next->treatment == TREAT_TRY && target_slot(next)->observed)) {
            next->treatment = TREAT_IGNORE;
            continue;
        }
        samples += between + 2; /* a reach may begin and end inside a page */
        last = (struct reach){.first = next->reach.first, .end = MAX(last.end, next->reach.end)};
    }
    return samples;
}

struct observation *observation_plan(struct targets targets, CUstream stream) {
    CUcontext context = NULL;
    struct device *device = device_current(&context);
    const struct digest_kernel *kernel = device ? context_digest_kernel(context) : NULL;
    if (!kernel || !choose(targets) || first_free_note(device) > MOST_SAMPLES)
        return NULL;
    struct observation *observation = malloc(sizeof *observation);
    if (!observation)
        return NULL;
    *observation = (struct observation){.device = device,
                                        .context = context,
                                        .kernel = *kernel,
                                        .first_note = first_free_note(device)};
    LL_PREPEND(observations, observation);
    if (!inquiry_open(&observation->inquiry, targets) || observation->inquiry.spoilt ||
        !list_pages(observation, stream) ||
        driver.cuEventCreate(&observation->ended, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) {
        destroy(observation);
        return NULL;
    }
    observation->inquiry.targets = targets;
    readback_is_observed = is_observed;
    mark_observed(targets, true);
    return observation;
}

void observation_begin(struct observation *observation) {
    observation->is_whole = digest_kernel_queue(&observation->kernel, observation->pages,
                                                observation->first_note) == CUDA_SUCCESS;
}

void observation_end(struct observation *observation, bool launched) {
    const struct gpu_pages pages = observation->pages;
    observation->is_whole =
        observation->is_whole && launched &&
        digest_kernel_queue(&observation->kernel, pages, observation->first_note + pages.count) ==
            CUDA_SUCCESS;
    observation->is_whole &= driver.cuEventRecord(observation->ended, pages.stream) == CUDA_SUCCESS;
    observation->stage = STAGE_QUEUED;
}

static bool read_digests(const struct observation *observation) {
    struct sample *samples = observation->inquiry.samples;
    const size_t count = observation->pages.count;
    struct page_facts *facts = calloc(2 * count + 1, sizeof *facts);
    OWN_STREAM_SCOPE(own);
    const bool was_read =
        facts && own_stream_open(&own, observation->device) == CUDA_SUCCESS &&
        digest_kernel_fetch(&observation->kernel, own.stream, observation->first_note, 2 * count,
                            facts) == CUDA_SUCCESS;
    for (size_t i = 0; i < count && was_read; i++) {
        samples[i].digest = facts[i].digest;
        samples[i].constant = facts[i].constant;
        samples[i].latest = facts[count + i].digest;
    }
    free(facts);
    return was_read;
}

void observations_judge(void) {
    count_off_the_ended();
    bool has_news = false;
    struct observation *observation = NULL, *next = NULL;
    LL_FOREACH_SAFE (observations, observation, next) {
        if (observation->stage != STAGE_ENDED)
            continue;
        if (observation->is_whole && read_digests(observation)) {
            inquiry_judge(&observation->inquiry, false);
            has_news = true;
        }
        destroy(observation);
    }
    if (has_news)
        slots_publish();
}

void observations_forget_context(CUcontext context) {
    struct observation *observation = NULL, *next = NULL;
    LL_FOREACH_SAFE (observations, observation, next)
        if (observation->context == context && observation->stage != STAGE_LAUNCHING) {
            observation->ended = NULL;
            destroy(observation);
        }
}
