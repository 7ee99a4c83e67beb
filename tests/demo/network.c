#include "tests/demo/network.h"

#include "shim/base/embed.h"
#include "tests/demo/layers.h"
#include "tests/support/gpu.h"
#include "tests/support/require.h"

#include <stddef.h>

EMBED_TEXT(demo_kernels_ptx, "tests/demo/kernels.ptx");

enum {
    THREADS_PER_BLOCK = 128
};
_Static_assert(MODEL_WIDTH % THREADS_PER_BLOCK == 0, "the grid must cover every row");

static CUdeviceptr weights_of(const struct gpu_network *network, size_t layer) {
    return network->layers + layer * sizeof(struct layer) + offsetof(struct layer, weights);
}

static CUdeviceptr biases_of(const struct gpu_network *network, size_t layer) {
    return network->layers + layer * sizeof(struct layer) + offsetof(struct layer, biases);
}

struct gpu_network network_upload(const struct model *model) {
    struct gpu_network network;
    CUmodule module;
    gpu_open();
    REQUIRE_CUDA(cuModuleLoadData(&module, demo_kernels_ptx));
    REQUIRE_CUDA(cuModuleGetFunction(&network.linear, module, "demo_linear"));
    REQUIRE_CUDA(cuModuleGetFunction(&network.activate, module, "demo_activate"));
    network.stream = gpu_stream();

    // As llama.cpp does it: one allocation, filled tensor by tensor from a mapped file.
    network.layers = gpu_allocate(sizeof model->layers);
    for (size_t i = 0; i < MODEL_LAYERS; i++) {
        const struct layer *layer = &model->layers[i];
        REQUIRE_CUDA(cuMemcpyHtoD(weights_of(&network, i), layer->weights, sizeof layer->weights));
        REQUIRE_CUDA(cuMemcpyHtoD(biases_of(&network, i), layer->biases, sizeof layer->biases));
    }
    // A copy from pageable memory may still be under way, and our stream would not wait for it.
    REQUIRE_CUDA(cuCtxSynchronize());

    // Like an engine that sizes its cache, ask what is left before taking working memory.
    size_t free_bytes, total_bytes;
    REQUIRE_CUDA(cuMemGetInfo(&free_bytes, &total_bytes));
    if (free_bytes < sizeof(struct pass))
        fatal("the model leaves no working memory on the GPU");
    network.pass = gpu_allocate(sizeof(struct pass));
    return network;
}

static void launch(const struct gpu_network *network, CUfunction kernel, void **arguments) {
    REQUIRE_CUDA(cuLaunchKernel(kernel, MODEL_WIDTH / THREADS_PER_BLOCK, 1, 1, THREADS_PER_BLOCK, 1,
                                1, 0, network->stream, arguments, NULL));
}

void network_run_on_gpu(const struct gpu_network *network, struct pass *pass) {
    uint32_t width = MODEL_WIDTH;
    int32_t divisor = MODEL_DIVISOR;
    CUdeviceptr activations = network->pass + offsetof(struct pass, activations);
    REQUIRE_CUDA(cuMemcpyHtoDAsync(activations, pass->activations, sizeof pass->activations,
                                   network->stream));
    for (size_t i = 0; i < MODEL_LAYERS; i++) {
        CUdeviceptr weights = weights_of(network, i), biases = biases_of(network, i);
        CUdeviceptr sums = network->pass + offsetof(struct pass, sums) + i * sizeof pass->sums[i];
        launch(network, network->linear,
               (void *[]){&sums, &weights, &biases, &activations, &width});
        launch(network, network->activate, (void *[]){&activations, &sums, &width, &divisor});
    }
    REQUIRE_CUDA(cuMemcpyDtoHAsync(pass, network->pass, sizeof *pass, network->stream));
    REQUIRE_CUDA(cuStreamSynchronize(network->stream));
}

void network_run_on_cpu(const struct model *model, struct pass *pass) {
    for (size_t i = 0; i < MODEL_LAYERS; i++) {
        const struct layer *layer = &model->layers[i];
        layer_linear(pass->sums[i], layer->weights, layer->biases, pass->activations, MODEL_WIDTH);
        layer_activate(pass->activations, pass->sums[i], MODEL_WIDTH, MODEL_DIVISOR);
    }
}
