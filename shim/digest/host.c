#include "shim/digest/digest.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "shim/base/thread.h"

/* The helpers serve one job at a time. Other callers meanwhile do their own. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t posted, left;
    struct hashing *job;
    size_t helpers, working, most;
} crew = {.mutex = PTHREAD_MUTEX_INITIALIZER, .left = PTHREAD_COND_INITIALIZER};

static void work_on(struct hashing *job) {
    void (*errand)(struct hashing *) = atomic_exchange(&job->errand, NULL);
    if (errand)
        errand(job);
    for (size_t index = 0; (index = job->next++) < job->count;)
        if (!digest_known(job->facts[index].digest))
            job->facts[index] =
                page_examine(job->bytes + index * job->page_size, job->page_size, job->seed);
}

static bool has_work(void) {
    return crew.job && crew.job->next < crew.job->count;
}

static void *help(void *unused) {
    MUTEX_SCOPE(&crew.mutex);
    while (has_work() ||
           condition_wait(&crew.posted, &crew.mutex, clock_now() + HASHING_THREAD_LINGER)) {
        if (!has_work())
            continue;
        struct hashing *job = crew.job;
        crew.working++;
        pthread_mutex_unlock(&crew.mutex);
        work_on(job);
        pthread_mutex_lock(&crew.mutex);
        if (--crew.working == 0)
            pthread_cond_signal(&crew.left);
    }
    crew.helpers--;
    return unused;
}

static void size_crew(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        crew.most = MIN((size_t)CPU_COUNT(&allowed) - 1, MOST_HASHING_THREADS);
    condition_init(&crew.posted);
}

void hashing_begin(struct hashing *hashing) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    hashing->next = 0;
    size_t unknown = 0;
    for (size_t index = 0; index < hashing->count; index++)
        unknown += !digest_known(hashing->facts[index].digest);
    if (unknown * hashing->page_size < SMALLEST_PARALLEL_HASHING)
        return;
    pthread_once(&once, size_crew);
    MUTEX_SCOPE(&crew.mutex);
    if (!crew.job) {
        crew.job = hashing;
        while (crew.helpers < MIN(crew.most, unknown) &&
               thread_start("weightpool-hash", help, NULL))
            crew.helpers++;
        pthread_cond_broadcast(&crew.posted);
    }
}

void hashing_end(struct hashing *hashing) {
    work_on(hashing);
    MUTEX_SCOPE(&crew.mutex);
    while (crew.job == hashing && crew.working)
        pthread_cond_wait(&crew.left, &crew.mutex);
    if (crew.job == hashing)
        crew.job = NULL;
}

static CUresult copy_chunk(struct gpu_pages pages, size_t first, size_t count, char *buffer) {
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = driver.cuMemcpyDtoHAsync(buffer + i * pages.page_size, pages.addresses[first + i],
                                          pages.page_size, pages.stream);
    return driver_finish_stream(pages.stream, result);
}

CUresult digest_by_reading_back(struct gpu_pages pages, struct page_facts *facts) {
    if (!pages.count)
        return CUDA_SUCCESS;
    const size_t chunk_pages = MIN(howmany(READ_BACK_CHUNK, pages.page_size), pages.count);
    const size_t chunk_size = chunk_pages * pages.page_size;
    /* Pageable, because freeing pinned memory would wait for the program's kernels. */
    char *buffers =
        mmap(NULL, 2 * chunk_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffers == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memset(facts, 0, pages.count * sizeof *facts);

    struct hashing hashing = {.page_size = pages.page_size, .seed = pages.seed};
    CUresult result = CUDA_SUCCESS;
    for (size_t first = 0; first < pages.count && result == CUDA_SUCCESS; first += chunk_pages) {
        char *buffer = buffers + first / chunk_pages % 2 * chunk_size;
        const size_t count = MIN(pages.count - first, chunk_pages);
        result = copy_chunk(pages, first, count, buffer);
        hashing_end(&hashing);
        hashing.bytes = buffer;
        hashing.count = result == CUDA_SUCCESS ? count : 0;
        hashing.facts = facts + first;
        hashing_begin(&hashing);
    }
    hashing_end(&hashing);
    munmap(buffers, 2 * chunk_size);
    return result;
}
