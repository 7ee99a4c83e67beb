/* Calls that engines import and their tests do not make. For any other that is missing, the
 * dynamic linker names it. */
#include "tests/sim/runtime/common/report.h"
#include "tests/sim/runtime/cudart/api.h"

#define MISSING(name) UNIMPLEMENTED(name, api_finish(CUDA_ERROR_NOT_SUPPORTED))

MISSING(cudaDeviceGetGraphMemAttribute)
MISSING(cudaDeviceSetCacheConfig)
MISSING(cudaDeviceSetGraphMemAttribute)
MISSING(cudaGetSymbolAddress)
MISSING(cudaGraphAddNode)
MISSING(cudaGraphConditionalHandleCreate)
MISSING(cudaGraphDebugDotPrint)
MISSING(cudaGraphNodeGetDependencies)
MISSING(cudaGraphRetainUserObject)
MISSING(cudaKernelSetAttributeForDevice)
MISSING(cudaLibraryGetKernel)
MISSING(cudaLibraryLoadData)
MISSING(cudaLibraryUnload)
MISSING(cudaMallocFromPoolAsync)
MISSING(cudaMemPoolCreate)
MISSING(cudaMemPoolDestroy)
MISSING(cudaMemcpyFromSymbol)
MISSING(cudaMemcpyToSymbol)
MISSING(cudaMemset2DAsync)
MISSING(cudaOccupancyMaxActiveBlocksPerMultiprocessor)
MISSING(cudaOccupancyMaxActiveClusters)
MISSING(cudaProfilerStart)
MISSING(cudaProfilerStop)
MISSING(cudaStreamBeginCaptureToGraph)
MISSING(cudaStreamUpdateCaptureDependencies)
MISSING(cudaUserObjectCreate)
MISSING(cudaUserObjectRelease)
