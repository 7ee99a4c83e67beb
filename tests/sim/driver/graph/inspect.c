// Reading a node's parameters back.
#include "tests/sim/driver/graph/graph.h"

// Declares `node`, or returns.
#define NODE_OF_KIND(name)                                                                         \
    struct node *node = object_find(handle, OBJECT_NODE);                                          \
    VALID(out &&node && node->work.kind == CU_GRAPH_NODE_TYPE_##name)

API(cuGraphNodeGetType, , 10000, HEALTHY, (CUgraphNode, handle), (CUgraphNodeType *, out)) {
    const struct node *node = object_find(handle, OBJECT_NODE);
    VALID(out && node);
    *out = node->work.kind;
    return CUDA_SUCCESS;
}

API(cuGraphKernelNodeGetParams, _v2, 12000, HEALTHY, (CUgraphNode, handle),
    (CUDA_KERNEL_NODE_PARAMS_v2 *, out)) {
    NODE_OF_KIND(KERNEL);
    const struct work *work = &node->work;
    if (!node->arguments)
        node->arguments = launch_arguments(work);
    *out = (CUDA_KERNEL_NODE_PARAMS_v2){
        .func = work->launch.function,
        .gridDimX = work->launch.grid[0],
        .gridDimY = work->launch.grid[1],
        .gridDimZ = work->launch.grid[2],
        .blockDimX = work->launch.block[0],
        .blockDimY = work->launch.block[1],
        .blockDimZ = work->launch.block[2],
        .sharedMemBytes = work->launch.shared,
        .kernelParams = node->arguments,
        .kern = work->launch.kernel,
        .ctx = (CUcontext)work->context,
    };
    return CUDA_SUCCESS;
}

API(cuGraphKernelNodeGetParams, , 10000, HEALTHY, (CUgraphNode, handle),
    (CUDA_KERNEL_NODE_PARAMS_v1 *, out)) {
    VALID(out);
    CUDA_KERNEL_NODE_PARAMS_v2 full;
    TRY(do_cuGraphKernelNodeGetParams_v2(handle, &full));
    memcpy(out, &full, sizeof *out);
    return CUDA_SUCCESS;
}

API(cuGraphMemcpyNodeGetParams, , 10000, HEALTHY, (CUgraphNode, handle), (CUDA_MEMCPY3D *, out)) {
    NODE_OF_KIND(MEMCPY);
    *out = copy_shape(&node->work);
    return CUDA_SUCCESS;
}

API(cuGraphMemsetNodeGetParams, , 10000, HEALTHY, (CUgraphNode, handle),
    (CUDA_MEMSET_NODE_PARAMS *, out)) {
    NODE_OF_KIND(MEMSET);
    const struct work *work = &node->work;
    *out = (CUDA_MEMSET_NODE_PARAMS){
        .dst = work->transfer.to.address,
        .pitch = work->transfer.to.pitch,
        .value = work->transfer.value,
        .elementSize = work->transfer.element_size,
        .width = work->transfer.box.width / work->transfer.element_size,
        .height = work->transfer.box.height,
    };
    return CUDA_SUCCESS;
}

API(cuGraphHostNodeGetParams, , 10000, HEALTHY, (CUgraphNode, handle),
    (CUDA_HOST_NODE_PARAMS *, out)) {
    NODE_OF_KIND(HOST);
    *out = (CUDA_HOST_NODE_PARAMS){node->work.host.function, node->work.host.argument};
    return CUDA_SUCCESS;
}

API(cuGraphBatchMemOpNodeGetParams, , 11070, HEALTHY, (CUgraphNode, handle),
    (CUDA_BATCH_MEM_OP_NODE_PARAMS *, out)) {
    NODE_OF_KIND(BATCH_MEM_OP);
    *out = (CUDA_BATCH_MEM_OP_NODE_PARAMS){.ctx = (CUcontext)node->work.context,
                                           .count = node->work.data_size / sizeof *out->paramArray,
                                           .paramArray = node->work.data};
    return CUDA_SUCCESS;
}

API(cuGraphChildGraphNodeGetGraph, , 10000, HEALTHY, (CUgraphNode, handle), (CUgraph *, out)) {
    NODE_OF_KIND(GRAPH);
    *out = (CUgraph)node->work.child;
    return CUDA_SUCCESS;
}

API(cuGraphEventRecordNodeGetEvent, , 11010, HEALTHY, (CUgraphNode, handle), (CUevent *, out)) {
    NODE_OF_KIND(EVENT_RECORD);
    *out = node->work.event.handle;
    return CUDA_SUCCESS;
}

API(cuGraphEventWaitNodeGetEvent, , 11010, HEALTHY, (CUgraphNode, handle), (CUevent *, out)) {
    NODE_OF_KIND(WAIT_EVENT);
    *out = node->work.event.handle;
    return CUDA_SUCCESS;
}

API(cuGraphMemAllocNodeGetParams, , 11040, HEALTHY, (CUgraphNode, handle),
    (CUDA_MEM_ALLOC_NODE_PARAMS *, out)) {
    NODE_OF_KIND(MEM_ALLOC);
    const struct region *region = region_at(node->work.memory.start);
    *out = (CUDA_MEM_ALLOC_NODE_PARAMS){
        .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, region ? region->device : 0}},
        .bytesize = node->work.memory.size,
        .dptr = node->work.memory.start};
    return CUDA_SUCCESS;
}

API(cuGraphMemFreeNodeGetParams, , 11040, HEALTHY, (CUgraphNode, handle), (CUdeviceptr *, out)) {
    NODE_OF_KIND(MEM_FREE);
    *out = node->work.memory.start;
    return CUDA_SUCCESS;
}
