/* The device memory that the driver's descriptions of copies and fills cover. A strided one is
 * taken as the whole range from its first byte to its last. A NULL description covers nothing. */
#pragma once

#include "shim/gpu/driver.h"

enum access {
    ACCESS_READ,
    ACCESS_COPY,
    ACCESS_FILL
};

#define SPAN_TO_END SIZE_MAX

struct span {
    CUdeviceptr address;
    size_t size; /* or SPAN_TO_END, of the allocation */
    enum access access;
};

/* The spans of a call. `at` gives the one of that index, which may be empty. */
struct spans {
    size_t count;
    struct span (*at)(const void *source, size_t index);
    const void *source;
};

/* What one node does. All zero is a node that touches no memory. */
struct node_work {
    struct spans spans;
    CUfunction function;
    void **parameters, **extra;
    CUgraph child;
    bool opaque;
};

struct copy_batch {
    const CUdeviceptr *to, *from;
    const size_t *sizes;
};

/* `height` rows of `width` bytes. */
struct span span_of_rows(CUdeviceptr address, size_t pitch, size_t width, size_t height,
                         enum access access);

/* The results point to their argument. */
struct spans spans_of_list(const struct span *list, size_t count);
struct spans spans_of_copy_2d(const CUDA_MEMCPY2D *copy);
struct spans spans_of_copy_3d(const CUDA_MEMCPY3D *copy);
struct spans spans_of_copy_3d_peer(const CUDA_MEMCPY3D_PEER *copy);
struct spans spans_of_batch(const struct copy_batch *batch, size_t count);
struct spans spans_of_batch_3d(const CUDA_MEMCPY3D_BATCH_OP *copies, size_t count);
struct spans spans_of_fill_node(const CUDA_MEMSET_NODE_PARAMS *fill);
struct spans spans_of_stream_operations(const CUstreamBatchMemOpParams *operations, size_t count);
struct spans spans_of_decompressions(const CUmemDecompressParams *operations, size_t count);

/* What a node of any type does. */
struct node_work work_of_node(const CUgraphNodeParams *node);
struct node_work work_of_kernel_node(const CUDA_KERNEL_NODE_PARAMS_v2 *node);
struct node_work work_of_kernel_node_v1(const CUDA_KERNEL_NODE_PARAMS_v1 *node);
struct node_work work_of_batch_node(const CUDA_BATCH_MEM_OP_NODE_PARAMS *node);

/* Of a texture's linear memory, or 0. */
CUdeviceptr address_of_resource(const CUDA_RESOURCE_DESC *resource);

/* About how much the driver will allocate. */
size_t size_of_pitched(size_t width, size_t height);
size_t size_of_array(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels);
size_t size_of_array_2d(const CUDA_ARRAY_DESCRIPTOR *shape);
