/* The types of calls that are newer than the oldest headers that we build with. Newer headers
 * repeat these typedefs, so building with them checks each. */
#pragma once

#include <cuda.h>

/* These are only passed on. */
struct CUstreamCigCaptureParams_st;
struct CUDA_FABRIC_COPY_BATCH_OP_st;
#if CUDA_VERSION < 13030
typedef CUresult (*CUgraphRecaptureCallback)(void);
#endif

#define NEWER_CALL(name, version, ...) typedef CUresult (*PFN_##name##_v##version)(__VA_ARGS__)
#define NEWER_STREAM_CALL(name, version, ...)                                                      \
    NEWER_CALL(name, version, __VA_ARGS__);                                                        \
    typedef PFN_##name##_v##version PFN_##name##_v##version##_ptsz

NEWER_CALL(cuMulticastBindAddr, 13010, CUmemGenericAllocationHandle, CUdevice, size_t, CUdeviceptr,
           size_t, unsigned long long);
NEWER_CALL(cuMulticastBindMem, 13010, CUmemGenericAllocationHandle, CUdevice, size_t,
           CUmemGenericAllocationHandle, size_t, size_t, unsigned long long);
NEWER_STREAM_CALL(cuStreamBeginCaptureToCig, 13010, CUstream, struct CUstreamCigCaptureParams_st *);
NEWER_STREAM_CALL(cuMemcpyWithAttributesAsync, 13020, CUdeviceptr, CUdeviceptr, size_t,
                  CUmemcpyAttributes *, CUstream);
NEWER_STREAM_CALL(cuMemcpy3DWithAttributesAsync, 13020, CUDA_MEMCPY3D_BATCH_OP *,
                  unsigned long long, CUstream);
NEWER_STREAM_CALL(cuStreamBeginRecaptureToGraph, 13030, CUstream, CUstreamCaptureMode, CUgraph,
                  CUgraphRecaptureCallback, void *);
NEWER_CALL(cuLogicalEndpointBindAddr, 13030, cuuint32_t, CUdevice, cuuint64_t, void *, cuuint64_t,
           unsigned long long);
NEWER_CALL(cuLogicalEndpointBindMem, 13030, cuuint32_t, CUdevice, cuuint64_t,
           CUmemGenericAllocationHandle, cuuint64_t, cuuint64_t, unsigned long long);
NEWER_CALL(cuGraphAddNode, 13040, CUgraphNode *, CUgraph, const CUgraphNode *,
           const CUgraphEdgeData *, size_t, CUgraphNodeParams *);
NEWER_CALL(cuGraphNodeSetParams, 13040, CUgraphNode, CUgraphNodeParams *);
NEWER_STREAM_CALL(cuFabricCpyBatchAsync, 13050, size_t, struct CUDA_FABRIC_COPY_BATCH_OP_st *,
                  unsigned long long, CUstream);
