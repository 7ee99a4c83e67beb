#include "tests/sim/runtime/cublas/inert.h"

#include "tests/sim/runtime/common/context.h"
#include "tests/sim/runtime/common/driver.h"
#include "tests/sim/runtime/common/report.h"

CUresult inert_describe(const struct function *function, FILE *out) {
    (void)function;
    fputs(".param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d, .param .u64 bias", out);
    return CUDA_SUCCESS;
}

static CUresult launch(struct function *kernel, CUstream stream, struct operands *operands) {
    CUfunction function = NULL;
    TRY(context_enter());
    TRY(function_resolve(kernel, &function));
    void *arguments[] = {&operands->a, &operands->b, &operands->c, &operands->d, &operands->bias};
    return DRIVER(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

enum blas_status inert_launch(struct function *kernel, CUstream stream, struct operands operands) {
    CUresult status = launch(kernel, stream, &operands);
    if (status == CUDA_SUCCESS)
        return BLAS_SUCCESS;
    report("launching %s failed with driver error %d", kernel->name, (int)status);
    return BLAS_EXECUTION_FAILED;
}
