"""The program's own VMM calls mean with the preload what they mean without."""

import ctypes
import os
import shutil
import socket
import struct

import pytest
from harness import GIB, MIB, PAGE, PROGRAMS, Result, Weights, wait_until
from harness import mappings as vmm

from ..writes.engine import make_tensors
from .compare import (
    ATTRIBUTE,
    INVALID_CONTEXT,
    STATES,
    attempt,
    attribute,
    code,
    differences,
    output,
)

CHUNK = 8 * MIB
WEIGHTS = Weights(3 * CHUNK)
RESERVED = GIB
each_state = pytest.mark.parametrize(
    "state", [pytest.param(s, marks=[pytest.mark.extra] * (s == "private")) for s in STATES]
)


def load(gpu, upload=True, exportable=vmm.DESCRIPTOR):
    gpu.base = vmm.reserve(gpu, RESERVED)
    gpu.handles = vmm.grow(gpu, gpu.base, WEIGHTS.size, CHUNK, exportable)
    if upload:
        gpu.upload(gpu.base, WEIGHTS)
    return gpu.base


def in_state(host, state, exportable=vmm.DESCRIPTOR, **options):
    """A deferred one has not been written."""
    worker = host.worker(**options)
    worker.address = worker.run(load, state != "deferred", exportable)
    if state == "shared" and options.get("preload", True):
        assert worker.commit() == WEIGHTS.size
    return worker


def same(host, state, function, exportable=vmm.DESCRIPTOR):
    """Runs function(gpu, unwritten) without the preload and with it."""
    expected = in_state(host, state, exportable, preload=False).run(function, state == "deferred")
    neighbour = state != "private" and in_state(host, "shared")
    worker = in_state(host, state, exportable)
    assert worker.counters().deferred_bytes == WEIGHTS.size * (state == "deferred")
    seen = worker.run(function, state == "deferred")
    assert seen == expected, f"(bare, preloaded): {differences(expected, seen)}"
    if neighbour:
        neighbour.verify(neighbour.address, WEIGHTS)
    return seen, worker


def access(gpu, address, device=0):
    return attempt(gpu.get, "cuMemGetAccess", struct.pack("II", vmm.DEVICE, device), address)


def properties_of(gpu, handle):
    answer = ctypes.create_string_buffer(32)
    gpu.call("cuMemGetAllocationPropertiesFromHandle", answer, handle)
    return answer.raw


def describe(gpu, address):
    def relative(value):
        return value - gpu.base if isinstance(value, int) and value >= gpu.base else value

    names = [n for n in ATTRIBUTE if n not in ("buffer_id", "block_id", "p2p_tokens")]
    values = (ctypes.c_uint64 * len(names))()
    places = [ctypes.addressof(values) + 8 * i for i in range(len(names))]
    gpu.call(
        "cuPointerGetAttributes",
        len(names),
        struct.pack(f"{len(names)}I", *map(ATTRIBUTE.get, names)),
        struct.pack(f"{len(names)}Q", *places),
        address,
    )
    start, size = ctypes.c_uint64(), ctypes.c_uint64()
    found = code(gpu, "cuMemGetAddressRange_v2", ctypes.byref(start), ctypes.byref(size), address)
    return {
        **{name: relative(attribute(gpu, name, address)) for name in names},
        **{f"plural {name}": relative(value) for name, value in zip(names, values, strict=True)},
        "range": (found, relative(start.value), size.value),
        "access": [access(gpu, address, device) for device in (0, 1, 9)],
    }


def ask(gpu, _unwritten):
    base, (_, second, third) = gpu.base, gpu.handles
    retained = gpu.get("cuMemRetainAllocationHandle", base + CHUNK + 5)
    seen = {"retained": retained == second, "properties": properties_of(gpu, retained)}
    gpu.call("cuMemRelease", retained)
    seen["mapped"] = describe(gpu, base + CHUNK + 5)
    ids = [attribute(gpu, "buffer_id", base + at) for at in (0, CHUNK - 1, CHUNK)]
    seen["ids"] = ids[0] == ids[1] != ids[2]
    gpu.call("cuMemRelease", second)
    seen["released"] = properties_of(gpu, gpu.get("cuMemRetainAllocationHandle", base + CHUNK))
    gpu.synchronize()
    gpu.call("cuMemUnmap", base + 2 * CHUNK, CHUNK)
    seen["unmapped"] = describe(gpu, base + 2 * CHUNK)
    gpu.call("cuMemRelease", third)
    seen["given back"] = describe(gpu, base + 2 * CHUNK)
    seen["never mapped"] = describe(gpu, base + RESERVED - 1)
    gpu.call("cuMemMap", base + 4 * CHUNK, CHUNK, 0, vmm.create(gpu, CHUNK), 0)
    seen["without access"] = describe(gpu, base + 4 * CHUNK)
    vmm.map_handle(gpu, base + 3 * CHUNK, PAGE, vmm.create(gpu, PAGE))
    seen["the driver's"] = describe(gpu, base + 3 * CHUNK)
    return seen


@each_state
def test_questions_get_the_drivers_answers(host, state):
    host.configure(gpus=2)
    seen, worker = same(host, state, ask)
    assert seen["retained"] and seen["ids"] and seen["mapped"]["range"] == (0, CHUNK, CHUNK)
    assert seen["mapped"]["range_size"] == seen["the driver's"]["range_size"] == RESERVED
    assert worker.counters().shared_bytes == 2 * CHUNK * (state == "shared")


def make_mistakes(gpu, _):
    base, end, spare = gpu.base, gpu.base + WEIGHTS.size, vmm.create(gpu, CHUNK)
    read_write = struct.pack("III", vmm.DEVICE, 0, vmm.READ_WRITE)
    calls = [
        ("cuMemCreate", output(), CHUNK + 1, vmm.properties(), 0),
        ("cuMemCreate", output(), CHUNK, vmm.properties(), 1),
        ("cuMemCreate", output(), CHUNK, vmm.properties(vmm.FABRIC), 0),
        ("cuMemCreate", output(), CHUNK, vmm.properties(rdma=True), 0),
        ("cuMemCreate", output(), CHUNK, vmm.properties(device=9), 0),
        ("cuMemAddressReserve", output(), CHUNK, 3, 0, 0),
        ("cuMemMap", base, CHUNK, 0, spare, 0),
        ("cuMemMap", end - PAGE, CHUNK, 0, spare, 0),
        ("cuMemMap", base + RESERVED - PAGE, CHUNK, 0, spare, 0),
        ("cuMemMap", end + 1, CHUNK, 0, spare, 0),
        ("cuMemMap", end, PAGE, 0, spare, 0),
        ("cuMemMap", end, CHUNK, PAGE, spare, 0),
        ("cuMemUnmap", base, PAGE),
        ("cuMemUnmap", base + PAGE, CHUNK),
        ("cuMemUnmap", base, WEIGHTS.size + PAGE),
        ("cuMemUnmap", end, CHUNK),
        ("cuMemUnmap", base, 0),
        ("cuMemSetAccess", base, WEIGHTS.size + PAGE, read_write, 1),
        ("cuMemSetAccess", base, CHUNK, None, 1),
        ("cuMemAddressFree", base, RESERVED),
        ("cuMemAddressFree", base, CHUNK),
        ("cuMemAddressFree", base + PAGE, RESERVED),
        ("cuMemRetainAllocationHandle", output(), end),
        ("cuMemExportToShareableHandle", bytes(64), gpu.handles[0], vmm.DESCRIPTOR, 0),
        ("cuMemExportToShareableHandle", bytes(64), gpu.handles[0], vmm.FABRIC, 0),
        ("cuMemFree_v2", base),
        ("cuIpcGetMemHandle", bytes(64), base),
        ("cuMemsetD8_v2", end - 8, 0, 16),
    ]
    return {f"{number} {call[0]}": code(gpu, *call) for number, call in enumerate(calls)}


@pytest.mark.parametrize("state", ["shared", "deferred"])
def test_mistakes_get_the_drivers_errors_and_cost_no_sharing(host, state):
    host.configure(rdma=0)
    seen, worker = same(host, state, make_mistakes, vmm.NOT_EXPORTABLE)
    assert all(seen.values()), seen
    worker.upload(worker.address, WEIGHTS)
    assert worker.commit() == WEIGHTS.size


def write_if(gpu, unwritten):
    if unwritten:  # so that one page has matched, and one is open
        gpu.upload(gpu.base, WEIGHTS, [(0, CHUNK + PAGE + 100)])
    gpu.synchronize()
    return WEIGHTS.read(CHUNK, PAGE + 100)


def map_twice(gpu, unwritten):
    expected, alias = write_if(gpu, unwritten), gpu.base + 5 * CHUNK
    vmm.map_handle(gpu, alias, CHUNK, gpu.handles[1])
    kept = gpu.read(alias, len(expected)) == expected
    gpu.launch("store", alias, 1, 7)
    gpu.synchronize()
    retained = gpu.get("cuMemRetainAllocationHandle", alias)
    return kept, gpu.read(gpu.base + CHUNK, 8), retained == gpu.handles[1]


def move(gpu, unwritten):
    """Another handle takes its place, and it goes to a reservation that the driver has."""
    expected, middle = write_if(gpu, unwritten), gpu.base + CHUNK
    gpu.call("cuMemUnmap", middle, CHUNK)
    other = vmm.create(gpu, CHUNK)
    elsewhere = vmm.reserve(gpu, CHUNK)
    vmm.map_handle(gpu, middle, CHUNK, other)
    gpu.fill(middle, CHUNK, 7)
    vmm.map_handle(gpu, elsewhere, CHUNK, gpu.handles[1])
    return gpu.read(elsewhere, len(expected)) == expected, gpu.read(middle, 8)


def protect(gpu, unwritten):
    expected, middle = write_if(gpu, unwritten), gpu.base + CHUNK
    vmm.set_access(gpu, middle, CHUNK, vmm.READ)
    seen = [gpu.read(middle, len(expected)) == expected, describe(gpu, middle)]
    vmm.set_access(gpu, gpu.base, WEIGHTS.size)
    gpu.write(middle, bytes(8))
    return [*seen, access(gpu, middle), gpu.read(middle - 8, 16)]


def prepare_for_dma(gpu, unwritten):
    expected, middle = write_if(gpu, unwritten), gpu.base + CHUNK
    gpu.call("cuMemRelease", gpu.handles[1])
    code(gpu, "cuMemGetHandleForAddressRange", output(), middle, CHUNK, 1, 0)
    return gpu.read(middle, len(expected)) == expected, describe(gpu, middle)


@each_state
@pytest.mark.parametrize(
    "use",
    [
        move,
        *(
            pytest.param(use, marks=pytest.mark.extra)
            for use in (map_twice, protect, prepare_for_dma)
        ),
    ],
)
def test_any_other_use_keeps_the_contents_and_costs_only_that_mapping(host, use, state):
    seen, worker = same(host, state, use)
    assert seen[0]
    worker.upload(worker.address, WEIGHTS, [(2 * CHUNK, CHUNK)])
    assert worker.commit() == 2 * CHUNK


def send(gpu, path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        descriptor = vmm.export(gpu, gpu.handles[1])
        channel.connect(path)
        socket.send_fds(channel, [b"."], [descriptor])
        os.close(descriptor)


def listen(gpu, path):
    gpu.channel = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    gpu.channel.bind(path)


def receive(gpu):
    (descriptor,) = socket.recv_fds(gpu.channel, 1, 1)[1]
    address = vmm.reserve(gpu, CHUNK)
    handle = gpu.get("cuMemImportFromShareableHandle", descriptor, vmm.DESCRIPTOR)
    vmm.map_handle(gpu, address, CHUNK, handle)
    return address


@pytest.mark.parametrize("preload", [True, False], ids=["preloaded", "bare"])
def test_an_importer_and_the_exporter_see_each_others_writes(host, preload):
    # The pool's extents are the first one's own handles.
    first, second = in_state(host, "shared"), in_state(host, "shared")
    neighbour, exporter = (first, second) if preload else (second, first)
    importer, path = host.worker(preload=preload), str(host.root / "channel")
    importer.run(listen, path)
    exporter.run(send, path)
    address = importer.run(receive)
    assert importer.read(address, CHUNK) == WEIGHTS.read(CHUNK, CHUNK)
    importer.launch("store", address, 1, 0)
    importer.synchronize()
    exporter.write(exporter.address + CHUNK + 8, bytes(8))
    assert exporter.commit() == 2 * CHUNK
    exporter.verify(exporter.address, WEIGHTS.filled(CHUNK, 16, 0))
    assert importer.read(address, 16) == bytes(16)
    neighbour.verify(neighbour.address, WEIGHTS)


def handle_of(gpu, chunk):
    return gpu.handles[chunk]


def export_while_busy(gpu):
    flag = gpu.spin(gpu.stream())
    os.close(vmm.export(gpu, gpu.handles[1]))
    gpu.poke(flag, 1)


def test_private_memory_is_exported_on_a_full_card_while_a_kernel_runs(host):
    host.configure(memory=WEIGHTS.size + 4 * MIB)
    worker = in_state(host, "private")
    worker.run(export_while_busy)
    worker.verify(worker.address, WEIGHTS)


def test_shared_memory_is_exported_on_a_card_that_has_no_room_for_a_copy(host):
    host.configure(memory=WEIGHTS.size + 4 * MIB)
    worker = in_state(host, "shared")
    worker.run(vmm.export, worker.run(handle_of, 1))
    worker.verify(worker.address, WEIGHTS)
    assert worker.commit() == 2 * CHUNK
    host.wait_used(WEIGHTS.size)


def use_as_peer(gpu, unwritten):
    if unwritten:
        gpu.upload(gpu.base, WEIGHTS)
    gpu.synchronize()
    gpu.use(1)
    seen = [describe(gpu, gpu.base)]
    vmm.set_access(gpu, gpu.base, WEIGHTS.size, device=1)
    seen += [describe(gpu, gpu.base), gpu.checksum(gpu.base, WEIGHTS.size)]
    gpu.launch("store", gpu.base + CHUNK, 1, 0)
    return [*seen, gpu.mismatch(gpu.base, WEIGHTS.filled(CHUNK, 8, 0))]


@each_state
def test_a_peer_gets_the_access_that_it_is_given(host, state):
    host.configure(gpus=2)
    seen, worker = same(host, state, use_as_peer)
    assert seen[2:] == [WEIGHTS.checksum(), None]
    assert worker.commit() >= CHUNK


def free_everything(gpu):
    gpu.call("cuMemUnmap", gpu.base, WEIGHTS.size)
    gpu.call("cuMemRelease", gpu.handles[0])
    gpu.call("cuMemAddressFree", gpu.base, RESERVED)
    for handle in gpu.handles[1:]:
        gpu.call("cuMemRelease", handle)


def test_mappings_outlive_their_context_and_go_with_their_handles(host):
    worker = in_state(host, "shared")
    worker.call("cuDevicePrimaryCtxReset_v2", 0)
    worker.use(0)
    worker.verify(worker.address, WEIGHTS)
    worker.run(free_everything)
    host.cli("evict")
    host.wait_used(0)


def use_without_a_context(gpu, unwritten):
    expected, middle, end = write_if(gpu, unwritten), gpu.base + CHUNK, gpu.base + WEIGHTS.size
    spare = vmm.create(gpu, CHUNK)
    gpu.call("cuCtxSetCurrent", None)
    seen = describe(gpu, middle)
    vmm.map_handle(gpu, end, CHUNK, spare)
    vmm.map_handle(gpu, end + CHUNK, CHUNK, vmm.create(gpu, CHUNK))
    os.close(vmm.export(gpu, gpu.get("cuMemRetainAllocationHandle", middle)))
    vmm.give_back(gpu, gpu.base, CHUNK, gpu.handles[0])
    seen["current"] = gpu.get("cuCtxGetCurrent")
    gpu.call("cuCtxSetCurrent", gpu.context)
    gpu.fill(end, 2 * CHUNK, 7)
    seen["contents"] = gpu.read(middle, len(expected)) == expected, gpu.read(end + CHUNK - 1, 2)
    return seen


@each_state
def test_of_all_these_calls_only_two_questions_need_a_context(host, state):
    seen, _ = same(host, state, use_without_a_context)
    assert seen["device_pointer"] == f"error {INVALID_CONTEXT}"
    assert seen["range"][0] == INVALID_CONTEXT
    assert seen["contents"] == (True, b"\7\7") and not seen["current"]


def create_and_then_reserve(gpu):
    handle, address = vmm.create(gpu, WEIGHTS.size), vmm.reserve(gpu, WEIGHTS.size)
    vmm.map_handle(gpu, address, WEIGHTS.size, handle)
    gpu.upload(address, WEIGHTS)


def load_plainly(gpu):
    gpu.upload(gpu.get("cuMemAlloc_v2", WEIGHTS.size), WEIGHTS)


def load_from_library(gpu, path, how):
    """Each driver call is made by the library's code."""
    library = ctypes.CDLL(path)

    def call(symbol, *arguments):
        function = getattr(gpu.cuda.library, symbol)
        words = [ctypes.c_uint64(a) if isinstance(a, int) else a for a in arguments]
        assert library.call_from_here(function, *words) == Result.SUCCESS

    def get(symbol, *arguments):
        value = ctypes.c_uint64()
        call(symbol, ctypes.byref(value), *arguments)
        return value.value

    gpu.call, gpu.get = call, get
    globals()[how](gpu)


@pytest.mark.parametrize(
    ("name", "shared"), [("torch_memory_saver_hook_mode_preload.so", WEIGHTS.size), ("lib.so", 0)]
)
def test_who_creates_first_is_taken_for_nccl_unless_it_is_the_memory_saver(host, name, shared):
    worker = host.worker()
    library = str(shutil.copy(PROGRAMS / "libcaller.so", host.root / name))
    worker.run(load_from_library, library, "create_and_then_reserve")
    assert worker.commit() == shared


@pytest.mark.parametrize(("name", "shared"), [("libnccl.so.2", 0), ("libother.so", WEIGHTS.size)])
@pytest.mark.parametrize("how", ["load", "load_plainly"])
def test_a_communication_librarys_memory_is_the_drivers(host, name, shared, how):
    worker = host.worker()
    worker.run(
        load_from_library, str(shutil.copy(PROGRAMS / "libcaller.so", host.root / name)), how
    )
    assert worker.commit() == shared
    assert wait_until(lambda: host.row(worker), "its row")["trouble"] is None


@pytest.mark.parametrize("bounds", [False, True], ids=["no tensors", "tensors"])
@pytest.mark.parametrize("call", ["unmap", "export"])
def test_a_chunk_does_not_wait_for_a_kernel_that_uses_another(host, call, bounds):
    worker = host.worker()
    base = worker.run(vmm.reserve, RESERVED)
    handles = worker.run(vmm.grow, base, WEIGHTS.size, CHUNK)
    if bounds:
        worker.run(make_tensors, base, [(0, CHUNK)])
    worker.upload(base, WEIGHTS)
    worker.synchronize()
    flag = worker.allocate_pinned(8)
    worker.launch("clear_when", flag, base, stream=worker.stream())
    if call == "unmap":
        worker.run(vmm.give_back, base + 2 * CHUNK, CHUNK, handles[2])
    else:
        worker.run(vmm.export, handles[2])
    worker.poke(flag, 1)
    worker.synchronize()
    worker.verify(base, WEIGHTS, [(0, 2 * CHUNK)])
