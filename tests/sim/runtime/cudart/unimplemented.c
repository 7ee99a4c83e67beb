/* Calls that PyTorch imports and inference does not make. For any other that is missing, the
 * dynamic linker names it. */
#include "tests/sim/runtime/common/report.h"
#include "tests/sim/runtime/cudart/api.h"

#define MISSING(name) UNIMPLEMENTED(name, api_finish(CUDA_ERROR_NOT_SUPPORTED))

MISSING(cudaDeviceSetCacheConfig)
MISSING(cudaGetSymbolAddress)
MISSING(cudaGraphDebugDotPrint)
MISSING(cudaGraphNodeGetDependencies)
MISSING(cudaMemcpyFromSymbol)
MISSING(cudaMemcpyToSymbol)
MISSING(cudaProfilerStart)
MISSING(cudaProfilerStop)
