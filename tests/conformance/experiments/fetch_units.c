// Reads through the texture unit and the tensor memory accelerator. These kernels have no host
// twins: only hardware can answer.
#include "tests/conformance/experiments/experiment.h"

#include "shim/base/embed.h"

#include <cudaTypedefs.h>

EMBED_TEXT(texture_ptx, "tests/conformance/experiments/texture.ptx");
EMBED_TEXT(tensor_map_ptx, "tests/conformance/experiments/tensor_map.ptx");

enum {
    TILE_WORDS = 256,
    TILE_SIZE = TILE_WORDS * sizeof(uint32_t),
    HALF_TILE = TILE_SIZE / 2,
};

// Half in each handle, and aligned to the 512 bytes that a texture needs.
static CUdeviceptr tile_across_read_only_handles(void) {
    size_t page = vmm_page();
    CUdeviceptr address = vmm_map_new(2, page), tile = address + page - HALF_TILE;
    pattern_upload(tile, TILE_SIZE, 1);
    REQUIRE_CUDA(vmm_set_access(address, 2 * page, READ_ONLY));
    return tile;
}

static void fetch_tile(const char *ptx, uint64_t source, uint32_t seed) {
    CUmodule module;
    CUfunction fetch;
    REQUIRE_CUDA(cuModuleLoadData(&module, ptx));
    REQUIRE_CUDA(cuModuleGetFunction(&fetch, module, "fetch"));
    CUdeviceptr words = gpu_allocate(TILE_SIZE);
    pattern_upload(words, TILE_SIZE, 2);
    REQUIRE_CUDA(cuLaunchKernel(fetch, 1, 1, 1, TILE_WORDS, 1, 1, 0, NULL,
                                (void *[]){&words, &source}, NULL));
    if (say_result("the kernel", cuCtxSynchronize()))
        say("bytes right: %s", yes_or_no(copy_sees_pattern(words, TILE_SIZE, seed)));
}

void experiment_texture(void) {
    PFN_cuTexObjectCreate_v5000 create = optional_symbol("libcuda.so.1", "cuTexObjectCreate");
    gpu_open();
    CUDA_RESOURCE_DESC resource = {
        .resType = CU_RESOURCE_TYPE_LINEAR,
        .res.linear = {.devPtr = tile_across_read_only_handles(),
                       .format = CU_AD_FORMAT_UNSIGNED_INT32,
                       .numChannels = 1,
                       .sizeInBytes = TILE_SIZE},
    };
    CUDA_TEXTURE_DESC sampling = {.flags = CU_TRSF_READ_AS_INTEGER};
    CUtexObject texture;
    if (say_result("making the texture", create(&texture, &resource, &sampling, NULL)))
        fetch_tile(texture_ptx, texture, 1);
}

void say_tensor_map_load(CUdeviceptr boundary, size_t before) {
    if (gpu_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) < 9)
        child_skip("it needs compute capability 9.0");
    PFN_cuTensorMapEncodeTiled_v12000 encode =
        optional_symbol("libcuda.so.1", "cuTensorMapEncodeTiled");
    CUtensorMap map;
    CUresult result =
        encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 1, (void *)(boundary - HALF_TILE),
               (cuuint64_t[]){TILE_WORDS}, (cuuint64_t[]){TILE_SIZE}, (cuuint32_t[]){TILE_WORDS},
               (cuuint32_t[]){1}, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
               CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (!say_result("making the tensor map", result))
        return;
    CUdeviceptr on_device = gpu_allocate(sizeof map);
    REQUIRE_CUDA(cuMemcpyHtoD(on_device, &map, sizeof map));
    fetch_tile(tensor_map_ptx, on_device, pattern_from(1, before - HALF_TILE));
}

void experiment_tensor_map(void) {
    gpu_open();
    say_tensor_map_load(tile_across_read_only_handles() + HALF_TILE, HALF_TILE);
}
