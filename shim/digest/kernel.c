#include "shim/digest/digest.h"

#include "shim/base/embed.h"

EMBED_TEXT(kernel_text, "shim/digest/kernel.ptx");

/* These are kernel.ptx's too. A slice of 2 MiB pages is 512 MiB, which has a block of threads for
 * each place on a large GPU, and lets the program's next kernel in after a millisecond or two. */
#define THREADS 256
#define TILE_SIZE (32 * KIB)
#define SLICE_PAGES 256
#define SAMPLE_PAGE_SIZE (64 * KIB)
#define SAMPLE_PAGES 2

/* XXH3's secret, and the parts of it that it reads at odd offsets. */
struct keys {
    unsigned char secret[DIGEST_SECRET_SIZE];
    unsigned char last_stripe[64];
    struct {
        uint64_t start;
        unsigned char key[64];
    } merge[2];
};

struct result {
    struct digest digest;
    uint64_t is_constant;
};

static void derive_keys(struct keys *keys, uint64_t seed, uint64_t page_size) {
    digest_secret(seed, keys->secret);
    const unsigned char *last = keys->secret + DIGEST_SECRET_SIZE - sizeof keys->last_stripe;
    memcpy(keys->last_stripe, last - 7, sizeof keys->last_stripe);
    memcpy(keys->merge[0].key, keys->secret + 11, sizeof keys->merge[0].key);
    memcpy(keys->merge[1].key, last - 11, sizeof keys->merge[1].key);
    keys->merge[0].start = page_size * UINT64_C(0x9E3779B185EBCA87);
    keys->merge[1].start = ~(page_size * UINT64_C(0xC2B2AE3D27D4EB4F));
}

static CUdeviceptr note_address(const struct digest_kernel *kernel, size_t note) {
    return kernel->results + note * sizeof(struct result);
}

CUresult digest_kernel_queue(const struct digest_kernel *kernel, struct gpu_pages pages,
                             size_t first_note) {
    struct keys keys;
    derive_keys(&keys, pages.seed, pages.page_size);
    uint32_t tiles = (uint32_t)(pages.page_size / TILE_SIZE);
    CUresult result = CUDA_SUCCESS;
    for (size_t done = 0; done < pages.count && result == CUDA_SUCCESS; done += SLICE_PAGES) {
        CUdeviceptr addresses[SLICE_PAGES] = {0}, on_gpu = note_address(kernel, first_note + done);
        const size_t count = MIN(pages.count - done, SLICE_PAGES);
        memcpy(addresses, pages.addresses + done, count * sizeof *addresses);
        result = driver.cuLaunchKernel(kernel->function, (unsigned)count, 1, 1, THREADS, 1, 1, 0,
                                       pages.stream, (void *[]){&keys, addresses, &tiles, &on_gpu},
                                       NULL);
    }
    return result;
}

CUresult digest_kernel_fetch(const struct digest_kernel *kernel, CUstream stream, size_t first_note,
                             size_t count, struct page_facts *facts) {
    for (size_t done = 0; done < count; done += SLICE_PAGES) {
        struct result results[SLICE_PAGES];
        const size_t length = MIN(count - done, SLICE_PAGES);
        const CUdeviceptr on_gpu = note_address(kernel, first_note + done);
        const CUresult result = driver_finish_stream(
            stream, driver.cuMemcpyDtoHAsync(results, on_gpu, length * sizeof *results, stream));
        if (result != CUDA_SUCCESS)
            return result;
        for (size_t i = 0; i < length; i++)
            facts[done + i] = (struct page_facts){results[i].digest, results[i].is_constant};
    }
    return CUDA_SUCCESS;
}

/* Uses a slice of notes of its own, behind the callers'. */
CUresult digest_kernel_run(const struct digest_kernel *kernel, struct gpu_pages pages,
                           struct page_facts *facts) {
    CUresult result = CUDA_SUCCESS;
    for (size_t done = 0; done < pages.count && result == CUDA_SUCCESS; done += SLICE_PAGES) {
        struct gpu_pages slice = pages;
        slice.addresses += done;
        slice.count = MIN(pages.count - done, SLICE_PAGES);
        result = digest_kernel_queue(kernel, slice, DIGEST_NOTES);
        if (result == CUDA_SUCCESS)
            result =
                digest_kernel_fetch(kernel, slice.stream, DIGEST_NOTES, slice.count, facts + done);
    }
    return result;
}

/* The GPU makes the sample itself, so that a replica still uploads nothing. */
static CUresult digest_sample(const struct digest_kernel *kernel, CUmodule module, CUstream stream,
                              uint64_t step, struct page_facts *facts) {
    const unsigned blocks = SAMPLE_PAGE_SIZE / sizeof step / THREADS;
    CUdeviceptr sample = 0;
    CUfunction fill = NULL;
    CUresult result = driver.cuModuleGetGlobal(&sample, NULL, module, "weightpool_sample");
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetFunction(&fill, module, "weightpool_fill_sample");
    if (result == CUDA_SUCCESS)
        result = driver.cuLaunchKernel(fill, blocks, 1, 1, THREADS, 1, 1, 0, stream,
                                       (void *[]){&sample, &step}, NULL);
    const CUdeviceptr addresses[SAMPLE_PAGES] = {sample, sample + SAMPLE_PAGE_SIZE};
    const struct gpu_pages pages = {addresses, SAMPLE_PAGES, SAMPLE_PAGE_SIZE, step, stream};
    if (result == CUDA_SUCCESS)
        result = digest_kernel_run(kernel, pages, facts);
    return driver_finish_stream(stream, result);
}

static bool host_agrees(uint64_t step, const struct page_facts *facts) {
    uint64_t(*sample)[SAMPLE_PAGE_SIZE / sizeof step] = calloc(SAMPLE_PAGES, SAMPLE_PAGE_SIZE);
    if (!sample)
        return false;
    for (size_t i = 0; i < LENGTH(*sample); i++)
        sample[0][i] = (i + 1) * step;
    bool agrees = true;
    for (size_t i = 0; i < SAMPLE_PAGES; i++) {
        const struct page_facts known = page_examine(sample[i], SAMPLE_PAGE_SIZE, step);
        agrees &=
            digest_equal(facts[i].digest, known.digest) && facts[i].constant == known.constant;
    }
    free(sample);
    return agrees;
}

static bool passes_test(struct digest_kernel *kernel, CUmodule module, CUstream stream,
                        struct failure *failure) {
    /* Odd, so that the words all differ. It is the seed too. */
    const uint64_t step = digest_unique().low | 1;
    struct page_facts facts[SAMPLE_PAGES] = {0};
    CUresult result = driver.cuModuleGetFunction(&kernel->function, module, "weightpool_digest");
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetGlobal(&kernel->results, NULL, module, "weightpool_results");
    if (result == CUDA_SUCCESS)
        result = digest_sample(kernel, module, stream, step, facts);
    if (result != CUDA_SUCCESS)
        return driver_fail(failure, "run the digest kernel", result);
    return host_agrees(step, facts) || fail(failure, "the digest kernel gave a wrong answer");
}

bool digest_kernel_load(struct digest_kernel *kernel, CUstream stream, struct failure *failure) {
    struct digest_kernel loaded = {0};
    CUmodule module = NULL;
    *kernel = loaded;
    const CUresult result = driver.cuModuleLoadData(&module, kernel_text);
    if (result != CUDA_SUCCESS)
        return driver_fail(failure, "load the digest kernel", result);
    if (!passes_test(&loaded, module, stream, failure)) {
        driver.cuModuleUnload(module);
        return false;
    }
    *kernel = loaded;
    return true;
}
