/* What preload/entries/launches.def and graphs.def call: kernels and graphs. */
#ifndef WEIGHTPOOL_CALLS_LAUNCHES_LAUNCHES_H
#define WEIGHTPOOL_CALLS_LAUNCHES_LAUNCHES_H

#include "shim/calls/calls.h"
#include "shim/gpu/spans.h"

CUresult memory_before_launch(struct call *call, CUfunction function, void **parameters,
                              void **extra, CUstream stream);

/* Several at once, or with NULL one whose arguments cannot be seen. */
CUresult memory_before_launches(struct call *call, const CUDA_LAUNCH_PARAMS *launches,
                                unsigned count);

CUresult memory_before_graph_launch(struct call *call, CUgraphExec graph, CUstream stream);

/* After `executable` was instantiated from `graph`, or updated to it. */
void memory_graph_built(CUgraphExec executable, CUgraph graph, bool is_update);
void memory_graph_destroying(CUgraphExec executable);

/* memory_before_embedding() for each of its spans. */
CUresult memory_before_node(struct node_work work);

/* After a node of an executable graph was changed. NULL means that it was switched on or off. */
void memory_graph_edited(CUgraphExec executable, CUgraphNode node, const struct node_work *work);

#endif
