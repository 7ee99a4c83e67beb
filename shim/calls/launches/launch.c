/* Kernel launches. In the steady state they take no lock, and make no system call or allocation. */
#include "shim/calls/launches/launches.h"
#include "shim/calls/slow_path.h"
#include "shim/guard/uses.h"
#include "shim/sync/capture.h"

struct launch {
    struct call *call;
    struct node_work work;
    const CUDA_LAUNCH_PARAMS *others;
    unsigned other_count;
};

static inline bool is_harmless(void *kernel, uint16_t word, CUdeviceptr address) {
    return pointer_is_harmless(kernel, word, address);
}

static CUresult prepare(void *argument, struct step step) {
    const struct launch *launch = argument;
    struct uses uses = {0};
    uses_add(&uses, &launch->work, NULL);
    for (unsigned i = 0; i < launch->other_count; i++)
        uses_add(&uses,
                 &(struct node_work){.function = launch->others[i].function,
                                     .parameters = launch->others[i].kernelParams},
                 NULL);
    CUresult result = uses_enforce(&uses, step.last, &launch->call->began_trial, step.deadline);
    uses_finish(&uses);
    return result;
}

/* Out of line, so that the steady state sets up none of this. */
__attribute__((noinline)) static CUresult launch_slowly(struct call *call, CUfunction function,
                                                        void **parameters, void **extra,
                                                        CUstream stream) {
    /* A launch that is only recorded is dealt with when its graph is launched. */
    if (capture_records(stream))
        return CUDA_SUCCESS;
    struct launch launch = {
        .call = call, .work = {.function = function, .parameters = parameters, .extra = extra}};
    return slow_path(call, prepare, &launch);
}

CUresult memory_before_launch(struct call *call, CUfunction function, void **parameters,
                              void **extra, CUstream stream) {
    if (!arena.size)
        return CUDA_SUCCESS;
    call->lane = gate_enter();
    uses_note_launch();
    struct kernel *kernel = handle_map_get(&kernels_by_handle, function);
    if (LIKELY(kernel && !process.has_open_pages) &&
        (UNLIKELY(kernel->opaque) ? !process.absent_pages
                                  : kernel_scan(kernel, parameters, extra, is_harmless, kernel)))
        return CUDA_SUCCESS;
    return launch_slowly(call, function, parameters, extra, stream);
}

/* Such calls are long deprecated, so they do without a fast path. */
CUresult memory_before_launches(struct call *call, const CUDA_LAUNCH_PARAMS *launches,
                                unsigned count) {
    if (!launches)
        memory_launch_unseen();
    struct launch launch = {call, {.opaque = !launches}, launches, launches ? count : 0};
    return arena.size ? slow_path(call, prepare, &launch) : CUDA_SUCCESS;
}
