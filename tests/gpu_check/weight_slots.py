"""How do the kernels of cuBLAS, cuDNN, PyTorch and Triton carry a weight in their arguments?

Each operation is captured into a graph that is never launched, and the graph is read back. Just
before, the same operation runs on another weight, whose address can then only be a stale word.
"""

import ctypes
import struct
import sys
from collections import Counter
from ctypes import byref, c_char_p, c_size_t, c_uint, c_void_p

from harness.driver import CudaError, Driver

from . import SKIPPED_STATUS
from .workloads import Missing, require

WIDTH = 1024
RELAXED, KERNEL_NODE = 2, 0
TENSOR_MAP_SIZE, TENSOR_MAP_ALIGNMENT = 128, 64
NAME_SHOWN = 110


class KernelNode(ctypes.Structure):
    _fields_ = [
        ("function", c_void_p),
        ("shape", c_uint * 7),
        ("parameters", ctypes.POINTER(c_void_p)),
        ("extra", ctypes.POINTER(c_void_p)),
        ("kernel", c_void_p),
        ("context", c_void_p),
    ]


def layout_of(cuda, node):
    """The kernel's name, and the offset and size of each parameter."""
    for kind, handle in (("Func", node.function), ("Kernel", node.kernel or node.function)):
        name, layout, offset, size = c_char_p(), [], c_size_t(), c_size_t()
        try:
            getattr(cuda, f"cu{kind}GetName")(byref(name), handle or 0)
            while True:
                ask = getattr(cuda, f"cu{kind}GetParamInfo")
                ask(handle, len(layout), byref(offset), byref(size))
                layout.append((offset.value, size.value))
        except CudaError:
            if layout:
                return name.value.decode(), layout
    return "a kernel that tells no parameters", []


def arguments_of(node, layout):
    """All arguments as one buffer, laid out as the kernel gets them."""
    size = max((offset + size for offset, size in layout), default=0)
    packed = bytearray(size + -size % 8)
    for index, (offset, size) in enumerate(layout):
        if node.parameters:
            source = node.parameters[index]
        else:  # pairs of a key and a value, where key 1 is the buffer
            source = node.extra[1 if node.extra[0] == 1 else 3] + offset
        packed[offset : offset + size] = ctypes.string_at(source, size)
    return packed


def captured_kernels(cuda, stream, operation):
    graph, count = c_void_p(), c_size_t()
    cuda.cuStreamBeginCapture_v2(stream, RELAXED)
    try:
        operation()
    finally:
        cuda.cuStreamEndCapture(stream, byref(graph))
    cuda.cuGraphGetNodes(graph, None, byref(count))
    handles = (c_void_p * count.value)()
    if handles:
        cuda.cuGraphGetNodes(graph, handles, byref(count))
    kernels = []
    for handle in handles:
        kind, node = c_uint(), KernelNode()
        cuda.cuGraphNodeGetType(handle, byref(kind))
        if kind.value == KERNEL_NODE:
            cuda.cuGraphKernelNodeGetParams_v2(handle, byref(node))
            name, layout = layout_of(cuda, node)
            named = " and ".join(["func"] * bool(node.function) + ["kern"] * bool(node.kernel))
            kernels.append((f"({named}) {name}", layout, arguments_of(node, layout)))
    cuda.cuGraphDestroy(graph)
    return kernels


def offsets_into(tensor, arguments):
    words = enumerate(struct.iter_unpack("Q", arguments))
    return [8 * index for index, (word,) in words if 0 <= word - tensor.data_ptr() < tensor.nbytes]


def describe_slot(offset, layout):
    start, size = next((start, size) for start, size in layout if offset < start + size)
    if size == 8:
        return f"{offset} (a parameter)"
    fits_map = offset % TENSOR_MAP_ALIGNMENT == 0 and offset + TENSOR_MAP_SIZE <= start + size
    return f"{offset} (in a struct of {size}{', where a tensor map could start' * fits_map})"


def operations(torch, simulated):
    """Yields a title, the shape and type of a weight, and a function of such a weight."""
    functional = torch.nn.functional

    def ones(*shape, dtype=torch.bfloat16):
        return torch.ones(*shape, dtype=dtype, device="cuda")

    square, bias = (WIDTH, WIDTH), ones(WIDTH)
    for dtype in (torch.bfloat16, torch.float32):
        for rows in (1, 5) if simulated else (1, 2, 17, 64, 300, 4096):
            state = ones(rows, WIDTH, dtype=dtype)
            yield f"cuBLAS, {dtype}", square, dtype, lambda w, x=state: functional.linear(x, w)
    for rows in (5,) if simulated else (2, 17, 300):
        state = ones(rows, WIDTH)
        yield "cuBLASLt, bias", square, bias.dtype, lambda w, x=state: functional.linear(x, w, bias)
    yield "PyTorch, add", (WIDTH,), bias.dtype, lambda w: state + w
    yield "PyTorch, norm", (WIDTH,), bias.dtype, lambda w: functional.layer_norm(state, [WIDTH], w)
    if simulated:
        print("  cuDNN and Triton: not run on the simulator")
        return
    for order in (torch.contiguous_format, torch.channels_last):
        images = ones(8, 256, 14, 14).contiguous(memory_format=order)
        for side in (1, 3):
            shape = (256, 256, side, side)
            yield "cuDNN", shape, bias.dtype, lambda w, x=images: functional.conv2d(x, w)
    try:
        require("triton")
    except Missing as reason:
        print(f"  Triton: {reason}")
        return
    from .workloads.triton_kernels import TILE, copy_by_descriptor, multiply

    state = ones(TILE, WIDTH, dtype=torch.float16)

    def by_descriptor(weight):
        from triton.tools.tensor_descriptor import TensorDescriptor

        copy_by_descriptor[(1,)](TensorDescriptor.from_tensor(weight, [TILE, TILE]), state, TILE)

    yield "Triton, by pointer", square, torch.float16, lambda w: multiply(state, w)
    yield "Triton, by descriptor", square, torch.float16, by_descriptor


def census(torch, simulated):
    """Says whether every operation could be examined."""
    cuda, stream = Driver(), torch.cuda.Stream()
    slots, stale_words, shown, complete = set(), Counter(), set(), True
    torch.cuda.set_stream(stream)
    kept = []  # so that no address is used twice
    for title, shape, dtype, operation in operations(torch, simulated):
        weight, other = (torch.ones(shape, dtype=dtype, device="cuda") for _ in range(2))
        kept += [weight, other]
        try:
            operation(other)
            kernels = captured_kernels(cuda, stream.cuda_stream, lambda: operation(weight))  # noqa: B023
        except Exception as error:  # the other operations may still have an answer
            print(f"  {title}: NO ANSWER: {error!r}")
            complete = False
            continue
        if not any(offsets_into(weight, arguments) for _, _, arguments in kernels):
            print(f"  {title}: NONE of its {len(kernels)} kernels shows the weight")
        for name, layout, arguments in kernels:
            offsets = offsets_into(weight, arguments)
            stale = [at for old in kept if old is not weight for at in offsets_into(old, arguments)]
            slots |= {(title, name, offset) for offset in offsets}
            stale_words[title] += len(stale)
            where = ", ".join(describe_slot(offset, layout) for offset in offsets) or "no byte"
            line = f"  {title}: {name[:NAME_SHOWN]}\n    weight at {where}; stale words at {stale}"
            if line not in shown:
                shown.add(line)
                print(line)
    for title, stale in stale_words.items():
        count = sum(slot[0] == title for slot in slots)
        print(f"  in all, {title}: {count} slots, {stale} stale words")
    return complete


def main():
    simulated = sys.argv[1:] == ["--simulated"]
    print(f"weight-slots: {__doc__.splitlines()[0]}")
    try:
        require("torch")
        from .workloads.pytorch import require_gpu, torch

        require_gpu()
    except Missing as reason:
        print(f"  not run: {reason}")
        return SKIPPED_STATUS
    if simulated:
        print("  THE SIMULATOR CANNOT ANSWER THIS: its cuBLAS is a stand-in.")
    return 0 if census(torch, simulated) else 1


if __name__ == "__main__":
    sys.exit(main())
