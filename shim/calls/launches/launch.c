/* Kernel launches. In the steady state they take no lock, and make no system call or allocation. */
#include "shim/calls/launches/launches.h"
#include "shim/find/find.h"
#include "shim/guard/guard.h"

struct launch {
    struct call *call;
    struct node_work work;
    CUstream stream;
    const CUDA_LAUNCH_PARAMS *others;
    unsigned other_count;
};

__attribute__((always_inline)) static inline bool is_harmless(void *kernel, uint16_t word,
                                                              CUdeviceptr address) {
    return pointer_is_harmless(address, kernel, word, RELIED_ALWAYS);
}

static bool is_harmless_in_cublas(void *kernel, uint16_t word, CUdeviceptr address) {
    static const enum reliance needed[] = {[CLAIM_NO_OPERAND] = RELIED_ALWAYS,
                                           [CLAIM_READS] = RELIED_IN_CUBLAS,
                                           [CLAIM_WRITES] = RELIED_BEYOND_ANY};
    return pointer_is_harmless(address, kernel, word,
                               needed[contract_claim(contract_in_force, address)]);
}

static bool keep_claim(void *kernel, uint16_t word, CUdeviceptr address) {
    return contract_keep_claim(kernel, word, address);
}

static CUresult keep_claims(void *argument, struct terms terms) {
    (void)terms;
    const struct node_work *work = argument;
    struct kernel *kernel = kernel_of(work->function);
    return kernel && kernel_scan(kernel, work->parameters, work->extra, keep_claim, kernel)
               ? CUDA_SUCCESS
               : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult prepare(void *argument, struct terms terms) {
    const struct launch *launch = argument;
    struct uses uses = {0};
    uses_add(&uses, &launch->work, NULL);
    for (unsigned i = 0; i < launch->other_count; i++)
        uses_add(&uses,
                 &(struct node_work){.function = launch->others[i].function,
                                     .parameters = launch->others[i].kernelParams},
                 NULL);
    struct enforcement outcome;
    const CUresult result = enforce_uses(&uses, launch->stream, &outcome, terms);
    launch->call->in_trial = outcome.in_trial;
    launch->call->observation = outcome.observation;
    if (tensors_are_listened_to())
        hear_uses(&uses);
    uses_finish(&uses);
    return result;
}

__attribute__((noinline)) static bool is_ready_in_cublas(struct kernel *kernel, void **parameters,
                                                         void **extra, CUstream stream) {
    return !capture_records(stream) &&
           kernel_scan(kernel, parameters, extra, is_harmless_in_cublas, kernel);
}

__attribute__((always_inline)) static inline bool is_ready(struct kernel *kernel, void **parameters,
                                                           void **extra, CUstream stream) {
    return UNLIKELY(kernel->opaque) ? !process.absent_pages
           : contract_in_force      ? is_ready_in_cublas(kernel, parameters, extra, stream)
                                    : kernel_scan(kernel, parameters, extra, is_harmless, kernel);
}

/* Out of line, so that the steady state sets up none of this. */
__attribute__((noinline)) static CUresult launch_slowly(struct call *call, CUfunction function,
                                                        void **parameters, void **extra,
                                                        CUstream stream) {
    struct launch launch = {
        .call = call,
        .work = {.function = function, .parameters = parameters, .extra = extra},
        .stream = stream};
    /* A launch that is only recorded is dealt with when its graph is launched. */
    if (capture_records(stream))
        return contract_in_force ? slow_path(call, keep_claims, &launch.work) : CUDA_SUCCESS;
    /* Being listened to takes no lock either. */
    struct kernel *kernel =
        tensors_are_listened_to() ? handle_map_get(&kernels_by_handle, function) : NULL;
    if (kernel && !uses_have_chores() && is_ready(kernel, parameters, extra, stream)) {
        hear_launch(kernel, parameters, extra);
        return CUDA_SUCCESS;
    }
    return slow_path(call, prepare, &launch);
}

CUresult launch_check(struct call *call, struct kernel *kernel, CUfunction function,
                      void **parameters, void **extra, CUstream stream) {
    uses_note_launch();
    if (LIKELY(kernel && uses_are_routine()) && is_ready(kernel, parameters, extra, stream))
        return CUDA_SUCCESS;
    return launch_slowly(call, function, parameters, extra, stream);
}

/* Such calls are long deprecated, so they do without a fast path. */
CUresult memory_before_launches(struct call *call, const CUDA_LAUNCH_PARAMS *launches,
                                unsigned count) {
    if (!launches)
        memory_launch_unseen();
    struct launch launch = {call,
                            {.opaque = !launches},
                            launches && count ? launches->hStream : NULL,
                            launches,
                            launches ? count : 0};
    return arena.size ? slow_path(call, prepare, &launch) : CUDA_SUCCESS;
}
