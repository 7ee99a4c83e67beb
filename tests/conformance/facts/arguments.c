// How a kernel's arguments are laid out and passed.
#include "tests/conformance/facts/fact.h"

// The parameters of the kernel add_arguments.
struct arguments {
    uint8_t byte;
    uint64_t *total;
    uint16_t half;
    uint64_t triple[3];
    uint32_t word;
};

static const struct {
    size_t offset, size;
} LAYOUT[] = {
    {offsetof(struct arguments, byte), 1}, {offsetof(struct arguments, total), 8},
    {offsetof(struct arguments, half), 2}, {offsetof(struct arguments, triple), 24},
    {offsetof(struct arguments, word), 4},
};

enum {
    COUNT = sizeof LAYOUT / sizeof *LAYOUT,
    TOTAL = 654321,
};

static struct arguments arguments_that_add_up(void) {
    uint64_t *total = gpu_allocate_pinned(sizeof *total);
    *total = 0;
    return (struct arguments){1, total, 20, {300, 4000, 50000}, 600000};
}

static CUresult launch_with(CUfunction function, struct arguments *arguments, CUstream stream) {
    void *pointers[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        pointers[i] = (char *)arguments + LAYOUT[i].offset;
    return kernel_launch_single(function, stream, pointers);
}

static void assert_total(const uint64_t *total) {
    assert_succeeds(cuCtxSynchronize());
    assert_int_equal(*total, TOTAL);
}

static CUkernel library_kernel(void) {
    CUlibrary library;
    CUkernel kernel;
    assert_succeeds(cuLibraryLoadData(&library, kernels_text(), NULL, NULL, 0, NULL, NULL, 0));
    assert_succeeds(cuLibraryGetKernel(&kernel, library, "add_arguments"));
    return kernel;
}

static void skip_without_parameter_queries(void) {
    if (gpu_driver_version() < 12040)
        child_skip("it needs a driver for CUDA 12.4 or newer");
}

FACT(function_tells_each_parameters_offset_and_size) {
    skip_without_parameter_queries();
    kernels_open();
    for (size_t i = 0; i < COUNT; i++) {
        size_t offset, size;
        assert_succeeds(cuFuncGetParamInfo(kernels.add_arguments, i, &offset, &size));
        assert_int_equal(offset, LAYOUT[i].offset);
        assert_int_equal(size, LAYOUT[i].size);
    }
}

FACT(index_past_the_last_parameter_is_an_invalid_value) {
    skip_without_parameter_queries();
    kernels_open();
    size_t offset, size;
    assert_gives(cuFuncGetParamInfo(kernels.add_arguments, COUNT, &offset, &size),
                 CUDA_ERROR_INVALID_VALUE);
    assert_gives(cuFuncGetParamInfo(kernels.do_nothing, 0, &offset, &size),
                 CUDA_ERROR_INVALID_VALUE);
}

FACT(library_kernel_launches_in_place_of_a_function) {
    gpu_open();
    struct arguments arguments = arguments_that_add_up();
    assert_succeeds(launch_with((CUfunction)library_kernel(), &arguments, NULL));
    assert_total(arguments.total);
}

FACT(library_kernel_tells_its_parameters_through_one_query_or_the_other) {
    skip_without_parameter_queries();
    gpu_open();
    CUkernel kernel = library_kernel();
    size_t offset, size;
    for (size_t i = 0; i < COUNT; i++) {
        if (cuFuncGetParamInfo((CUfunction)kernel, i, &offset, &size) != CUDA_SUCCESS)
            assert_succeeds(cuKernelGetParamInfo(kernel, i, &offset, &size));
        assert_int_equal(offset, LAYOUT[i].offset);
        assert_int_equal(size, LAYOUT[i].size);
    }
    assert_gives(cuKernelGetParamInfo(kernel, COUNT, &offset, &size), CUDA_ERROR_INVALID_VALUE);
}

FACT(functions_and_library_kernels_tell_their_names) {
    skip_without_parameter_queries();
    kernels_open();
    const char *name;
    assert_succeeds(cuFuncGetName(&name, kernels.add_arguments));
    assert_string_equal(name, "add_arguments");
    assert_succeeds(cuKernelGetName(&name, library_kernel()));
    assert_string_equal(name, "add_arguments");
}

FACT(function_of_a_library_kernel_lies_in_the_librarys_module) {
    if (gpu_driver_version() < 12050)
        child_skip("it needs a driver for CUDA 12.5 or newer");
    gpu_open();
    CUkernel kernel = library_kernel();
    CUfunction function;
    CUlibrary library;
    CUmodule of_function, of_library;
    assert_succeeds(cuKernelGetFunction(&function, kernel));
    assert_succeeds(cuFuncGetModule(&of_function, function));
    assert_succeeds(cuKernelGetLibrary(&library, kernel));
    assert_succeeds(cuLibraryGetModule(&of_library, library));
    assert_ptr_equal(of_function, of_library);
}

FACT(arguments_may_come_as_one_buffer_with_the_same_layout) {
    kernels_open();
    struct arguments arguments = arguments_that_add_up();
    size_t size = LAYOUT[COUNT - 1].offset + LAYOUT[COUNT - 1].size;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    assert_succeeds(cuLaunchKernel(kernels.add_arguments, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra));
    assert_total(arguments.total);
}

FACT(arguments_are_fixed_when_the_launch_returns) {
    kernels_open();
    struct arguments arguments = arguments_that_add_up();
    CUstream stream = gpu_stream();
    struct watch *watch = watch_launch(gpu_allocate(sizeof(uint32_t)), 10, stream);
    assert_succeeds(launch_with(kernels.add_arguments, &arguments, stream));
    arguments.word = 0;
    watch->release = 1;
    assert_total(arguments.total);
}

INCIDENTAL_FACT(tensor_map_begins_with_its_address) {
    gpu_open();
    CUdeviceptr address = gpu_allocate(MIB);
    CUtensorMap map;
    if (gpu_driver_version() < 12000 ||
        cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 1, (void *)address,
                               (cuuint64_t[]){256}, (cuuint64_t[]){1024}, (cuuint32_t[]){256},
                               (cuuint32_t[]){1}, 0, 0, 0, 0) != CUDA_SUCCESS)
        child_skip("this GPU makes no tensor maps");
    assert_int_equal(map.opaque[0], address);
}
