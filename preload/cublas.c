/* cuBLAS's kernels are closed, but its calls say which matrix they write. These hooks hold that up
 * to the guard while the call launches its kernels, and change nothing else. */
#include "preload/binding.h"
#include "preload/original.h"
#include "shim/guard/contract.h"

enum {
    BLAS_SUCCESS,
    BLAS_NOT_INITIALIZED
};

enum {
#define PRODUCT(symbol, ...) HOOK_##symbol,
#include "preload/cublas.def"
#undef PRODUCT
    HOOK_SET_WORKSPACE
};

#define CUBLAS(name)                                                                               \
    { .symbol = #name, .library = "*/libcublas*" }

static struct original originals[] = {
#define PRODUCT(name, ...) [HOOK_##name] = CUBLAS(name),
#include "preload/cublas.def"
#undef PRODUCT
    [HOOK_SET_WORKSPACE] = CUBLAS(cublasSetWorkspace_v2),
};

/* cuBLAS calls cuBLASLt with workspaces and offsets of its own, so the outer contract stands. */
#define PRODUCT(symbol, parameters, arguments, terms)                                              \
    EXPORTED int symbol parameters;                                                                \
    int symbol parameters {                                                                        \
        __typeof__(symbol) *next =                                                                 \
            original_for(&originals[HOOK_##symbol], __builtin_return_address(0));                  \
        if (UNLIKELY(!next))                                                                       \
            return BLAS_NOT_INITIALIZED;                                                           \
        const struct contract contract = (terms), *outer = contract_in_force;                      \
        contract_in_force = outer ? outer : &contract;                                             \
        const int status = next arguments;                                                         \
        contract_in_force = outer;                                                                 \
        return status;                                                                             \
    }
#include "preload/cublas.def"
#undef PRODUCT

EXPORTED int cublasSetWorkspace_v2(void *handle, void *workspace, size_t size);
int cublasSetWorkspace_v2(void *handle, void *workspace, size_t size) {
    __typeof__(cublasSetWorkspace_v2) *next =
        original_for(&originals[HOOK_SET_WORKSPACE], __builtin_return_address(0));
    const int status = next ? next(handle, workspace, size) : BLAS_NOT_INITIALIZED;
    if (status == BLAS_SUCCESS)
        contract_set_workspace(handle, (struct range){(uintptr_t)workspace, size});
    return status;
}

struct original *original_in_cublas(const char *symbol) {
    return original_among(originals, LENGTH(originals), symbol);
}
