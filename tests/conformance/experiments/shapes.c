// Pitched and batched operations on a block whose middle row lies across two handles.
#include "tests/conformance/experiments/experiment.h"

#include <cudaTypedefs.h>

#define WIDTH ((size_t)1024)
#define PITCH ((size_t)2048)
#define ROWS ((size_t)4)

struct operation {
    const char *name;
    CUresult (*issue)(CUdeviceptr target, CUdeviceptr source, CUstream stream);
};

static CUresult copy_2d(CUdeviceptr target, CUdeviceptr source, CUstream stream) {
    CUDA_MEMCPY2D copy = {
        .srcMemoryType = CU_MEMORYTYPE_DEVICE,
        .srcDevice = source,
        .srcPitch = PITCH,
        .dstMemoryType = CU_MEMORYTYPE_DEVICE,
        .dstDevice = target,
        .dstPitch = PITCH,
        .WidthInBytes = WIDTH,
        .Height = ROWS,
    };
    return cuMemcpy2DAsync(&copy, stream);
}

static CUresult copy_3d(CUdeviceptr target, CUdeviceptr source, CUstream stream) {
    CUDA_MEMCPY3D copy = {
        .srcMemoryType = CU_MEMORYTYPE_DEVICE,
        .srcDevice = source,
        .srcPitch = PITCH,
        .srcHeight = ROWS / 2,
        .dstMemoryType = CU_MEMORYTYPE_DEVICE,
        .dstDevice = target,
        .dstPitch = PITCH,
        .dstHeight = ROWS / 2,
        .WidthInBytes = WIDTH,
        .Height = ROWS / 2,
        .Depth = 2,
    };
    return cuMemcpy3DAsync(&copy, stream);
}

static CUresult copy_batch(CUdeviceptr target, CUdeviceptr source, CUstream stream) {
    PFN_cuMemcpyBatchAsync_v13000 copy = optional_symbol("libcuda.so.1", "cuMemcpyBatchAsync_v2");
    CUdeviceptr targets[ROWS], sources[ROWS];
    size_t sizes[ROWS], first = 0;
    for (size_t row = 0; row < ROWS; row++) {
        targets[row] = target + row * PITCH;
        sources[row] = source + row * PITCH;
        sizes[row] = WIDTH;
    }
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    return copy(targets, sources, sizes, ROWS, &attributes, &first, 1, stream);
}

static CUdeviceptr block_across_handles(uint32_t seed, CUmemAccess_flags second_handle) {
    size_t page = vmm_page();
    CUdeviceptr boundary = vmm_map_new(2, page) + page, block = boundary - PITCH - WIDTH / 2;
    pattern_upload(block, ROWS * PITCH, seed);
    REQUIRE_CUDA(vmm_set_access(boundary, page, second_handle));
    return block;
}

static CUresult finished(CUresult issued) {
    return issued != CUDA_SUCCESS ? issued : cuCtxSynchronize();
}

static void try_copy(int channel, const void *argument) {
    (void)channel;
    const struct operation *operation = argument;
    gpu_open();
    static const CUmemAccess_flags accesses[] = {READ_WRITE, READ_ONLY};
    for (size_t i = 0; i < COUNT_OF(accesses); i++) {
        CUdeviceptr source = block_across_handles(1, accesses[i]);
        CUdeviceptr target = block_across_handles(2, READ_WRITE);
        CUresult result = finished(operation->issue(target, source, gpu_stream()));
        bool right = result == CUDA_SUCCESS;
        for (size_t offset = 0; right && offset < ROWS * PITCH; offset += PITCH)
            right = copy_sees_pattern(target + offset, WIDTH, pattern_from(1, offset));
        say("%s from a %s source: %s; bytes right: %s", operation->name,
            accesses[i] == READ_ONLY ? "partly read-only" : "writable", result_brief(result),
            yes_or_no(right));
        if (cuCtxSynchronize() != CUDA_SUCCESS)
            return;
    }
}

static void try_memset(int channel, const void *unused) {
    (void)channel, (void)unused;
    gpu_open();
    CUdeviceptr target = block_across_handles(2, READ_WRITE);
    CUresult result = finished(cuMemsetD2D32(target, PITCH, 7, WIDTH / sizeof(uint32_t), ROWS));
    uint32_t words[ROWS][PITCH / sizeof(uint32_t)];
    bool right =
        result == CUDA_SUCCESS && cuMemcpyDtoH(words, target, sizeof words) == CUDA_SUCCESS;
    for (size_t row = 0; row < ROWS; row++)
        for (size_t i = 0; right && i < WIDTH / sizeof(uint32_t); i++)
            right = words[row][i] == 7;
    say("2D memset: %s; bytes right: %s", result_brief(result), yes_or_no(right));
}

void experiment_shaped_copies(void) {
    static const struct operation operations[] = {
        {"2D copy", copy_2d},
        {"3D copy", copy_3d},
        {"batch copy", copy_batch},
    };
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        trial_run(try_copy, &operations[i]);
    trial_run(try_memset, NULL);
}
