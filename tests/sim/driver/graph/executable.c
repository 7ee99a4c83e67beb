// Executable graphs. A launch queues their nodes one after another.
#include "tests/sim/driver/graph/graph.h"
#include "tests/sim/driver/work/stream.h"

#include <utlist.h>

struct executable {
    struct object object;
    struct graph *graph;
    unsigned long long flags;
};

struct graph *executable_graph(CUgraphExec handle) {
    const struct executable *executable = object_find(handle, OBJECT_EXECUTABLE);
    return executable ? executable->graph : NULL;
}

static bool is_due(const struct node *node) {
    for (size_t i = 0; i < node->dependencies.count; i++)
        if (!node->dependencies.items[i]->marked)
            return false;
    return !node->marked;
}

struct schedule {
    struct work *works; // NULL to count only
    size_t count;
};

// Lists copies of the work in an order that respects the edges. False if they form a cycle.
static bool plan(const struct graph *graph, struct schedule *schedule) {
    struct node *node;
    DL_FOREACH (graph->nodes, node) {
        node->marked = false;
    }
    for (size_t left = graph->count, before = 0; left;) {
        if (left == before)
            return false;
        before = left;
        DL_FOREACH (graph->nodes, node) {
            if (!is_due(node))
                continue;
            node->marked = true;
            left--;
            if (work_has_child(&node->work) && !node->work.is_skipped &&
                !plan(node->work.child, schedule))
                return false;
            if (node->disabled || !node->work.run)
                continue;
            if (schedule->works)
                schedule->works[schedule->count] = work_clone(&node->work);
            schedule->count++;
        }
    }
    return true;
}

API(cuGraphInstantiateWithFlags, , 11040, IN_CONTEXT, (CUgraphExec *, handle),
    (CUgraph, graph_handle), (unsigned long long, flags)) {
    const struct graph *graph = object_find(graph_handle, OBJECT_GRAPH);
    VALID(handle && graph && plan(graph, &(struct schedule){0}));
    struct executable *executable = must_allocate(sizeof *executable);
    executable->graph = graph_clone(graph);
    executable->flags = flags;
    object_add(&executable->object, OBJECT_EXECUTABLE);
    *handle = (CUgraphExec)executable;
    return CUDA_SUCCESS;
}

API(cuGraphInstantiate, _v2, 11000, IN_CONTEXT, (CUgraphExec *, handle), (CUgraph, graph),
    (CUgraphNode *, failed), (char *, log), (size_t, log_size)) {
    if (failed)
        *failed = NULL;
    if (log && log_size)
        *log = '\0';
    return do_cuGraphInstantiateWithFlags(handle, graph, 0);
}

API(cuGraphInstantiate, , 10000, IN_CONTEXT, (CUgraphExec *, handle), (CUgraph, graph),
    (CUgraphNode *, failed), (char *, log), (size_t, log_size)) {
    return do_cuGraphInstantiate_v2(handle, graph, failed, log, log_size);
}

STREAM_API(cuGraphInstantiateWithParams, , _ptsz, 12000, IN_CONTEXT, (CUgraphExec *, handle),
           (CUgraph, graph), (CUDA_GRAPH_INSTANTIATE_PARAMS *, parameters)) {
    VALID(parameters);
    CUresult result = do_cuGraphInstantiateWithFlags(handle, graph, parameters->flags);
    parameters->hErrNode_out = NULL;
    parameters->result_out = result ? CUDA_GRAPH_INSTANTIATE_ERROR : CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return result;
}

API(cuGraphExecGetFlags, , 12000, HEALTHY, (CUgraphExec, handle), (cuuint64_t *, flags)) {
    const struct executable *executable = object_find(handle, OBJECT_EXECUTABLE);
    VALID(executable && flags);
    *flags = executable->flags & ~(cuuint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    return CUDA_SUCCESS;
}

API(cuGraphExecDestroy, , 10000, HEALTHY, (CUgraphExec, handle)) {
    struct executable *executable = object_find(handle, OBJECT_EXECUTABLE);
    VALID(executable);
    graph_destroy(executable->graph);
    object_free(executable);
    return CUDA_SUCCESS;
}

STREAM_API(cuGraphUpload, , _ptsz, 11010, IN_CONTEXT, (CUgraphExec, executable),
           (CUstream, handle)) {
    struct stream *stream;
    VALID(executable_graph(executable));
    return stream_find_for_work(handle, &stream);
}

STREAM_API(cuGraphLaunch, , _ptsz, 10000, IN_CONTEXT, (CUgraphExec, executable),
           (CUstream, handle)) {
    const struct graph *graph = executable_graph(executable);
    struct stream *stream;
    VALID(graph);
    TRY(stream_find_for_work(handle, &stream));
    if (stream->capture) {
        struct work child = child_work(graph);
        return stream_submit(stream, &child);
    }
    // Copied first, because a full queue lets other threads in.
    struct schedule schedule = {0};
    plan(graph, &schedule);
    schedule = (struct schedule){must_allocate(schedule.count * sizeof *schedule.works), 0};
    plan(graph, &schedule);
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < schedule.count; i++) {
        if (result == CUDA_SUCCESS)
            result = queue_add(stream, &schedule.works[i]);
        else
            work_discard(&schedule.works[i]);
    }
    free(schedule.works);
    return result;
}

static bool same_edges(const struct node *kept, const struct node *given) {
    if (kept->dependencies.count != given->dependencies.count)
        return false;
    for (size_t i = 0; i < given->dependencies.count; i++)
        if (given->dependencies.items[i]->counterpart != kept->dependencies.items[i])
            return false;
    return true;
}

// Pairs the nodes in the order in which they were made.
static CUgraphExecUpdateResult compare(const struct graph *kept, const struct graph *given,
                                       CUgraphNode *failed) {
    if (kept->count != given->count)
        return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    for (struct node *a = kept->nodes, *b = given->nodes; a && b; a = a->next, b = b->next)
        b->counterpart = a;
    for (struct node *node = given->nodes; node; node = node->next) {
        const struct node *before = node->counterpart;
        *failed = (CUgraphNode)node;
        if (before->work.kind != node->work.kind)
            return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
        if (!same_edges(before, node))
            return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
        if (work_has_child(&node->work) &&
            compare(before->work.child, node->work.child, failed) != CU_GRAPH_EXEC_UPDATE_SUCCESS)
            return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    }
    *failed = NULL;
    return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

API(cuGraphExecUpdate, , 10020, HEALTHY, (CUgraphExec, executable), (CUgraph, handle),
    (CUgraphNode *, failed), (CUgraphExecUpdateResult *, result)) {
    const struct graph *kept = executable_graph(executable),
                       *given = object_find(handle, OBJECT_GRAPH);
    VALID(kept && given && failed && result);
    *failed = NULL;
    *result = compare(kept, given, failed);
    if (*result != CU_GRAPH_EXEC_UPDATE_SUCCESS)
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    for (const struct node *node = given->nodes; node; node = node->next) {
        struct work work = work_clone(&node->work);
        node_replace_work(node->counterpart, &work);
    }
    return CUDA_SUCCESS;
}

API(cuGraphExecUpdate, _v2, 12000, HEALTHY, (CUgraphExec, executable), (CUgraph, graph),
    (CUgraphExecUpdateResultInfo *, outcome)) {
    VALID(outcome);
    outcome->errorFromNode = NULL;
    return do_cuGraphExecUpdate(executable, graph, &outcome->errorNode, &outcome->result);
}

static struct node *switchable(CUgraphExec executable, CUgraphNode original) {
    struct node *node =
        graph_find_origin(executable_graph(executable), object_find(original, OBJECT_NODE));
    return node && node->work.kind <= CU_GRAPH_NODE_TYPE_MEMSET ? node : NULL;
}

API(cuGraphNodeSetEnabled, , 11060, HEALTHY, (CUgraphExec, executable), (CUgraphNode, original),
    (unsigned, enabled)) {
    struct node *node = switchable(executable, original);
    VALID(node);
    node->disabled = !enabled;
    return CUDA_SUCCESS;
}

API(cuGraphNodeGetEnabled, , 11060, HEALTHY, (CUgraphExec, executable), (CUgraphNode, original),
    (unsigned *, enabled)) {
    const struct node *node = switchable(executable, original);
    VALID(node && enabled);
    *enabled = !node->disabled;
    return CUDA_SUCCESS;
}
