/* Graphs. Their nodes pass no hook when they run, so what they use is noted when the graph is made
 * executable, and enforced when it is launched. */
#include <stdlib.h>

#include "shim/calls/launches/launches.h"
#include "shim/calls/objects/objects.h"
#include "shim/find/find.h"
#include "shim/guard/guard.h"

#define DEEPEST_NESTING 64

struct graph {
    struct uses uses;
    /* The value of process.epoch when it was last enforced. While that stands, a launch needs
     * nothing. */
    _Atomic uint64_t epoch;
    bool updated;  /* from another graph, whose nodes an edit cannot name */
    bool switched; /* some nodes may be turned off, or are under a condition */
};

struct graph_launch {
    struct call *call;
    CUgraphExec executable;
    CUstream stream;
};

static struct handle_map graphs;

/* From a conditional node to its first body, and from each body to the next. The driver names them
 * only when it makes the node. An entry is read only while its node lives. */
static struct handle_map bodies;

static bool add_graph(struct uses *uses, CUgraph graph, const void *owner, int depth);

static void add_work(struct uses *uses, const struct node_work *work, const void *owner,
                     int depth) {
    uses_add(uses, work, owner);
    if (work->child)
        add_graph(uses, work->child, owner, depth + 1);
}

union node_description {
    CUDA_KERNEL_NODE_PARAMS_v2 kernel;
    CUDA_MEMCPY3D copy;
    CUDA_MEMSET_NODE_PARAMS fill;
    CUDA_BATCH_MEM_OP_NODE_PARAMS batch;
};

/* The result points into `space`. */
static struct node_work describe_node(CUgraphNode node, union node_description *space) {
    const struct node_work opaque = {.opaque = true};
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    CUgraph child = NULL;
    driver.cuGraphNodeGetType(node, &type);
    switch (type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        if (!settings.guard || !driver.cuGraphKernelNodeGetParams ||
            driver.cuGraphKernelNodeGetParams(node, &space->kernel))
            return opaque;
        kernel_join_handles(space->kernel.func, space->kernel.kern);
        return work_of_kernel_node(&space->kernel);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        if (driver.cuGraphMemcpyNodeGetParams(node, &space->copy))
            return opaque;
        return (struct node_work){.spans = spans_of_copy_3d(&space->copy)};
    case CU_GRAPH_NODE_TYPE_MEMSET:
        if (driver.cuGraphMemsetNodeGetParams(node, &space->fill))
            return opaque;
        return (struct node_work){.spans = spans_of_fill_node(&space->fill)};
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
        if (!driver.cuGraphBatchMemOpNodeGetParams ||
            driver.cuGraphBatchMemOpNodeGetParams(node, &space->batch))
            return opaque;
        return work_of_batch_node(&space->batch);
    case CU_GRAPH_NODE_TYPE_GRAPH:
        if (driver.cuGraphChildGraphNodeGetGraph(node, &child))
            return opaque;
        return (struct node_work){.child = child};
    default:
        return (struct node_work){.opaque = type >= CU_GRAPH_NODE_TYPE_CONDITIONAL};
    }
}

static CUgraph first_body(CUgraphNode node) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    driver.cuGraphNodeGetType(node, &type);
    return type == CU_GRAPH_NODE_TYPE_CONDITIONAL ? handle_map_get(&bodies, node) : NULL;
}

/* `owner` is the child graph node that holds it, or NULL. Returns whether it has conditions. */
static bool add_graph(struct uses *uses, CUgraph graph, const void *owner, int depth) {
    size_t count = 0;
    bool listed = depth < DEEPEST_NESTING && !driver.cuGraphGetNodes(graph, NULL, &count);
    CUgraphNode *nodes = listed && count ? calloc(count, sizeof(CUgraphNode)) : NULL;
    listed = listed && (!count || (nodes && !driver.cuGraphGetNodes(graph, nodes, &count)));
    uses->opaque |= !listed;
    uses->starved |= count && !nodes;
    bool has_conditions = false;
    for (size_t i = 0; listed && nodes && i < count; i++) {
        union node_description space = {0};
        struct node_work work = describe_node(nodes[i], &space);
        add_work(uses, &work, owner ? owner : nodes[i], depth);
        for (CUgraph body = work.opaque ? first_body(nodes[i]) : NULL; body;
             body = handle_map_get(&bodies, body)) {
            add_graph(uses, body, owner, depth + 1);
            has_conditions = true;
        }
    }
    free(nodes);
    return has_conditions;
}

static struct graph *record_of(CUgraphExec executable) {
    struct graph *record = handle_map_get(&graphs, executable);
    if (record)
        return record;
    record = calloc(1, sizeof *record);
    if (record && handle_map_set(&graphs, executable, record)) {
        record->uses.opaque = true; /* until its nodes have been seen */
        return record;
    }
    free(record);
    return NULL;
}

/* A use that may not happen must not earn its slot trust. */
static void doubt_all(struct graph *record) {
    for (size_t i = 0; i < record->uses.count; i++)
        record->uses.items[i].may_not_run = true;
}

void memory_graph_built(CUgraphExec executable, CUgraph graph, bool is_update) {
    CALL_SCOPE;
    if (!arena.size)
        return;
    DRIVER_LOCK_SCOPE;
    struct graph *record = record_of(executable);
    if (record) {
        record->epoch = 0;
        record->uses.count = 0;
        record->uses.opaque = record->uses.starved = false;
        record->updated = is_update;
        record->switched &= is_update;
        record->switched |= add_graph(&record->uses, graph, NULL, 0);
        if (record->switched)
            doubt_all(record);
    }
}

void memory_graph_edited(CUgraphExec executable, CUgraphNode node, const struct node_work *work) {
    CALL_SCOPE;
    if (!arena.size)
        return;
    DRIVER_LOCK_SCOPE;
    struct graph *record = record_of(executable);
    if (record) {
        record->epoch = 0;
        record->switched |= !work;
        if (work)
            uses_remove(&record->uses, node);
        if (record->updated)
            doubt_all(record);
        if (work)
            add_work(&record->uses, work, node, 0);
        if (record->switched)
            doubt_all(record);
    }
}

void memory_graph_destroying(CUgraphExec executable) {
    CALL_SCOPE;
    if (!arena.size || !executable)
        return;
    LOCK_SCOPE;

    struct graph *record = handle_map_get(&graphs, executable);
    handle_map_set(&graphs, executable, NULL);
    if (record)
        uses_finish(&record->uses);
    free(record);
}

static CUresult prepare(void *argument, struct terms terms) {
    const struct graph_launch *launch = argument;
    struct graph *record = record_of(launch->executable);
    const struct uses *uses = record ? &record->uses : &(struct uses){.opaque = true};
    struct enforcement outcome;
    const CUresult result = enforce_uses(uses, launch->stream, &outcome, terms);
    if (tensors_are_listened_to())
        hear_uses(uses);
    launch->call->in_trial = outcome.in_trial;
    launch->call->observation = outcome.observation;
    if (record && result == CUDA_SUCCESS && outcome.for_good)
        record->epoch = process.epoch;
    return result;
}

CUresult memory_before_graph_launch(struct call *call, CUgraphExec graph, CUstream stream) {
    if (!arena.size || !graph)
        return CUDA_SUCCESS;
    call->lane = gate_enter();
    uses_note_launch();
    const struct graph *record = handle_map_get(&graphs, graph);
    if (LIKELY(record && record->epoch == process.epoch && !uses_have_chores()) ||
        capture_records(stream))
        return CUDA_SUCCESS;
    return slow_path(call, prepare, &(struct graph_launch){call, graph, stream});
}

CUresult memory_before_node(struct node_work work) {
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < work.spans.count && result == CUDA_SUCCESS; i++)
        result = memory_before_embedding(work.spans.at(work.spans.source, i).address);
    return result;
}

/* What cuBLAS claimed of captured launches follows their nodes from graph to graph. */

/* Under one hold of the lock, so that of two captures that end together each gets the claims. */
CUresult memory_capture_ended(CUstream stream, const CUgraph *graph, CUresult result) {
    if (!arena.size)
        return capture_ended(stream, result);
    CALL_SCOPE;
    LOCK_SCOPE;
    if (result == CUDA_SUCCESS && graph && *graph)
        contract_share_claims(OPEN_CAPTURES, *graph);
    capture_ended(stream, result);
    if (!capture_any_open())
        contract_drop_claims(OPEN_CAPTURES);
    return result;
}

void memory_graph_copied(CUgraph from, CUgraph to) {
    if (!arena.size || !from)
        return;
    CALL_SCOPE;
    LOCK_SCOPE;
    contract_share_claims(from, to);
}

void memory_node_added(CUgraph graph, CUgraphNode node, const CUgraphNodeParams *added) {
    memory_graph_copied(work_of_node(added).child, graph);
    if (added->type != CU_GRAPH_NODE_TYPE_CONDITIONAL)
        return;
    CALL_SCOPE;
    LOCK_SCOPE;
    /* From the last, so that a lack of memory cannot leave a link to an older graph's body. */
    CUgraph next = NULL;
    for (unsigned i = added->conditional.size; i--;)
        if (handle_map_set(&bodies, added->conditional.phGraph_out[i], next))
            next = added->conditional.phGraph_out[i];
    handle_map_set(&bodies, node, next);
}

void memory_source_graph_destroying(CUgraph graph) {
    if (!arena.size || !graph)
        return;
    CALL_SCOPE;
    LOCK_SCOPE;
    contract_drop_claims(graph);
}
