#include "shim/cli/doctor/trial.h"

#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shim/arbiter/lock.h"
#include "shim/arbiter/protocol.h"
#include "shim/cli/cli.h"
#include "shim/digest/digest.h"

#define PATTERN 0xa7
#define SAMPLE_SIZE 4096
#define TIMED_PAGE (2 * MIB)
#define MOST_TIMED_PAGES 64
#define CHILD_PATIENCE (10 * SECOND)

/* In memory that the children share with us, so that a crash leaves its last step behind. */
struct work {
    struct survey survey;
    struct trial trial;
    struct digest_trial digests;
    int gpu;
    int descriptor; /* of the exported memory, in whichever process looks */
};

static struct work *work;

/* Returns the child, which waits to be ended, once it has done its task. */
static pid_t delegate(void (*task)(void), int64_t patience, struct failure *failure) {
    int ends[2];
    fflush(NULL);
    pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 ? fork() : -1;
    if (child < 0)
        cli_die("cannot start a process: %m");
    struct message message;
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        task();
        message_init(&message, REQUEST_READY);
        message.descriptor = work->descriptor;
        message_send(ends[1], &message, TO_KEEPER);
        for (;;)
            pause();
    }
    close(ends[1]);
    bool answered =
        poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, (int)MIN(patience, INT_MAX)) > 0;
    bool done = answered && message_receive(ends[0], &message, TO_KEEPER) == 0;
    close(ends[0]);
    work->descriptor = done ? message.descriptor : -1;
    if (done)
        return child;
    trial_end_child(child);
    if (answered)
        fail(failure, "the process that called the driver died");
    else
        fail(failure, "the driver did not answer within %g s", (double)patience / SECOND);
    return -1;
}

/* A process that is stuck in the driver may not even die. */
void trial_end_child(pid_t child) {
    if (child <= 0)
        return;
    kill(child, SIGKILL);
    int64_t deadline = clock_now() + CHILD_PATIENCE;
    while (waitpid(child, NULL, WNOHANG) == 0 && clock_now() < deadline)
        clock_sleep(2);
}

static void take_survey(void) {
    struct survey *survey = &work->survey;
    survey->outcome = cuda_start(&survey->gpu_count, &survey->failure);
    if (driver.cuDriverGetVersion)
        driver.cuDriverGetVersion(&survey->driver_version);
    survey->can_guard = driver.cuFuncGetParamInfo;
    survey->gpu_count = MIN(survey->gpu_count, MAX_DEVICES);
    /* What cannot be read stays zero, and the trial then meets the same error and names it. */
    for (int index = 0; index < survey->gpu_count; index++) {
        struct surveyed_gpu *gpu = &survey->gpus[index];
        CUdevice device = 0;
        if (driver.cuDeviceGet(&device, index) != CUDA_SUCCESS)
            continue;
        cuda_gpu_id(index, &gpu->id);
        driver.cuDeviceGetName(gpu->name, sizeof gpu->name - 1, device);
        driver.cuDeviceTotalMem(&gpu->bytes, device);
        driver.cuDeviceGetAttribute(&gpu->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                    device);
        driver.cuDeviceGetAttribute(&gpu->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                    device);
    }
}

pid_t trial_survey(struct survey *survey, int64_t patience) {
    work = mmap(NULL, sizeof *work, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (work == MAP_FAILED)
        cli_die("out of memory");
    work->descriptor = -1;
    struct failure failure;
    pid_t child = delegate(take_survey, patience, &failure);
    *survey = work->survey;
    if (child < 0) {
        *survey = (struct survey){.outcome = CUDA_NOT_INITIALISED};
        fail(&survey->failure, "the driver failed to initialise: %s", failure.text);
    }
    return child;
}

static bool succeeds(const char *call, CUresult result) {
    work->trial.result = result;
    return result == CUDA_SUCCESS ||
           fail(&work->trial.failure, "%s gave %s", call, driver_error_name(result));
}

#define CALL(name, ...) succeeds(#name, driver.name(__VA_ARGS__))

static bool reach(enum trial_step step) {
    work->trial.step = step;
    return true;
}

/* So that the keeper does not make way for the trial. */
static bool announce(CUdevice device) {
    static struct lock presence;
    struct gpu_id gpu;
    if (driver.cuDeviceGetUuid((CUuuid *)&gpu, device) == CUDA_SUCCESS)
        presence_announce(&presence, settings.directory, gpu, digest_unique());
    return true;
}

static bool prepare(struct vmm *vmm, CUdeviceptr *address) {
    struct failure *failure = &work->trial.failure;
    int count = 0;
    CUdevice device = 0;
    CUcontext context = NULL;
    return reach(STEP_CONTEXT) && cuda_start(&count, failure) == CUDA_STARTED &&
           CALL(cuDeviceGet, &device, work->gpu) && reach(STEP_SUPPORT) &&
           vmm_init(vmm, device, failure) && reach(STEP_CONTEXT) && announce(device) &&
           CALL(cuDevicePrimaryCtxRetain, &context, device) && CALL(cuCtxPushCurrent, context) &&
           reach(STEP_CREATE) && CALL(cuMemAddressReserve, address, vmm->granularity, 0, 0, 0);
}

static void export_memory(void) {
    struct vmm vmm;
    CUdeviceptr address = 0;
    vmm_handle handle = 0;
    int descriptor = -1;
    if (prepare(&vmm, &address) &&
        succeeds("cuMemCreate", vmm_create(&vmm, vmm.granularity, &handle)) &&
        succeeds("mapping it", vmm_map(&vmm, address, vmm.granularity, handle, true)) &&
        CALL(cuMemsetD8Async, address, PATTERN, vmm.granularity, NULL) &&
        succeeds("cuCtxSynchronize", driver.cuCtxSynchronize()) && reach(STEP_EXPORT) &&
        succeeds("cuMemExportToShareableHandle", vmm_export(handle, &descriptor)))
        work->descriptor = descriptor;
}

/* It asks and does not try a write, which would log a fault and under MPS stop the neighbours. */
static bool is_read_only(const struct vmm *vmm, CUdeviceptr address) {
    __typeof__(cuMemGetAccess) *get_access =
        dlsym(dlopen(DRIVER_LIBRARY, RTLD_NOW | RTLD_NOLOAD), "cuMemGetAccess");
    unsigned long long access = 0;
    return succeeds("cuMemGetAccess", get_access
                                          ? get_access(&access, &vmm->properties.location, address)
                                          : CUDA_ERROR_NOT_FOUND) &&
           (access == CU_MEM_ACCESS_FLAGS_PROT_READ ||
            fail(&work->trial.failure, "the mapping has access flags %llu", access));
}

static bool holds_pattern(CUdeviceptr address) {
    unsigned char sample[SAMPLE_SIZE] = {0}, expected[SAMPLE_SIZE];
    memset(expected, PATTERN, sizeof expected);
    return CALL(cuMemcpyDtoHAsync, sample, address, sizeof sample, NULL) &&
           succeeds("cuCtxSynchronize", driver.cuCtxSynchronize()) &&
           (memcmp(sample, expected, sizeof sample) == 0 ||
            fail(&work->trial.failure, "the memory no longer holds what was written"));
}

static void import_memory(void) {
    struct vmm vmm;
    CUdeviceptr address = 0;
    vmm_handle handle = 0;
    if (prepare(&vmm, &address) && reach(STEP_IMPORT) &&
        succeeds("cuMemImportFromShareableHandle", vmm_import(work->descriptor, &handle)) &&
        reach(STEP_READ_ONLY) &&
        succeeds("mapping it", vmm_map(&vmm, address, vmm.granularity, handle, false)) &&
        is_read_only(&vmm, address) && reach(STEP_OUTLIVE) && holds_pattern(address))
        reach(STEP_PASSED);
    work->descriptor = -1;
}

struct trial trial_run(int gpu, int64_t patience) {
    work->gpu = gpu;
    work->descriptor = -1;
    work->trial = (struct trial){0};
    trial_end_child(delegate(export_memory, patience, &work->trial.failure));
    int descriptor = work->descriptor;
    if (descriptor >= 0) {
        trial_end_child(delegate(import_memory, patience, &work->trial.failure));
        close(descriptor);
    }
    return work->trial;
}

/* On a small part of the free memory, since servers may be running. */
static double time_digests(const struct digest_kernel *kernel) {
    size_t free_bytes = 0;
    CUdeviceptr addresses[MOST_TIMED_PAGES];
    struct page_facts facts[MOST_TIMED_PAGES];
    driver.cuMemGetInfo(&free_bytes, &(size_t){0});
    const struct gpu_pages pages = {addresses, MIN(free_bytes / 8 / TIMED_PAGE, MOST_TIMED_PAGES),
                                    TIMED_PAGE, digest_host_seed(), NULL};
    if (!pages.count || driver.cuMemAlloc(addresses, pages.count * TIMED_PAGE) != CUDA_SUCCESS)
        return 0;
    for (size_t i = 1; i < pages.count; i++)
        addresses[i] = addresses[0] + i * TIMED_PAGE;
    const double start = clock_seconds();
    const CUresult result = kernel->function ? digest_kernel_run(kernel, pages, facts)
                                             : digest_by_reading_back(pages, facts);
    return result == CUDA_SUCCESS ? (double)(pages.count * TIMED_PAGE) / (clock_seconds() - start)
                                  : 0;
}

static void try_digests(void) {
    struct vmm vmm;
    struct digest_kernel kernel;
    if (!prepare(&vmm, &(CUdeviceptr){0})) {
        work->digests.failure = work->trial.failure;
        return;
    }
    work->digests.on_gpu = digest_kernel_load(&kernel, NULL, &work->digests.failure);
    work->digests.bytes_per_second = time_digests(&kernel);
}

struct digest_trial trial_digests(int gpu, int64_t patience) {
    work->gpu = gpu;
    work->descriptor = -1;
    work->digests = (struct digest_trial){0};
    trial_end_child(delegate(try_digests, patience, &work->digests.failure));
    return work->digests;
}
