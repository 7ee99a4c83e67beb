// Which function cuGetProcAddress returns for a name, a version and flags.
#include "tests/conformance/facts/fact.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>

enum {
    DEFAULT = CU_GET_PROC_ADDRESS_DEFAULT,
    LEGACY = CU_GET_PROC_ADDRESS_LEGACY_STREAM,
    PER_THREAD = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
};

static void *look_up(const char *name, int version, cuuint64_t flags) {
    void *function = NULL;
    CUdriverProcAddressQueryResult status;
    assert_succeeds(cuGetProcAddress(name, &function, version, flags, &status));
    assert_int_equal(status, CU_GET_PROC_ADDRESS_SUCCESS);
    REQUIRE(function);
    return function;
}

static void *exported(const char *symbol) {
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), symbol);
    if (!function)
        fatal("the driver does not export %s", symbol);
    return function;
}

#define assert_resolves(name, version, flags, symbol)                                              \
    assert_ptr_equal(look_up(name, version, flags), exported(symbol))

static void assert_not_found(const char *name, int version, CUdriverProcAddressQueryResult why) {
    void *function = NULL;
    CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
    CUresult result = cuGetProcAddress(name, &function, version, DEFAULT, &status);
    if (result != CUDA_ERROR_NOT_FOUND) // drivers differ
        assert_succeeds(result);
    assert_null(function);
    assert_int_equal(status, why);
}

FACT(lookup_works_before_the_driver_is_initialised) {
    PFN_cuInit_v2000 initialise = (PFN_cuInit_v2000)look_up("cuInit", 12000, DEFAULT);
    assert_succeeds(initialise(0));
}

// This picks the hook even where the answers are not the exported symbols.
FACT(lookup_gives_each_form_of_a_call_one_address_of_its_own) {
    gpu_device();
    assert_ptr_equal(look_up("cuMemAlloc", 12000, DEFAULT), look_up("cuMemAlloc", 3020, LEGACY));
    assert_ptr_equal(look_up("cuMemAlloc", 12000, PER_THREAD), look_up("cuMemAlloc", 3020, LEGACY));
    void *legacy = look_up("cuMemcpyHtoD", 12000, DEFAULT);
    void *per_thread = look_up("cuMemcpyHtoD", 12000, PER_THREAD);
    assert_ptr_equal(legacy, look_up("cuMemcpyHtoD", 3020, LEGACY));
    assert_ptr_equal(per_thread, look_up("cuMemcpyHtoD", 7000, PER_THREAD));
    assert_ptr_not_equal(legacy, per_thread);
    assert_ptr_not_equal(look_up("cuGetProcAddress", 12000, DEFAULT),
                         look_up("cuGetProcAddress", 11030, DEFAULT));
}

INCIDENTAL_FACT(lookup_returns_the_exported_symbol_of_the_newest_form_not_above_the_version) {
    gpu_device();
    assert_resolves("cuMemAlloc", 12000, DEFAULT, "cuMemAlloc_v2");
    assert_resolves("cuMemAlloc", 3020, DEFAULT, "cuMemAlloc_v2");
    assert_resolves("cuGraphAddKernelNode", 11080, DEFAULT, "cuGraphAddKernelNode");
    assert_resolves("cuGraphAddKernelNode", 12000, DEFAULT, "cuGraphAddKernelNode_v2");
}

INCIDENTAL_FACT(per_thread_flag_alone_selects_the_per_thread_form) {
    gpu_device();
    assert_resolves("cuMemcpyHtoD", 12000, DEFAULT, "cuMemcpyHtoD_v2");
    assert_resolves("cuMemcpyHtoD", 12000, LEGACY, "cuMemcpyHtoD_v2");
    assert_resolves("cuMemcpyHtoD", 12000, PER_THREAD, "cuMemcpyHtoD_v2_ptds");
    assert_resolves("cuLaunchKernel", 12000, PER_THREAD, "cuLaunchKernel_ptsz");
    assert_ptr_not_equal(exported("cuLaunchKernel"), exported("cuLaunchKernel_ptsz"));
}

INCIDENTAL_FACT(call_with_no_per_thread_form_comes_back_in_its_only_form) {
    gpu_device();
    assert_resolves("cuMemAlloc", 12000, PER_THREAD, "cuMemAlloc_v2");
}

INCIDENTAL_FACT(lookup_finds_both_forms_of_itself) {
    gpu_device();
    assert_resolves("cuGetProcAddress", 12000, DEFAULT, "cuGetProcAddress_v2");
    assert_resolves("cuGetProcAddress", 11030, DEFAULT, "cuGetProcAddress");

    CUresult (*old_form)(const char *, void **, int, cuuint64_t) = exported("cuGetProcAddress");
    void *function = NULL;
    assert_succeeds(old_form("cuMemAlloc", &function, 11030, DEFAULT));
    assert_ptr_equal(function, look_up("cuMemAlloc", 11030, DEFAULT));
}

INCIDENTAL_FACT(unknown_name_gives_no_function) {
    gpu_device();
    assert_not_found("cuNoSuchCall", 12000, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

INCIDENTAL_FACT(version_older_than_the_call_gives_no_function) {
    gpu_device();
    assert_not_found("cuMemCreate", 10010, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
}

INCIDENTAL_FACT(version_newer_than_the_driver_is_an_invalid_value) {
    gpu_device();
    void *function;
    assert_gives(
        cuGetProcAddress("cuMemAlloc", &function, gpu_driver_version() + 1000, DEFAULT, NULL),
        CUDA_ERROR_INVALID_VALUE);
}

INCIDENTAL_FACT(version_13_changes_the_signature_behind_some_names) {
    if (gpu_driver_version() < 13000)
        child_skip("it needs a driver for CUDA 13.0 or newer");
    CUcontext context = gpu_open();
    assert_resolves("cuMemcpyBatchAsync", 12080, DEFAULT, "cuMemcpyBatchAsync");
    assert_resolves("cuMemcpyBatchAsync", 13000, DEFAULT, "cuMemcpyBatchAsync_v2");
    assert_resolves("cuCtxSynchronize", 12090, DEFAULT, "cuCtxSynchronize");

    // With no current context, only a form that takes one can succeed.
    assert_succeeds(cuCtxSetCurrent(NULL));
    assert_succeeds(
        ((PFN_cuCtxSynchronize_v13000)look_up("cuCtxSynchronize", 13000, DEFAULT))(context));
    assert_gives(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
}
