/* What preload/entries/launches.def and graphs.def call: kernels and graphs. */
#pragma once

#include "shim/calls/calls.h"
#include "shim/guard/uses.h"

/* What memory_before_launch() leaves open, inside the gate. `kernel` is NULL if it is not known. */
CUresult launch_check(struct call *call, struct kernel *kernel, CUfunction function,
                      void **parameters, void **extra, CUstream stream);

__attribute__((always_inline)) static inline bool
launch_is_known_harmless(const struct kernel *kernel, void **parameters) {
    if (UNLIKELY(!kernel || !kernel->has_few_words || !parameters || !process.launched ||
                 process.absent_pages || contract_in_force || !uses_are_routine()))
        return false;
    const CUdeviceptr base = arena.base, size = arena.size;
    const uint64_t epoch = process.epoch;
    const _Atomic uint64_t *plain_in = arena.plain_in;
    const unsigned page_shift = arena.page_shift;
    for (uint32_t watched = kernel->watched; watched; watched &= watched - 1) {
        const struct word_place place = kernel->places[__builtin_ctz(watched)];
        const char *parameter = parameters[place.parameter];
        CUdeviceptr address = 0;
        if (LIKELY(parameter))
            memcpy(&address, parameter + place.offset, WORD);
        if (address - base < size && UNLIKELY(plain_in[(address - base) >> page_shift] != epoch ||
                                              (kernel->unused & watched & -watched)))
            return false;
    }
    return true;
}

/* The commonest launch is settled inside its hook, with no call. */
__attribute__((always_inline)) static inline CUresult
memory_before_launch(struct call *call, CUfunction function, void **parameters, void **extra,
                     CUstream stream) {
    if (UNLIKELY(!arena.size))
        return CUDA_SUCCESS;
    call->lane = gate_enter();
    struct kernel *kernel = handle_map_get(&kernels_by_handle, function);
    return LIKELY(launch_is_known_harmless(kernel, parameters))
               ? CUDA_SUCCESS
               : launch_check(call, kernel, function, parameters, extra, stream);
}

/* Several at once, or with NULL one whose arguments cannot be seen. */
CUresult memory_before_launches(struct call *call, const CUDA_LAUNCH_PARAMS *launches,
                                unsigned count);

CUresult memory_before_graph_launch(struct call *call, CUgraphExec graph, CUstream stream);

/* The life of a graph that is not executable. `from` may be NULL. */
CUresult memory_capture_ended(CUstream stream, const CUgraph *graph, CUresult result);
void memory_graph_copied(CUgraph from, CUgraph to);
void memory_node_added(CUgraph graph, CUgraphNode node, const CUgraphNodeParams *added);
void memory_source_graph_destroying(CUgraph graph);

/* After `executable` was instantiated from `graph`, or updated to it. */
void memory_graph_built(CUgraphExec executable, CUgraph graph, bool is_update);
void memory_graph_destroying(CUgraphExec executable);

/* memory_before_embedding() for each of its spans. */
CUresult memory_before_node(struct node_work work);

/* After a node of an executable graph was changed. NULL means that it was switched on or off. */
void memory_graph_edited(CUgraphExec executable, CUgraphNode node, const struct node_work *work);
