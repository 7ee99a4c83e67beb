/* What cuBLAS claimed of captured launches follows their nodes from graph to graph. */
#include "shim/calls/launches/launches.h"
#include "shim/sync/capture.h"
#include "shim/sync/lock.h"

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

void memory_source_graph_destroying(CUgraph graph) {
    if (!arena.size || !graph)
        return;
    CALL_SCOPE;
    LOCK_SCOPE;
    contract_drop_claims(graph);
}
