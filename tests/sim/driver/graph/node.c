// Adding nodes, and changing their parameters in a graph or an executable one.
// Each kind's own calls go through the general form of CUDA 12.2.
#include "tests/sim/driver/graph/graph.h"

#define KIND(name) CU_GRAPH_NODE_TYPE_##name

static CUresult work_from(const CUgraphNodeParams *given, struct work *work) {
    struct context *context;
    switch (given->type) {
    case KIND(KERNEL): {
        CUDA_KERNEL_NODE_PARAMS_v2 launch;
        memcpy(&launch, &given->kernel, sizeof launch);
        // The context counts only for a kernel, which has none of its own.
        bool found = context_find(launch.func ? NULL : launch.ctx, &context) == CUDA_SUCCESS;
        return launch_work(&launch, found ? context : NULL, work);
    }
    case KIND(MEMCPY):
        TRY(context_find(given->memcpy.copyCtx, &context));
        return copy_work(&given->memcpy.copyParams, context, work);
    case KIND(MEMSET): {
        CUDA_MEMSET_NODE_PARAMS fill;
        memcpy(&fill, &given->memset, sizeof fill);
        TRY(context_find(given->memset.ctx, &context));
        return fill_work(&fill, context, work);
    }
    case KIND(BATCH_MEM_OP):
        TRY(context_find(given->memOp.ctx, &context));
        return operations_work(given->memOp.paramArray, given->memOp.count, context, work);
    case KIND(HOST):
        return host_work(given->host.fn, given->host.userData, work);
    case KIND(WAIT_EVENT):
    case KIND(EVENT_RECORD):
        return event_work(given->type, given->eventWait.event, work);
    case KIND(GRAPH):
        VALID(object_find(given->graph.graph, OBJECT_GRAPH));
        *work = child_work((struct graph *)given->graph.graph);
        return CUDA_SUCCESS;
    case KIND(CONDITIONAL):
        if (given->conditional.type != CU_GRAPH_COND_TYPE_IF || given->conditional.size != 1)
            return CUDA_ERROR_NOT_SUPPORTED;
        VALID(given->conditional.handle);
        *work = child_work(&(struct graph){0});
        work->kind = KIND(CONDITIONAL);
        work->is_skipped = given->conditional.handle == 1;
        return CUDA_SUCCESS;
    case KIND(EMPTY):
        *work = (struct work){.kind = KIND(EMPTY)};
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

static CUresult add(CUgraphNode *added, CUgraph handle, const CUgraphNode *dependencies,
                    size_t count, CUgraphNodeParams given) {
    struct graph *graph = object_find(handle, OBJECT_GRAPH);
    VALID(added && graph);
    struct nodes set = {0};
    struct work work;
    TRY(nodes_add_named(&set, graph, dependencies, count));
    CUresult result = work_from(&given, &work);
    if (result == CUDA_SUCCESS)
        *added = (CUgraphNode)graph_add(graph, &work, set);
    else
        nodes_clear(&set);
    return result;
}

static CUresult change(struct node *node, CUgraphNodeParams given) {
    VALID(node && node->work.kind == given.type);
    struct work work;
    TRY(work_from(&given, &work));
    node_replace_work(node, &work);
    return CUDA_SUCCESS;
}

static CUresult set(CUgraphNode node, CUgraphNodeParams given) {
    return change(object_find(node, OBJECT_NODE), given);
}

static CUresult set_in(CUgraphExec executable, CUgraphNode original, CUgraphNodeParams given) {
    const struct node *node = object_find(original, OBJECT_NODE);
    return change(graph_find_origin(executable_graph(executable), node), given);
}

// A kind's own structure is the start of its member in the general one. NULL gives zeros, which
// no kind accepts.
static CUgraphNodeParams general(CUgraphNodeType kind, const void *given, size_t size) {
    CUgraphNodeParams parameters;
    memset(&parameters, 0, sizeof parameters);
    parameters.type = kind;
    if (given)
        memcpy(parameters.reserved1, given, size);
    return parameters;
}

#define GENERAL(kind, given) general(KIND(kind), given, sizeof(__typeof__(*(given))))

static CUgraphNodeParams general_copy(const CUDA_MEMCPY3D *shape, CUcontext context) {
    CUDA_MEMCPY_NODE_PARAMS copy = {.copyCtx = context};
    if (shape)
        copy.copyParams = *shape;
    return GENERAL(MEMCPY, &copy);
}

static CUgraphNodeParams general_fill(const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context) {
    CUgraphNodeParams parameters = GENERAL(MEMSET, fill);
    parameters.memset.ctx = context;
    return parameters;
}

#define PLACE                                                                                      \
    (CUgraphNode *, node), (CUgraph, graph), (const CUgraphNode *, dependencies), (size_t, count)
#define ADD(parameters) add(node, graph, dependencies, count, parameters)

// No kernel can set a condition, so its handle is just its default value plus one.
API(cuGraphConditionalHandleCreate, , 12030, HEALTHY, (CUgraphConditionalHandle *, handle),
    (CUgraph, graph), (CUcontext, context), (unsigned, value), (unsigned, flags)) {
    VALID(handle && object_find(graph, OBJECT_GRAPH) && flags == CU_GRAPH_COND_ASSIGN_DEFAULT);
    *handle = (CUgraphConditionalHandle)value + 1;
    return CUDA_SUCCESS;
}

API(cuGraphAddNode, , 12020, HEALTHY, PLACE, (CUgraphNodeParams *, given)) {
    VALID(given);
    TRY(ADD(*given));
    if (given->type == KIND(CONDITIONAL))
        given->conditional.phGraph_out = (CUgraph *)&((struct node *)*node)->work.child;
    return CUDA_SUCCESS;
}

API(cuGraphAddNode, _v2, 12030, HEALTHY, (CUgraphNode *, node), (CUgraph, graph),
    (const CUgraphNode *, dependencies), (const CUgraphEdgeData *, edges), (size_t, count),
    (CUgraphNodeParams *, given)) {
    return do_cuGraphAddNode(node, graph, dependencies, count, given);
}

API(cuGraphNodeSetParams, , 12020, HEALTHY, (CUgraphNode, node), (CUgraphNodeParams *, given)) {
    VALID(given);
    return set(node, *given);
}

API(cuGraphExecNodeSetParams, , 12020, HEALTHY, (CUgraphExec, executable), (CUgraphNode, node),
    (CUgraphNodeParams *, given)) {
    VALID(given);
    return set_in(executable, node, *given);
}

API(cuGraphAddEmptyNode, , 10000, HEALTHY, PLACE) {
    return ADD(general(KIND(EMPTY), NULL, 0));
}

API(cuGraphAddKernelNode, , 10000, HEALTHY, PLACE, (const CUDA_KERNEL_NODE_PARAMS_v1 *, given)) {
    return ADD(GENERAL(KERNEL, given));
}

API(cuGraphKernelNodeSetParams, , 10000, HEALTHY, (CUgraphNode, node),
    (const CUDA_KERNEL_NODE_PARAMS_v1 *, given)) {
    return set(node, GENERAL(KERNEL, given));
}

API(cuGraphExecKernelNodeSetParams, , 10010, HEALTHY, (CUgraphExec, executable),
    (CUgraphNode, node), (const CUDA_KERNEL_NODE_PARAMS_v1 *, given)) {
    return set_in(executable, node, GENERAL(KERNEL, given));
}

API(cuGraphAddKernelNode, _v2, 12000, HEALTHY, PLACE, (const CUDA_KERNEL_NODE_PARAMS_v2 *, given)) {
    return ADD(GENERAL(KERNEL, given));
}

API(cuGraphKernelNodeSetParams, _v2, 12000, HEALTHY, (CUgraphNode, node),
    (const CUDA_KERNEL_NODE_PARAMS_v2 *, given)) {
    return set(node, GENERAL(KERNEL, given));
}

API(cuGraphExecKernelNodeSetParams, _v2, 12000, HEALTHY, (CUgraphExec, executable),
    (CUgraphNode, node), (const CUDA_KERNEL_NODE_PARAMS_v2 *, given)) {
    return set_in(executable, node, GENERAL(KERNEL, given));
}

API(cuGraphAddMemcpyNode, , 10000, HEALTHY, PLACE, (const CUDA_MEMCPY3D *, given),
    (CUcontext, context)) {
    return ADD(general_copy(given, context));
}

API(cuGraphMemcpyNodeSetParams, , 10000, HEALTHY, (CUgraphNode, node),
    (const CUDA_MEMCPY3D *, given)) {
    return set(node, general_copy(given, NULL));
}

API(cuGraphExecMemcpyNodeSetParams, , 10020, HEALTHY, (CUgraphExec, executable),
    (CUgraphNode, node), (const CUDA_MEMCPY3D *, given), (CUcontext, context)) {
    return set_in(executable, node, general_copy(given, context));
}

API(cuGraphAddMemsetNode, , 10000, HEALTHY, PLACE, (const CUDA_MEMSET_NODE_PARAMS *, given),
    (CUcontext, context)) {
    return ADD(general_fill(given, context));
}

API(cuGraphMemsetNodeSetParams, , 10000, HEALTHY, (CUgraphNode, node),
    (const CUDA_MEMSET_NODE_PARAMS *, given)) {
    return set(node, general_fill(given, NULL));
}

API(cuGraphExecMemsetNodeSetParams, , 10020, HEALTHY, (CUgraphExec, executable),
    (CUgraphNode, node), (const CUDA_MEMSET_NODE_PARAMS *, given), (CUcontext, context)) {
    return set_in(executable, node, general_fill(given, context));
}

API(cuGraphAddHostNode, , 10000, HEALTHY, PLACE, (const CUDA_HOST_NODE_PARAMS *, given)) {
    return ADD(GENERAL(HOST, given));
}

API(cuGraphHostNodeSetParams, , 10000, HEALTHY, (CUgraphNode, node),
    (const CUDA_HOST_NODE_PARAMS *, given)) {
    return set(node, GENERAL(HOST, given));
}

API(cuGraphExecHostNodeSetParams, , 10020, HEALTHY, (CUgraphExec, executable), (CUgraphNode, node),
    (const CUDA_HOST_NODE_PARAMS *, given)) {
    return set_in(executable, node, GENERAL(HOST, given));
}

API(cuGraphAddBatchMemOpNode, , 11070, HEALTHY, PLACE,
    (const CUDA_BATCH_MEM_OP_NODE_PARAMS *, given)) {
    return ADD(GENERAL(BATCH_MEM_OP, given));
}

API(cuGraphBatchMemOpNodeSetParams, , 11070, HEALTHY, (CUgraphNode, node),
    (const CUDA_BATCH_MEM_OP_NODE_PARAMS *, given)) {
    return set(node, GENERAL(BATCH_MEM_OP, given));
}

API(cuGraphExecBatchMemOpNodeSetParams, , 11070, HEALTHY, (CUgraphExec, executable),
    (CUgraphNode, node), (const CUDA_BATCH_MEM_OP_NODE_PARAMS *, given)) {
    return set_in(executable, node, GENERAL(BATCH_MEM_OP, given));
}

API(cuGraphAddChildGraphNode, , 10000, HEALTHY, PLACE, (CUgraph, child)) {
    return ADD(GENERAL(GRAPH, &child));
}

API(cuGraphExecChildGraphNodeSetParams, , 11010, HEALTHY, (CUgraphExec, executable),
    (CUgraphNode, node), (CUgraph, child)) {
    return set_in(executable, node, GENERAL(GRAPH, &child));
}

API(cuGraphAddEventRecordNode, , 11010, HEALTHY, PLACE, (CUevent, event)) {
    return ADD(GENERAL(EVENT_RECORD, &event));
}

API(cuGraphEventRecordNodeSetEvent, , 11010, HEALTHY, (CUgraphNode, node), (CUevent, event)) {
    return set(node, GENERAL(EVENT_RECORD, &event));
}

API(cuGraphExecEventRecordNodeSetEvent, , 11010, HEALTHY, (CUgraphExec, executable),
    (CUgraphNode, node), (CUevent, event)) {
    return set_in(executable, node, GENERAL(EVENT_RECORD, &event));
}

API(cuGraphAddEventWaitNode, , 11010, HEALTHY, PLACE, (CUevent, event)) {
    return ADD(GENERAL(WAIT_EVENT, &event));
}

API(cuGraphEventWaitNodeSetEvent, , 11010, HEALTHY, (CUgraphNode, node), (CUevent, event)) {
    return set(node, GENERAL(WAIT_EVENT, &event));
}

API(cuGraphExecEventWaitNodeSetEvent, , 11010, HEALTHY, (CUgraphExec, executable),
    (CUgraphNode, node), (CUevent, event)) {
    return set_in(executable, node, GENERAL(WAIT_EVENT, &event));
}
