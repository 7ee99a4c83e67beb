"""Every call that can write linear device memory, in each of its forms, aimed at shared weights.

Each write puts MARK on both sides of a boundary between extents, so a wrapper that gets the range
wrong leaves one of them read-only. The forms before CUDA 3.2 take 32-bit addresses, and cannot
name such memory.
"""

import ctypes
import struct
from types import SimpleNamespace

import pytest
from harness import EXTENT, MIB, PAGE, CudaError, Result, Weights
from harness.driver import PER_THREAD_STREAM, words

WEIGHTS = Weights(EXTENT + PAGE)
AROUND_THE_BOUNDARY = [(EXTENT - PAGE, 2 * PAGE)]
MARK = 0x5A
WORD = int.from_bytes(bytes([MARK]) * 8, "little")
PITCH = 512
HOST, DEVICE = 1, 2  # CUmemorytype
STREAM_ORDER = 1  # CUmemcpySrcAccessOrder

# What a call writes, as (offset from the boundary, size).
LINE = [(-8, 16)]
ROWS = [(-PITCH + 16, 16), (16, 16)]
SLICES = [(-2 * PITCH, 16), (0, 16)]


def copy_2d(at):
    source = (0, 0, HOST, at.host, 0, 0, 16)
    target = (16, 2, DEVICE, 0, at.boundary - 3 * PITCH, 0, PITCH)
    return words(*source, *target, 16, 2)


def copy_3d(at, context=0):
    source = (0, 0, 0, 0, DEVICE, 0, at.device, 0, context, PITCH, 1)
    target = (0, 0, 1, 0, DEVICE, 0, at.boundary - 4 * PITCH, 0, context, PITCH, 2)
    return words(*source, *target, 16, 1, 2)


def batch(at, *failure_index):
    targets = words(*(at.boundary + offset for offset, _ in ROWS))
    copies = (targets, words(at.host, at.device), words(16, 16), 2)
    return (*copies, words(STREAM_ORDER, 0, 0), words(0), 1, *failure_index, at.stream)


def batch_3d(at, *failure_index):
    pointer = 1  # CUmemcpy3DOperandType
    source, target = (pointer, at.device, 0, 0, 0), (pointer, at.boundary - 2 * PITCH, PITCH, 2, 0)
    return (1, words(*source, *target, 16, 1, 2, STREAM_ORDER), *failure_index, 0, at.stream)


def memory_operations(at):
    write_64 = 5  # CUstreamBatchMemOpType
    return b"".join(words(write_64, at.boundary + offset, WORD, 0, 0, 0) for offset in (-8, 0))


def decompression(at):
    snappy = 2  # CUmemDecompressAlgorithm
    return words(18, 16, at.device + 3072, at.device + 2048, at.boundary - 8, snappy, 0, 0)


def fill(bits):
    return lambda at: (at.boundary - 8, WORD >> (64 - bits), 128 // bits, 0)


def fill_2d(bits):
    return lambda at: (at.boundary + ROWS[0][0], PITCH, WORD >> (64 - bits), 128 // bits, 2, 0)


def peer(at):
    return (at.boundary - 8, at.context, at.device, at.context, 16, 0)


def failure_index():
    return ctypes.byref(ctypes.c_size_t())


# Base name: [(suffix of the symbol, ABI version, what it writes, its arguments)]. A trailing stream
# is ignored by the synchronous forms.
CALLS = {
    "cuMemcpy": [("", 4000, LINE, lambda at: (at.boundary - 8, at.host, 16))],
    "cuMemcpyAsync": [("", 4000, LINE, lambda at: (at.boundary - 8, at.device, 16, 0))],
    "cuMemcpyAtoD": [("_v2", 3020, LINE, lambda at: (at.boundary - 8, at.array, 0, 16))],
    "cuMemcpy2DUnaligned": [("_v2", 3020, ROWS, lambda at: (copy_2d(at),))],
    "cuMemcpyBatchAsync": [
        ("", 12080, ROWS, lambda at: batch(at, failure_index())),
        ("_v2", 13000, ROWS, batch),
    ],
    "cuMemcpy3DBatchAsync": [
        ("", 12080, SLICES, lambda at: batch_3d(at, failure_index())),
        ("_v2", 13000, SLICES, batch_3d),
    ],
    "cuMemBatchDecompressAsync": [
        ("", 12060, LINE, lambda at: (decompression(at), 1, 0, failure_index(), 0))
    ],
}
for form in ("", "Async"):
    CALLS |= {
        f"cuMemcpyHtoD{form}": [("_v2", 3020, LINE, lambda at: (at.boundary - 8, at.host, 16, 0))],
        f"cuMemcpyDtoD{form}": [
            ("_v2", 3020, LINE, lambda at: (at.boundary - 8, at.device, 16, 0))
        ],
        f"cuMemcpyPeer{form}": [("", 4000, LINE, peer)],
        f"cuMemcpy2D{form}": [("_v2", 3020, ROWS, lambda at: (copy_2d(at), 0))],
        f"cuMemcpy3D{form}": [("_v2", 3020, SLICES, lambda at: (copy_3d(at), 0))],
        f"cuMemcpy3DPeer{form}": [("", 4000, SLICES, lambda at: (copy_3d(at, at.context), 0))],
    }
    for width in (8, 16, 32):
        CALLS[f"cuMemsetD{width}{form}"] = [("" if form else "_v2", 3020, LINE, fill(width))]
        CALLS[f"cuMemsetD2D{width}{form}"] = [("" if form else "_v2", 3020, ROWS, fill_2d(width))]
for base, first_version, *call in (
    ("cuStreamWriteValue32", 8000, [(0, 4)], lambda at: (0, at.boundary, WORD >> 32, 0)),
    ("cuStreamWriteValue64", 9000, [(-8, 8)], lambda at: (0, at.boundary - 8, WORD, 0)),
    ("cuStreamBatchMemOp", 8000, LINE, lambda at: (0, 2, memory_operations(at), 0)),
):
    CALLS[base] = [("", first_version, *call), ("_v2", 11070, *call)]


def list_forms(gpu, name):
    """Maps each distinct function that dlsym and cuGetProcAddress give to (label, variant)."""
    per_thread = "_ptsz" if "Async" in name or name.startswith("cuStream") else "_ptds"
    forms = {}
    for variant, (suffix, version, *_) in enumerate(CALLS[name]):
        if version > gpu.get("cuDriverGetVersion"):
            continue
        for flags, symbol in ((0, name + suffix), (PER_THREAD_STREAM, name + suffix + per_thread)):
            exported = ctypes.cast(getattr(gpu.cuda.library, symbol), ctypes.c_void_p).value
            looked_up = gpu.cuda.lookup(name, max(version, 7000), flags)
            assert looked_up, f"cuGetProcAddress does not find {symbol}"
            forms[looked_up] = (f"{symbol} from cuGetProcAddress", variant)
            forms[exported] = (symbol, variant)
    return forms


def prepare_sources(gpu, name):
    """Memory of each kind that is full of MARK."""
    sources = {
        "context": gpu.context,
        "host": gpu.allocate_pinned(MIB),
        "device": gpu.allocate(MIB),
    }
    sources["stream"] = gpu.stream()  # the batch copies refuse the legacy stream
    ctypes.memset(sources["host"], MARK, MIB)
    gpu.fill(sources["device"], MIB, MARK)
    gpu.write(sources["device"] + 2048, bytes([16, 15 << 2] + [MARK] * 16))  # one Snappy literal
    if name == "cuMemcpyAtoD":
        unsigned_bytes, channels = 1, 1
        layout = struct.pack("QQII", 16, 0, unsigned_bytes, channels)
        sources["array"] = gpu.get("cuArrayCreate_v2", layout)
        gpu.cuda.cuMemcpyHtoA_v2(sources["array"], 0, sources["host"], 16)
    gpu.synchronize()
    return sources


def write_through(gpu, function, name, variant, sources, address):
    """Returns what the allocation must hold afterwards."""
    _, _, ranges, arguments = CALLS[name][variant]
    at = SimpleNamespace(**sources, boundary=address + EXTENT)
    gpu.cuda.checked(function, name)(*arguments(at))
    gpu.synchronize()
    expected = WEIGHTS
    for offset, size in ranges:
        expected = expected.filled(EXTENT + offset, size, MARK)
    return expected


def each_form(worker, name):
    """Yields (label, write), where write(address) makes the call."""
    forms, sources = worker.run(list_forms, name), worker.run(prepare_sources, name)
    if not forms:
        pytest.skip(f"the driver is older than {name}")
    for function, (label, variant) in forms.items():
        call = (write_through, function, name, variant, sources)
        yield label, lambda address, call=call: worker.run(*call, address)


def refusals(host, name):
    """The forms that the bare driver refuses. The others are shown to write what CALLS says."""
    bare = host.worker(preload=False)
    address, refused = bare.allocate(WEIGHTS.size), {}
    for label, write in each_form(bare, name):
        bare.upload(address, WEIGHTS, AROUND_THE_BOUNDARY)
        try:
            bare.verify(address, write(address), AROUND_THE_BOUNDARY)
        except CudaError as error:
            assert error.code == Result.NOT_SUPPORTED, f"{label}: {error}"
            refused[label.split()[0]] = error.code
    bare.kill()
    return refused


@pytest.mark.parametrize("name", sorted(CALLS))
def test_a_write_changes_that_process_alone(host, name):
    refused = refusals(host, name)
    neighbour, worker = host.replica(WEIGHTS), host.worker()
    for label, write in each_form(worker, name):
        address = worker.share(WEIGHTS)
        assert worker.counters().shared_bytes == WEIGHTS.size, label
        if label.split()[0] in refused:
            with pytest.raises(CudaError) as failure:
                write(address)
            assert failure.value.code == Result.NOT_SUPPORTED
            expected = WEIGHTS
        else:
            expected = write(address)
        assert worker.mismatch(address, expected, AROUND_THE_BOUNDARY) is None, label
        worker.free(address)
    neighbour.verify(neighbour.address, WEIGHTS)


@pytest.mark.parametrize("name", sorted(CALLS))
def test_a_write_into_half_matched_memory_is_kept(host, name):
    """Before the boundary the pages have matched but are not mapped; after it nothing is there."""
    neighbour, worker = host.replica(WEIGHTS), host.worker()
    _, write = next(each_form(worker, name))
    address = worker.load(WEIGHTS, [(EXTENT - PAGE, PAGE)])
    try:
        expected = write(address)
    except CudaError as error:
        assert error.code == Result.NOT_SUPPORTED and refusals(host, name)
        pytest.skip(f"the driver does not support {name}")
    written = [(offset, size) for offset, _, size in expected.edits]
    worker.verify(address, expected, [(EXTENT - PAGE, PAGE), *written])
    neighbour.verify(neighbour.address, WEIGHTS, AROUND_THE_BOUNDARY)


def copy_with_an_omitted_stride(gpu, address, y, z, pitch):
    """cuda.h multiplies Y and Z by the strides as given, so one that is 0 cancels its offset."""
    source = (0, 0, 0, 0, DEVICE, 0, prepare_sources(gpu, "cuMemcpy3D")["device"], 0, 0, 0, 0)
    target = (0, y, z, 0, DEVICE, 0, address, 0, 0, pitch, 0)
    gpu.cuda.cuMemcpy3D_v2(words(*source, *target, 16, 1, 1))
    gpu.synchronize()


@pytest.mark.parametrize(
    ("y", "z", "pitch"), [(PAGE // 16, 0, 0), (0, PAGE // PITCH, PITCH)], ids=["pitch", "height"]
)
def test_an_omitted_stride_does_not_move_a_copy(host, y, z, pitch):
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    worker.run(copy_with_an_omitted_stride, worker.address + EXTENT - 16, y, z, pitch)
    worker.verify(worker.address, WEIGHTS.filled(EXTENT - 16, 16, MARK), AROUND_THE_BOUNDARY)
    neighbour.verify(neighbour.address, WEIGHTS, AROUND_THE_BOUNDARY)
