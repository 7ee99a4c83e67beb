"""Another GPU of the process reaches our memory, whenever that was mapped."""

import ctypes
import struct

import pytest
from harness import MIB
from harness.driver import words

from .compare import SMALL, STATES, attempt, attribute, code, in_state, same

DEVICE, ARRAY = 2, 3  # CUmemorytype
POINTER_OPERAND, ARRAY_OPERAND = 1, 2  # CUmemcpy3DOperandType
IN_STREAM_ORDER, DURING_THE_CALL = 1, 2  # CUmemcpySrcAccessOrder
READ_WRITE = 3  # CUDA_POINTER_ATTRIBUTE_ACCESS_FLAGS


@pytest.fixture(autouse=True)
def two_gpus(host):
    host.configure(gpus=2)


def become_peer(gpu, enable=True):
    """Moves to the other GPU, and returns the context of the first."""
    owner = gpu.context
    gpu.use(1 - gpu.device)
    if enable:
        gpu.call("cuCtxEnablePeerAccess", owner, 0)
    return owner


def read_and_write_as_peer(gpu, address, unwritten):
    owner = become_peer(gpu)
    if unwritten:
        gpu.upload(address, SMALL)
    seen = [gpu.checksum(address, SMALL.size), attribute(gpu, "access_flags", address)]
    gpu.launch("store", address, 1, 0)
    gpu.synchronize()
    gpu.call("cuCtxSetCurrent", owner)
    return [*seen, gpu.mismatch(address, SMALL.filled(0, 8, 0))]


@pytest.mark.parametrize("state", STATES)
def test_a_kernel_of_the_peer_reads_and_writes_old_mappings(host, state):
    neighbour = host.replica(SMALL)
    seen, _ = same(host, state, read_and_write_as_peer, state == "deferred", weights=SMALL)
    assert seen == [SMALL.checksum(), READ_WRITE, None]
    neighbour.verify(neighbour.address, SMALL)


@pytest.mark.parametrize("role", ["writer", "reader"])
def test_the_peer_reaches_every_later_mapping(host, role):
    if role == "reader":
        host.replica(SMALL)
    worker = host.worker()
    worker.run(become_peer)
    worker.use(0)
    address = worker.share(SMALL)
    worker.use(1)
    for _ in range(2):  # on trial, and then on the read-only pages
        assert worker.checksum(address, SMALL.size) == SMALL.checksum()
        assert worker.commit() == SMALL.size
    worker.fill(address, 8, 0)
    assert worker.checksum(address, SMALL.size) == SMALL.filled(0, 8, 0).checksum()


def copy_between_gpus(gpu, address, enable):
    owner = become_peer(gpu, enable)
    here, seen = gpu.allocate(SMALL.size), []
    for (source, theirs), (target, ours) in [
        ((address, owner), (here, gpu.context)),
        ((here + 1, gpu.context), (address, owner)),
    ]:
        flat = [(0, 0, DEVICE, 0, at, 0, 512) for at in (source + 2, target)]
        deep = [
            (0, 0, 0, 0, DEVICE, 0, at, 0, context, 512, 2)
            for at, context in ((source + 3, theirs), (target, ours))
        ]
        plain = [(1, 1, 1, 0, DEVICE, 0, at, 0, 0, 512, 3) for at in (source + 4, target)]
        for call in [
            ("cuMemcpyPeer", target, ours, source, theirs, 4 * MIB),
            ("cuMemcpyDtoD_v2", target, source + 1, 4096),
            ("cuMemcpy2DAsync_v2", words(*flat[0], *flat[1], 100, 4), 0),
            ("cuMemcpy3D_v2", words(*plain[0], *plain[1], 100, 2, 2)),
            ("cuMemcpy3DPeer", words(*deep[0], *deep[1], 100, 2, 2)),
        ]:
            seen.append((code(gpu, *call), gpu.digest(target, 4096)))
    return seen


@pytest.mark.parametrize("link", ["enabled", "not enabled", "none"])
def test_copies_between_gpus(host, link):
    if link == "none":
        host.configure(no_peers=1)
    neighbour = host.replica(SMALL)
    seen, _ = same(host, "shared", copy_between_gpus, link == "enabled", weights=SMALL)
    assert {result for result, _ in seen} == {0}
    neighbour.verify(neighbour.address, SMALL)


def copy_from_afar(gpu, address, unwritten):
    """All from the context of GPU 1, except for one push from the owner's."""
    owner = become_peer(gpu, enable=False)
    stream, small = gpu.stream(), gpu.allocate(4096)
    if unwritten:
        gpu.upload(address, SMALL, stream=stream)
    seen = [gpu.mismatch(address, SMALL), attribute(gpu, "device_pointer", address)]
    gpu.write(address + 1, b"over")
    gpu.synchronize()
    gpu.call("cuMemcpyAsync", small, address, 4096, stream)
    gpu.synchronize(stream)
    seen.append(gpu.read(small, 8))
    gpu.call("cuCtxSetCurrent", owner)
    gpu.call("cuMemcpyDtoDAsync_v2", small, address + 2, 4096, 0)
    return [*seen, gpu.read(small, 8)]


@pytest.mark.parametrize("state", STATES)
def test_a_gpu_without_a_link_copies_from_and_to_the_memory(host, state):
    host.configure(no_peers=1)
    neighbour = host.replica(SMALL)
    seen, _ = same(host, state, copy_from_afar, state == "deferred", weights=SMALL)
    changed = SMALL.patched(1, b"over")
    assert seen == [None, "error 1", changed.read(0, 8), changed.read(2, 8)]
    neighbour.verify(neighbour.address, SMALL)


def fill_from_afar(gpu, address):
    """From the other GPU's context. The last two wait behind a kernel, and a copy behind them."""
    become_peer(gpu, enable=False)
    stream, small = gpu.stream(), gpu.allocate_pinned(16)
    gpu.fill(address + 16, 8, 7)
    gpu.synchronize()
    flag = gpu.spin(stream)
    gpu.call("cuMemsetD32Async", address, 0x01020304, 2, stream)
    gpu.call("cuMemsetD2D16Async", address + 8, 4, 0x0506, 1, 2, stream)
    gpu.call("cuMemcpyDtoHAsync_v2", small, address, 8, stream)
    before = gpu.read(address, 8)
    gpu.poke(flag, 1)
    gpu.synchronize(stream)
    return before, gpu.peek(small), gpu.read(address, 24)


@pytest.mark.either_gpu
@pytest.mark.parametrize("state", ["private", "shared"])
def test_a_gpu_without_a_link_fills_the_memory_in_the_order_of_its_stream(host, state):
    host.configure(no_peers=1)
    (before, copied, after), _ = same(host, state, fill_from_afar, weights=SMALL)
    assert (before, copied) == (SMALL.read(0, 8), 0x0102030401020304)
    assert after[8:10] == after[12:14] == b"\6\5" and after[16:] == b"\7" * 8


def copy_in_batch(gpu, stream, copies, orders):
    """`copies` are (to, from, size), and `orders` maps the first copy of each run to its order."""
    lists = [words(*column) for column in zip(*copies, strict=True)]
    attributes = b"".join(words(order, 0, 0) for order in orders.values())
    runs = (attributes, words(*orders), len(orders))
    return code(gpu, "cuMemcpyBatchAsync_v2", *lists, len(copies), *runs, stream)


def batches_from_afar(gpu, address):
    become_peer(gpu, enable=False)
    stream, near, pinned = gpu.stream(), gpu.allocate(4096), gpu.allocate_pinned(16)
    gpu.write(near, bytes(range(256)))
    gpu.synchronize()
    lines = [(near + 256, address + 1, 8), (address + 64, near, 8), (near + 264, near + 8, 8)]
    seen = [copy_in_batch(gpu, stream, lines, {0: IN_STREAM_ORDER})]
    seen.append(copy_in_batch(gpu, 0, lines, {0: IN_STREAM_ORDER}))
    seen.append(copy_in_batch(gpu, stream, lines, {0: 0}))
    box = words(
        *(POINTER_OPERAND, near, 0, 0, 0),
        *(POINTER_OPERAND, address + 128, 4, 3, 0),
        *(2, 2, 2, IN_STREAM_ORDER),
    )
    failed = ctypes.c_size_t()
    seen.append(code(gpu, "cuMemcpy3DBatchAsync", 1, box, ctypes.byref(failed), 0, stream))
    gpu.synchronize(stream)

    # One source is written by earlier work of the stream, and one right after the call.
    pageable = ctypes.create_string_buffer(8)
    gpu.poke(pinned, 5)
    gpu.call("cuMemcpyDtoHAsync_v2", pageable, near + 16, 8, stream)
    lines = [(address, ctypes.addressof(pageable), 8), (address + 8, pinned, 8)]
    seen.append(copy_in_batch(gpu, stream, lines, {0: IN_STREAM_ORDER, 1: DURING_THE_CALL}))
    gpu.poke(pinned, 6)
    gpu.synchronize(stream)
    return seen, failed.value, gpu.read(near + 256, 16), gpu.read(address, 256)


@pytest.mark.either_gpu
def test_a_gpu_without_a_link_copies_in_batches(host):
    host.configure(no_peers=1)
    neighbour = host.replica(SMALL)
    (results, _, near, far), _ = same(host, "shared", batches_from_afar, weights=SMALL)
    assert results == [0, 1, 1, 0, 0]
    assert near == SMALL.read(1, 8) + bytes(range(8, 16))
    assert far[:16] == bytes(range(16, 24)) + words(5) and far[144:146] == b"\6\7"
    neighbour.verify(neighbour.address, SMALL)


def copy_through_array(gpu, address, from_the_owner):
    """The array, of 64 floats, is on the other GPU."""
    owner = become_peer(gpu, enable=False)
    array = gpu.get("cuArrayCreate_v2", struct.pack("QQII", 64, 0, 0x20, 1))
    if from_the_owner:
        gpu.call("cuCtxSetCurrent", owner)
    gpu.call("cuMemcpyDtoA_v2", array, 4, address + 1024, 64)
    gpu.call("cuMemcpyAtoD_v2", address, array, 8, 16)
    sides = (24, 0, ARRAY, 0, 0, array, 0), (0, 0, DEVICE, 0, address + 16, 0, 16)
    gpu.call("cuMemcpy2D_v2", words(*sides[0], *sides[1], 12, 1))
    gpu.synchronize()
    sides = (ARRAY_OPERAND, array, 9, 0, 0), (POINTER_OPERAND, address + 28, 0, 0, 0)
    box = words(*sides[0], *sides[1], 3, 1, 1, IN_STREAM_ORDER)
    gpu.call("cuMemcpy3DBatchAsync_v2", 1, box, 0, gpu.stream())
    gpu.synchronize()
    return gpu.read(address, 48)


@pytest.mark.either_gpu
@pytest.mark.parametrize("from_the_owner", [False, True])
def test_an_array_of_a_gpu_without_a_link_is_copied_to_and_from(host, from_the_owner):
    host.configure(no_peers=1)
    seen, _ = same(host, "shared", copy_through_array, from_the_owner, weights=SMALL)
    assert seen == SMALL.read(1028, 40) + SMALL.read(40, 8)


def forget_to_enable(gpu, address):
    become_peer(gpu, enable=False)
    return attempt(gpu.checksum, address, SMALL.size)


def test_a_kernel_that_did_not_enable_peer_access_works_instead_of_faulting(host):
    bare, worker = host.worker(preload=False), in_state(host, "shared", SMALL)
    assert bare.run(forget_to_enable, bare.load(SMALL)) == "error 700"
    assert worker.run(forget_to_enable, worker.address) == SMALL.checksum()


def test_freed_memory_stays_until_the_peers_kernel_is_done_with_it(host):
    worker = host.worker(linger=0)
    address = worker.load(SMALL)
    owner = worker.run(become_peer)
    total, stream = worker.allocate_pinned(8), worker.stream()
    worker.checksum(address, 8, stream)
    worker.commit()
    flag = worker.spin(stream)
    worker.launch("checksum", address, SMALL.size // 8, total, stream=stream)
    worker.on("owner").call("cuCtxSetCurrent", owner)
    worker.on("owner").free(address)
    assert host.used() >= SMALL.size
    worker.poke(flag, 1)
    worker.synchronize()
    host.wait_used(0)
    assert worker.peek(total) == SMALL.checksum()


def batch_beside_a_capture(gpu, address):
    become_peer(gpu, enable=False)
    stream, recording, pinned = gpu.stream(), gpu.stream(), gpu.allocate_pinned(8)
    gpu.call("cuStreamBeginCapture_v2", recording, 0)
    copied = copy_in_batch(gpu, stream, [(address, pinned, 8)], {0: DURING_THE_CALL})
    return copied, attempt(lambda: bool(gpu.end_capture(recording)))


def test_a_batch_from_afar_leaves_a_capture_alone(host):
    host.configure(no_peers=1)
    assert same(host, "private", batch_beside_a_capture, weights=SMALL)[0] == (0, True)
