"""In a worker: memory that the program maps itself, as PyTorch's and vLLM's allocators do."""

import ctypes
import struct

from .weights import MIB, PAGE, spans

CHUNK = 20 * MIB  # of an expandable segment
PINNED = DEVICE = 1
NOT_EXPORTABLE, DESCRIPTOR, FABRIC = 0, 1, 8
NO_ACCESS, READ, READ_WRITE = 0, 1, 3


def properties(exportable=NOT_EXPORTABLE, device=0, rdma=False):
    return struct.pack("IIIIQBB6x", PINNED, exportable, DEVICE, device, 0, 0, rdma)


def reserve(gpu, size):
    return gpu.get("cuMemAddressReserve", size, 0, 0, 0)


def create(gpu, size, exportable=NOT_EXPORTABLE):
    return gpu.get("cuMemCreate", size, properties(exportable, gpu.device), 0)


def set_access(gpu, address, size, flags=READ_WRITE, device=None):
    device = gpu.device if device is None else device
    gpu.call("cuMemSetAccess", address, size, struct.pack("III", DEVICE, device, flags), 1)


def map_handle(gpu, address, size, handle):
    gpu.call("cuMemMap", address, size, 0, handle, 0)
    set_access(gpu, address, size)


def grow(gpu, address, size, chunk=CHUNK, exportable=DESCRIPTOR):
    """Creates chunks, maps them side by side and gives access. Returns their handles."""
    pieces = spans(address, address + size, chunk)
    handles = []
    try:
        for _, length in pieces:
            handles.append(create(gpu, length, exportable))
    except BaseException:
        for handle in handles:
            gpu.call("cuMemRelease", handle)
        raise
    for (start, length), handle in zip(pieces, handles, strict=True):
        gpu.call("cuMemMap", start, length, 0, handle, 0)
    set_access(gpu, address, size)
    return handles


def give_back(gpu, address, size, handle):
    gpu.call("cuMemUnmap", address, size)
    gpu.call("cuMemRelease", handle)


def load_segment(gpu, weights, reserved=None, chunk=CHUNK, exportable=DESCRIPTOR):
    """Reserves, maps and uploads. Returns the address and the handles."""
    size = -(-weights.size // PAGE) * PAGE
    address = reserve(gpu, reserved or size)
    handles = grow(gpu, address, size, chunk, exportable)
    gpu.upload(address, weights)
    return address, handles


def export(gpu, handle):
    descriptor = ctypes.c_int()
    gpu.call("cuMemExportToShareableHandle", ctypes.byref(descriptor), handle, DESCRIPTOR, 0)
    return descriptor.value
