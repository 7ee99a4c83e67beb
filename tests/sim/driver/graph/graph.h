#pragma once

#include "tests/sim/driver/work/work.h"

// A set, in the order of insertion.
struct nodes {
    struct node **items;
    size_t count;
};

struct node {
    struct object object;
    struct graph *graph;
    struct work work;
    struct nodes dependencies;
    uint64_t id, origin; // the node that it was cloned from
    bool disabled;
    void **arguments; // a kernel's, once they have been asked for

    // Scratch, for one walk over the graph.
    bool marked;
    struct node *counterpart;

    struct node *prev, *next;
};

struct graph {
    struct object object;
    struct node *nodes;
    size_t count;
    bool borrowed; // a node or a capture owns it
};

void nodes_add(struct nodes *set, struct node *node);
void nodes_merge(struct nodes *set, const struct nodes *more);
void nodes_clear(struct nodes *set);

// Adds the nodes of that graph which a program names, or leaves the set as it is.
CUresult nodes_add_named(struct nodes *set, const struct graph *graph, const CUgraphNode *handles,
                         size_t count);

struct graph *graph_new(void);
struct graph *graph_clone(const struct graph *graph);
void graph_destroy(struct graph *graph);

// Takes over the work and the set.
struct node *graph_add(struct graph *graph, const struct work *work, struct nodes dependencies);
struct node *graph_find_origin(const struct graph *graph, const struct node *original);

static inline bool work_has_child(const struct work *work) {
    return work->kind == CU_GRAPH_NODE_TYPE_GRAPH || work->kind == CU_GRAPH_NODE_TYPE_CONDITIONAL;
}

// Takes over the work.
void node_replace_work(struct node *node, const struct work *work);
struct work work_clone(const struct work *work);
struct work child_work(const struct graph *graph);
void work_discard(const struct work *work);

// The graph inside an executable one, or NULL.
struct graph *executable_graph(CUgraphExec handle);
