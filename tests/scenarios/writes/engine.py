"""What engines tell the guard, played by a worker: C++ names, tensors' bounds and cuBLAS calls."""

import ctypes
import json
import re
from ctypes import c_int64, c_uint64

from harness import PROGRAMS
from harness.paths import KERNELS

CPP_NAMES = {
    "checksum": "_Z8checksumPKmmPm",
    "store": "_Z5storePKmmm",  # casts const away
    "add_arrays": "_Z10add_arraysPKmS0_m",  # likewise
    "add_value": "_Z25multi_tensor_apply_kernelIiEvPKmmm",
    "copy_strided": "_ZN2at6native18elementwise_kernelIZNS0_15gpu_kernel_implEvEUliE_EEviT_",
}
CPP_MODULE = re.sub(
    r"(?<=\.entry )\w+", lambda name: CPP_NAMES.get(name[0], name[0]), KERNELS.read_text()
)
REPORT = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
HOOKED = PROGRAMS / "hooked"
Work = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)


def launch_cpp(gpu, kernel, *arguments):
    gpu.launch(CPP_NAMES[kernel], *arguments, ptx=CPP_MODULE)
    gpu.synchronize()


def make_tensors(gpu, address, tensors, sign=1):
    """Reports (offset, size) pieces of an allocation as PyTorch's allocator does."""
    ctypes.CDLL(str(HOOKED / "libc10.so"))
    for offset, size in tensors:
        ctypes.CDLL(None)[REPORT](c_uint64(address + offset), c_int64(sign * size), 0, 0, 1)


def free_tensors(gpu, address, tensors):
    make_tensors(gpu, address, tensors, sign=-1)


def load_tensors(gpu, weights, tensors, address=None):
    """Makes and uploads each in turn, by default in a new allocation. Returns its address."""
    address = address or gpu.allocate(weights.size)
    for tensor in tensors:
        make_tensors(gpu, address, [tensor])
        gpu.upload(address, weights, [tensor])
    return address


def launch_in_product(gpu, call, operands, *launch, stream=0, workspace=(0, 0)):
    """Launches from inside a product of hooked.c. `operands` are A, B and the output."""
    ctypes.CDLL(str(HOOKED / "libcublas.so.12"))
    if not hasattr(gpu, "blas_handle"):
        gpu.blas_handle = Work(lambda _: gpu.blas_work() or 0)
    gpu.blas_work = lambda: gpu.launch(*launch, stream=stream)
    a, b, output = operands
    upper = 5 * call.endswith("_64")  # half of a size, which such a call returns
    if call == "cublasLtMatmul":
        arguments = (0, 0, a, 0, b, 0, 0, output, 0, output, 0, 0, *workspace, stream)
    else:
        ctypes.CDLL(None).cublasSetWorkspace_v2(gpu.blas_handle, *map(c_uint64, workspace))
        arguments = (0, 0, 1 + (upper << 32), 1, 1, 0, a, 1, b, 1, 0, output, 1, 1)
    assert ctypes.CDLL(None)[call](gpu.blas_handle, *map(c_uint64, arguments)) == upper


def cost(worker):
    counters = worker.counters()
    return counters.trials, counters.detaches


def slots_in(trace):
    """(kernel, offset, verdict, reason) for each slot of a trace."""
    events = map(json.loads, trace.read_text().splitlines())
    fields = ("kernel", "offset", "verdict", "reason")
    return [tuple(map(event.get, fields)) for event in events if event["event"] == "slot"]


def store_through_a_cell(gpu, address, value):
    """Through a pointer that the guard cannot see."""
    cell = gpu.allocate_pinned(8)
    gpu.poke(cell, address)
    gpu.launch("store_indirect", cell, 1, value)
    gpu.synchronize()
