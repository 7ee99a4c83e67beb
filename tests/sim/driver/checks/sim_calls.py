"""What the simulator's tests ask of a worker, beyond the harness's own methods."""

import ctypes
import struct

from harness.driver import invoke

DESCRIPTOR = 1  # CUmemAllocationHandleType
READ, READ_WRITE = 1, 3  # CUmemAccess_flags


def bare(host, device=0, **options):
    return host.worker(device, preload=False, **options)


def code(gpu, symbol, *arguments):
    """The call's result. Use None for an output that does not matter."""
    outputs = [ctypes.create_string_buffer(64) if a is None else a for a in arguments]
    return invoke(getattr(gpu.cuda.library, symbol), *outputs)


def properties(device=0):
    return struct.pack("iiiiQQ", 1, DESCRIPTOR, 1, device, 0, 0)


def create(gpu, size):
    return gpu.get("cuMemCreate", size, properties(), 0)


def export(gpu, handle):
    return gpu.get("cuMemExportToShareableHandle", handle, DESCRIPTOR, 0)


def set_access(gpu, address, size, access, device=0):
    gpu.call("cuMemSetAccess", address, size, struct.pack("iii", 1, device, access), 1)


def map_handle(gpu, handle, size, access=READ_WRITE):
    """Releases the handle, and returns the address."""
    address = gpu.get("cuMemAddressReserve", size, 0, 0, 0)
    gpu.call("cuMemMap", address, size, 0, handle, 0)
    set_access(gpu, address, size, access)
    gpu.call("cuMemRelease", handle)
    return address


def map_new(gpu, size, access=READ_WRITE):
    return map_handle(gpu, create(gpu, size), size, access)
