// Arrays, and the objects that carry an address to a kernel without showing it.
#include "tests/sim/driver/work/array.h"

#include "tests/sim/driver/core/switches.h"
#include "tests/sim/driver/memory/allocate.h"
#include "tests/sim/driver/work/queue.h"

static size_t format_size(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

API(cuArrayCreate, _v2, 3020, IN_CONTEXT | UNSAFE, (CUarray *, handle),
    (const CUDA_ARRAY_DESCRIPTOR *, layout)) {
    VALID(handle && layout && layout->Width && format_size(layout->Format));
    VALID(layout->NumChannels == 1 || layout->NumChannels == 2 || layout->NumChannels == 4);
    VALID(layout->Width <= 1 << 17 && layout->Height <= 1 << 16);
    struct array array = {.element_size = format_size(layout->Format) * layout->NumChannels,
                          .height = layout->Height ? layout->Height : 1,
                          .layout = *layout};
    array.pitch = layout->Width * array.element_size;
    struct context *context = context_current();
    struct region *region;
    TRY(allocation_create((struct region){.range.size = array.pitch * array.height,
                                          .device = context->device,
                                          .context = context},
                          &region));
    array.address = region->range.start;
    *handle = must_copy(&array, sizeof array);
    object_add_owned((struct object *)*handle, OBJECT_ARRAY, context, object_free);
    return CUDA_SUCCESS;
}

API(cuArray3DGetDescriptor, _v2, 3020, IN_CONTEXT, (CUDA_ARRAY3D_DESCRIPTOR *, shape),
    (CUarray, handle)) {
    VALID(shape);
    FIND(array, array, handle, OBJECT_ARRAY);
    *shape = (CUDA_ARRAY3D_DESCRIPTOR){.Width = array->layout.Width,
                                       .Height = array->layout.Height,
                                       .Format = array->layout.Format,
                                       .NumChannels = array->layout.NumChannels};
    return CUDA_SUCCESS;
}

API(cuArrayDestroy, , 2000, IN_CONTEXT | UNSAFE, (CUarray, handle)) {
    queue_drain(context_current());
    FIND(array, array, handle, OBJECT_ARRAY);
    allocation_free(region_at(array->address));
    object_free(array);
    return CUDA_SUCCESS;
}

static CUresult resource_check(const CUDA_RESOURCE_DESC *resource) {
    if (resource->resType == CU_RESOURCE_TYPE_ARRAY)
        return object_find(resource->res.array.hArray, OBJECT_ARRAY) ? CUDA_SUCCESS
                                                                     : CUDA_ERROR_INVALID_HANDLE;
    bool linear = resource->resType == CU_RESOURCE_TYPE_LINEAR;
    VALID(linear || resource->resType == CU_RESOURCE_TYPE_PITCH2D);
    CUdeviceptr start = linear ? resource->res.linear.devPtr : resource->res.pitch2D.devPtr;
    size_t size = linear ? resource->res.linear.sizeInBytes
                         : resource->res.pitch2D.pitchInBytes * resource->res.pitch2D.height;
    VALID(size && range_access(start, size, context_current()->device) != ACCESS_UNMAPPED);
    return CUDA_SUCCESS;
}

// Its handle leads to a copy of the resource's description, for a twin to read.
API(cuTexObjectCreate, , 5000, IN_CONTEXT, (CUtexObject *, handle),
    (const CUDA_RESOURCE_DESC *, resource), (const CUDA_TEXTURE_DESC *, texture),
    (const CUDA_RESOURCE_VIEW_DESC *, view)) {
    VALID(handle && resource && texture);
    TRY(resource_check(resource));
    struct object *object = must_allocate(sizeof *object + sizeof *resource);
    object_add_owned(object, OBJECT_TEXTURE, context_current(), object_free);
    *handle = (uintptr_t)memcpy(object + 1, resource, sizeof *resource);
    return CUDA_SUCCESS;
}

API(cuTexObjectDestroy, , 5000, IN_CONTEXT, (CUtexObject, handle)) {
    FIND(object, object, (void *)(handle - sizeof(struct object)), OBJECT_TEXTURE);
    object_free(object);
    return CUDA_SUCCESS;
}

// The first word of a tensor map is its address, or that with every bit flipped.
API(cuTensorMapReplaceAddress, , 12000, IN_CONTEXT, (CUtensorMap *, map), (void *, address)) {
    VALID(map && (uintptr_t)map % 64 == 0 && address && (uintptr_t)address % 16 == 0);
    map->opaque[0] = switches.hidden_maps ? ~(uintptr_t)address : (uintptr_t)address;
    return CUDA_SUCCESS;
}

API(cuTensorMapEncodeTiled, , 12000, IN_CONTEXT, (CUtensorMap *, map), (CUtensorMapDataType, type),
    (cuuint32_t, rank), (void *, address), (const cuuint64_t *, sizes),
    (const cuuint64_t *, strides), (const cuuint32_t *, tile), (const cuuint32_t *, steps),
    (CUtensorMapInterleave, interleave), (CUtensorMapSwizzle, swizzle),
    (CUtensorMapL2promotion, promotion), (CUtensorMapFloatOOBfill, fill)) {
    VALID(rank >= 1 && rank <= 5 && sizes && tile && steps && (rank == 1 || strides));
    TRY(do_cuTensorMapReplaceAddress(map, address));
    memset(map->opaque + 1, 0, sizeof *map - sizeof *map->opaque);
    for (unsigned i = 0; i < rank; i++)
        map->opaque[1 + i] = sizes[i] << 16 | tile[i];
    return CUDA_SUCCESS;
}
