"""What a framework does to its memory, played with kernels that really compute."""

import struct

import pytest
from harness import EXTENT, MIB, QUIET, Weights, assert_stays
from harness.driver import words
from harness.weights import spans

WEIGHTS = Weights(2 * EXTENT)
TENSORS = spans(0, WEIGHTS.size, 16 * MIB)
CLEARED = WEIGHTS.filled(0, WEIGHTS.size, 0)


def test_parameters_that_a_kernel_initialised_are_shared_once_loaded(host):
    """to_empty, reset_parameters, load_state_dict. The buffer is zeroed and never loaded."""
    for count in (1, 2):
        worker = host.worker()
        address, buffer = worker.allocate(WEIGHTS.size), worker.allocate(32 * MIB)
        worker.launch("store", address, WEIGHTS.size // 8, 5)
        worker.launch("store", buffer, 32 * MIB // 8, 0)
        worker.upload(address, WEIGHTS, TENSORS)
        worker.wait_shared(WEIGHTS.size)
        worker.launch("store", buffer, 1, 7)
        assert worker.checksum(buffer, 32 * MIB) == 7
        assert worker.counters().detaches == 0
        host.wait_used(WEIGHTS.size + count * 32 * MIB)
    worker.launch("store", address, WEIGHTS.size // 8, 0)
    worker.verify(address, CLEARED)


def merge_in_place(gpu, address):
    delta, expected = gpu.allocate_pinned(8), WEIGHTS
    for offset, _ in TENSORS:
        gpu.poke(delta, -struct.unpack("Q", WEIGHTS.read(offset, 8))[0] % 2**64)
        gpu.launch("add_arrays", address + offset, delta, 1)
        gpu.synchronize()
        expected = expected.filled(offset, 8, 0)
    return expected


def reuse_the_block(gpu, address):
    """`del model` frees nothing that the driver sees."""
    for offset, size in reversed(TENSORS):
        gpu.launch("store", address + offset, size // 8, 0)
    return CLEARED


def move_away_and_back(gpu, address):
    for offset, size in TENSORS:
        gpu.write(address + offset, gpu.read(address + offset, size))
    return WEIGHTS


def stage_a_state_dict(gpu, address):
    other, staging = Weights(4 * MIB, seed=2), gpu.allocate(4 * MIB)
    gpu.upload(staging, other)
    expected = WEIGHTS
    for offset, _ in TENSORS:
        gpu.copy(address + offset, staging, other.size)
        expected = expected.patched(offset, other.read(0, other.size))
    return expected


def replay_a_write(gpu, address):
    stream = gpu.stream()
    gpu.begin_capture(stream)
    gpu.launch("store", address, WEIGHTS.size // 8, 0, stream=stream)
    gpu.replay(gpu.instantiate(gpu.end_capture(stream)), stream)
    return CLEARED


@pytest.mark.parametrize("company", ["beside a neighbour", "alone on a full card"])
@pytest.mark.parametrize(
    "change",
    [merge_in_place, reuse_the_block, move_away_and_back, stage_a_state_dict, replay_a_write],
)
def test_a_change_after_inference_neither_faults_nor_spreads(host, change, company):
    alone = company != "beside a neighbour"
    if alone:
        host.configure(memory=WEIGHTS.size + 12 * MIB)
    neighbour, worker = None if alone else host.replica(WEIGHTS), host.worker()
    address = worker.load(WEIGHTS, TENSORS)
    assert worker.checksum(address, WEIGHTS.size) == WEIGHTS.checksum()
    assert worker.commit() == WEIGHTS.size
    expected = worker.run(change, address)
    assert worker.checksum(address, WEIGHTS.size) == expected.checksum()
    if neighbour:
        neighbour.verify(neighbour.address, WEIGHTS)


def answer(gpu, weights, cache, inputs, request):
    gpu.upload(inputs, Weights(40 * MIB, seed=100 + request))
    gpu.write(cache + 4096 * request, words(request))
    gpu.launch("add_arrays", cache, inputs, 1024)
    gpu.launch("add_arrays", cache, weights + 8 * request, 1024)
    gpu.synchronize()


def test_caches_and_repeated_inputs_cost_nothing_in_the_steady_state(host):
    host.replica(WEIGHTS)
    worker = host.replica(WEIGHTS)
    buffers = (worker.address, worker.allocate(EXTENT), worker.allocate(40 * MIB))
    worker.fill(buffers[1], EXTENT, 0)
    # The first input looks like weights, and is shared. The second shows what it is.
    worker.run(answer, *buffers, 0)
    worker.wait_shared(WEIGHTS.size + 40 * MIB)
    worker.run(answer, *buffers, 1)
    worker.wait_shared(WEIGHTS.size)
    assert_stays(lambda: worker.counters().shared_bytes, QUIET)
    steady = worker.counters()
    for request in range(2, 8):
        worker.run(answer, *buffers, request)
        worker.memory_info()
        if request % 3 == 1:
            assert_stays(worker.counters)
    now = worker.counters()
    assert (now.settles, now.detaches, now.trials) == (
        steady.settles,
        steady.detaches,
        steady.trials,
    )


def load_into_own_mapping(gpu):
    """The handle comes before its addresses, so the driver keeps both."""
    pinned, device, read_write = 1, 1, 3
    properties = struct.pack("IIIIQQ", pinned, 0, device, 0, 0, 0)
    handle = gpu.get("cuMemCreate", WEIGHTS.size, properties, 0)
    address = gpu.get("cuMemAddressReserve", WEIGHTS.size, 2 * MIB, 0, 0)
    gpu.cuda.cuMemMap(address, WEIGHTS.size, 0, handle, 0)
    gpu.cuda.cuMemSetAccess(address, WEIGHTS.size, struct.pack("III", device, 0, read_write), 1)
    gpu.upload(address, WEIGHTS)
    return address, WEIGHTS


def load_into_managed_memory(gpu):
    attach_global = 1
    address = gpu.get("cuMemAllocManaged", WEIGHTS.size, attach_global)
    gpu.upload(address, WEIGHTS)
    return address, WEIGHTS


def make_with_a_kernel(gpu):
    address = gpu.allocate(WEIGHTS.size)
    gpu.launch("store", address, WEIGHTS.size // 8, 3)
    return address, WEIGHTS.patched(0, words(3), WEIGHTS.size // 8)


@pytest.mark.parametrize(
    ("load", "remedy"),
    [
        (load_into_own_mapping, "cuMemCreate"),
        (load_into_managed_memory, "managed"),
        (make_with_a_kernel, "weightpool_mark_weights"),
    ],
)
def test_where_nothing_can_be_shared_one_line_says_how_much_and_what_would_help(host, load, remedy):
    worker = host.worker()
    address, expected = worker.run(load)
    worker.wait_line("nothing is shared:")
    assert worker.checksum(address, WEIGHTS.size) == expected.checksum()
    assert_stays(worker.lines)
    (line,) = worker.lines()
    assert "0.12 GiB" in line or "0.13 GiB" in line
    assert remedy in line
