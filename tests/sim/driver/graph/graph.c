// Graphs and their edges.
#include "tests/sim/driver/graph/graph.h"

#include <utlist.h>

static size_t nodes_index(const struct nodes *set, const struct node *node) {
    size_t index = 0;
    while (index < set->count && set->items[index] != node)
        index++;
    return index;
}

static bool nodes_have(const struct nodes *set, const struct node *node) {
    return nodes_index(set, node) < set->count;
}

void nodes_add(struct nodes *set, struct node *node) {
    if (nodes_have(set, node))
        return;
    struct node **items = must_allocate((set->count + 1) * sizeof(void *));
    for (size_t i = 0; i < set->count; i++)
        items[i] = set->items[i];
    items[set->count++] = node;
    free(set->items);
    set->items = items;
}

static void nodes_remove(struct nodes *set, const struct node *node) {
    size_t index = nodes_index(set, node);
    if (index < set->count)
        memmove(set->items + index, set->items + index + 1,
                (--set->count - index) * sizeof(void *));
}

void nodes_merge(struct nodes *set, const struct nodes *more) {
    for (size_t i = 0; i < more->count; i++)
        nodes_add(set, more->items[i]);
}

void nodes_clear(struct nodes *set) {
    free(set->items);
    *set = (struct nodes){0};
}

static struct node *node_in(const struct graph *graph, CUgraphNode handle) {
    struct node *node = object_find(handle, OBJECT_NODE);
    return node && node->graph == graph ? node : NULL;
}

CUresult nodes_add_named(struct nodes *set, const struct graph *graph, const CUgraphNode *handles,
                         size_t count) {
    for (size_t i = 0; i < count; i++)
        VALID(handles && node_in(graph, handles[i]));
    for (size_t i = 0; i < count; i++)
        nodes_add(set, (struct node *)handles[i]);
    return CUDA_SUCCESS;
}

struct work child_work(const struct graph *graph) {
    struct work work = {.kind = CU_GRAPH_NODE_TYPE_GRAPH, .child = graph_clone(graph)};
    work.child->borrowed = true;
    return work;
}

struct work work_clone(const struct work *work) {
    struct work clone = *work;
    if (work_has_child(work))
        clone.child = child_work(work->child).child;
    clone.data = work->data ? must_copy(work->data, work->data_size) : NULL;
    return clone;
}

void work_discard(const struct work *work) {
    if (work_has_child(work))
        graph_destroy(work->child);
    free(work->data);
}

void node_replace_work(struct node *node, const struct work *work) {
    work_discard(&node->work);
    free(node->arguments);
    node->arguments = NULL;
    node->work = *work;
}

struct graph *graph_new(void) {
    struct graph *graph = must_allocate(sizeof *graph);
    object_add(&graph->object, OBJECT_GRAPH);
    return graph;
}

struct node *graph_add(struct graph *graph, const struct work *work, struct nodes dependencies) {
    struct node *node = must_allocate(sizeof *node);
    node->graph = graph;
    node->work = *work;
    node->dependencies = dependencies;
    node->id = unique_id();
    object_add(&node->object, OBJECT_NODE);
    DL_APPEND(graph->nodes, node);
    graph->count++;
    return node;
}

struct graph *graph_clone(const struct graph *graph) {
    struct graph *clone = graph_new();
    struct node *node;
    DL_FOREACH (graph->nodes, node) {
        struct work work = work_clone(&node->work);
        node->counterpart = graph_add(clone, &work, (struct nodes){0});
        node->counterpart->origin = node->id;
    }
    DL_FOREACH (graph->nodes, node) {
        for (size_t i = 0; i < node->dependencies.count; i++)
            nodes_add(&node->counterpart->dependencies, node->dependencies.items[i]->counterpart);
    }
    return clone;
}

struct node *graph_find_origin(const struct graph *graph, const struct node *original) {
    struct node *node = NULL;
    if (graph && original)
        LL_SEARCH_SCALAR(graph->nodes, node, origin, original->id);
    return node;
}

static void node_free(struct node *node) {
    work_discard(&node->work);
    free(node->arguments);
    nodes_clear(&node->dependencies);
    object_free(node);
}

void graph_destroy(struct graph *graph) {
    struct node *node, *next;
    DL_FOREACH_SAFE (graph->nodes, node, next) {
        node_free(node);
    }
    object_free(graph);
}

API(cuGraphCreate, , 10000, HEALTHY, (CUgraph *, graph), (unsigned, flags)) {
    VALID(graph && flags == 0);
    *graph = (CUgraph)graph_new();
    return CUDA_SUCCESS;
}

API(cuGraphDestroy, , 10000, HEALTHY, (CUgraph, handle)) {
    struct graph *graph = object_find(handle, OBJECT_GRAPH);
    VALID(graph && !graph->borrowed);
    graph_destroy(graph);
    return CUDA_SUCCESS;
}

API(cuGraphClone, , 10000, HEALTHY, (CUgraph *, clone), (CUgraph, handle)) {
    const struct graph *graph = object_find(handle, OBJECT_GRAPH);
    VALID(clone && graph);
    for (const struct node *node = graph->nodes; node; node = node->next)
        if (node->work.kind == CU_GRAPH_NODE_TYPE_CONDITIONAL)
            return CUDA_ERROR_NOT_SUPPORTED;
    *clone = (CUgraph)graph_clone(graph);
    return CUDA_SUCCESS;
}

API(cuGraphNodeFindInClone, , 10000, HEALTHY, (CUgraphNode *, found), (CUgraphNode, original),
    (CUgraph, clone)) {
    struct node *node =
        graph_find_origin(object_find(clone, OBJECT_GRAPH), object_find(original, OBJECT_NODE));
    VALID(found && node);
    *found = (CUgraphNode)node;
    return CUDA_SUCCESS;
}

API(cuGraphDestroyNode, , 10000, HEALTHY, (CUgraphNode, handle)) {
    struct node *node = object_find(handle, OBJECT_NODE), *other;
    VALID(node && !node->graph->borrowed);
    DL_DELETE(node->graph->nodes, node);
    node->graph->count--;
    DL_FOREACH (node->graph->nodes, other) {
        nodes_remove(&other->dependencies, node);
    }
    node_free(node);
    return CUDA_SUCCESS;
}

// How the queries answer: a count if there is no array, else as many nodes as it has room for.
struct listing {
    CUgraphNode *array;
    size_t room, count;
};

static void list(struct listing *listing, const struct node *node) {
    if (listing->array && listing->count < listing->room)
        listing->array[listing->count] = (CUgraphNode)node;
    listing->count++;
}

static CUresult list_end(const struct listing *listing, CUgraphEdgeData *edges, size_t *count) {
    for (size_t i = listing->count; listing->array && i < listing->room; i++)
        listing->array[i] = NULL;
    if (listing->array && edges)
        memset(edges, 0, listing->room * sizeof *edges);
    *count = listing->array && listing->room < listing->count ? listing->room : listing->count;
    return CUDA_SUCCESS;
}

static CUresult list_nodes(CUgraph handle, bool roots_only, CUgraphNode *array, size_t *count) {
    const struct graph *graph = object_find(handle, OBJECT_GRAPH);
    VALID(graph && count);
    struct listing listing = {array, *count, 0};
    for (const struct node *node = graph->nodes; node; node = node->next)
        if (!roots_only || !node->dependencies.count)
            list(&listing, node);
    return list_end(&listing, NULL, count);
}

API(cuGraphGetNodes, , 10000, HEALTHY, (CUgraph, graph), (CUgraphNode *, array),
    (size_t *, count)) {
    return list_nodes(graph, false, array, count);
}

API(cuGraphGetRootNodes, , 10000, HEALTHY, (CUgraph, graph), (CUgraphNode *, array),
    (size_t *, count)) {
    return list_nodes(graph, true, array, count);
}

API(cuGraphGetEdges, _v2, 12030, HEALTHY, (CUgraph, handle), (CUgraphNode *, from),
    (CUgraphNode *, to), (CUgraphEdgeData *, edges), (size_t *, count)) {
    const struct graph *graph = object_find(handle, OBJECT_GRAPH);
    VALID(graph && count && !from == !to);
    struct listing sources = {from, *count, 0}, targets = {to, *count, 0};
    for (const struct node *node = graph->nodes; node; node = node->next) {
        for (size_t i = 0; i < node->dependencies.count; i++) {
            list(&sources, node->dependencies.items[i]);
            list(&targets, node);
        }
    }
    list_end(&sources, edges, count);
    return list_end(&targets, edges, count);
}

API(cuGraphGetEdges, , 10000, HEALTHY, (CUgraph, graph), (CUgraphNode *, from), (CUgraphNode *, to),
    (size_t *, count)) {
    return do_cuGraphGetEdges_v2(graph, from, to, NULL, count);
}

API(cuGraphNodeGetDependencies, _v2, 12030, HEALTHY, (CUgraphNode, handle), (CUgraphNode *, array),
    (CUgraphEdgeData *, edges), (size_t *, count)) {
    const struct node *node = object_find(handle, OBJECT_NODE);
    VALID(node && count);
    struct listing listing = {array, *count, 0};
    for (size_t i = 0; i < node->dependencies.count; i++)
        list(&listing, node->dependencies.items[i]);
    return list_end(&listing, edges, count);
}

API(cuGraphNodeGetDependencies, , 10000, HEALTHY, (CUgraphNode, node), (CUgraphNode *, array),
    (size_t *, count)) {
    return do_cuGraphNodeGetDependencies_v2(node, array, NULL, count);
}

API(cuGraphNodeGetDependentNodes, _v2, 12030, HEALTHY, (CUgraphNode, handle),
    (CUgraphNode *, array), (CUgraphEdgeData *, edges), (size_t *, count)) {
    const struct node *node = object_find(handle, OBJECT_NODE);
    VALID(node && count);
    struct listing listing = {array, *count, 0};
    for (const struct node *other = node->graph->nodes; other; other = other->next)
        if (nodes_have(&other->dependencies, node))
            list(&listing, other);
    return list_end(&listing, edges, count);
}

API(cuGraphNodeGetDependentNodes, , 10000, HEALTHY, (CUgraphNode, node), (CUgraphNode *, array),
    (size_t *, count)) {
    return do_cuGraphNodeGetDependentNodes_v2(node, array, NULL, count);
}

static CUresult change_edges(CUgraph handle, const CUgraphNode *from, const CUgraphNode *to,
                             size_t count, bool adding) {
    const struct graph *graph = object_find(handle, OBJECT_GRAPH);
    VALID(graph && (!count || (from && to)));
    for (size_t i = 0; i < count; i++) {
        struct node *source = node_in(graph, from[i]), *target = node_in(graph, to[i]);
        VALID(source && target && source != target);
        VALID(nodes_have(&target->dependencies, source) != adding);
        if (adding)
            nodes_add(&target->dependencies, source);
        else
            nodes_remove(&target->dependencies, source);
    }
    return CUDA_SUCCESS;
}

API(cuGraphAddDependencies, , 10000, HEALTHY, (CUgraph, graph), (const CUgraphNode *, from),
    (const CUgraphNode *, to), (size_t, count)) {
    return change_edges(graph, from, to, count, true);
}

API(cuGraphAddDependencies, _v2, 12030, HEALTHY, (CUgraph, graph), (const CUgraphNode *, from),
    (const CUgraphNode *, to), (const CUgraphEdgeData *, edges), (size_t, count)) {
    return change_edges(graph, from, to, count, true);
}

API(cuGraphRemoveDependencies, , 10000, HEALTHY, (CUgraph, graph), (const CUgraphNode *, from),
    (const CUgraphNode *, to), (size_t, count)) {
    return change_edges(graph, from, to, count, false);
}

API(cuGraphRemoveDependencies, _v2, 12030, HEALTHY, (CUgraph, graph), (const CUgraphNode *, from),
    (const CUgraphNode *, to), (const CUgraphEdgeData *, edges), (size_t, count)) {
    return change_edges(graph, from, to, count, false);
}
