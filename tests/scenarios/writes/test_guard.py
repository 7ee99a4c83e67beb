"""A kernel is tried on private memory, and trusted with shared memory once it has only read."""

import itertools

import pytest
from harness import EXTENT, MIB, PAGE, CudaError, Result, Weights, fails_with
from harness.paths import KERNELS

from .engine import cost

WEIGHTS = Weights(2 * EXTENT)
WORDS = WEIGHTS.size // 8


def read_all(worker):
    assert worker.checksum(worker.address, WEIGHTS.size) == WEIGHTS.checksum()


def run_and_settle(worker, *launch, **how):
    def run():
        worker.launch(*launch, **how)
        worker.synchronize()

    worker.wait_settle(run)


def test_a_new_reading_kernel_costs_one_trial_for_the_whole_pool(host, neighbour):
    worker = host.replica(WEIGHTS)
    worker.wait_settle(lambda: read_all(worker))
    assert cost(worker) == (1, 2)
    worker.wait_shared(WEIGHTS.size)
    host.wait_used(WEIGHTS.size)
    later = host.replica(WEIGHTS, model="another name")
    for replica in (worker, neighbour, later):
        read_all(replica)
    assert [cost(replica) for replica in (worker, neighbour, later)] == [(1, 2), (0, 0), (0, 0)]


def test_a_proof_outlives_the_process_that_made_it(host):
    first = host.replica(WEIGHTS)
    first.wait_settle(lambda: read_all(first))
    first.wait_shared(WEIGHTS.size)
    first.kill()
    second = host.replica(WEIGHTS)
    read_all(second)
    assert cost(second) == (0, 0)


def test_a_launch_before_the_first_settle_is_a_trial_that_costs_nothing(host):
    first = host.worker()
    first.address = first.load(WEIGHTS)
    read_all(first)
    first.wait_shared(WEIGHTS.size)
    second = host.replica(WEIGHTS)
    for replica in (first, second):
        read_all(replica)
        assert cost(replica) == (0, 0)


def test_a_process_that_never_stops_launching_returns_to_one_copy(host, neighbour):
    worker = host.replica(WEIGHTS)
    assert worker.run(read_until_shared_again, worker.address) == {Weights(MIB).checksum()}
    assert worker.counters().trials == 1
    host.wait_used(WEIGHTS.size)


def read_until_shared_again(gpu, address):
    sums = {gpu.checksum(address, MIB)}
    while gpu.counters().shared_bytes < WEIGHTS.size:
        sums.add(gpu.checksum(address, MIB))
    return sums | {gpu.checksum(address, MIB)}


def test_a_writing_kernel_changes_that_process_alone_and_is_not_proven(host, neighbour):
    for worker in (host.replica(WEIGHTS), host.replica(WEIGHTS)):
        run_and_settle(worker, "store", worker.address + 8, 1, 0)
        assert worker.counters().trials == 1
        assert worker.counters().shared_bytes == 0, "the whole reach stays private"
        worker.launch("store", worker.address, WORDS, 0)
        worker.verify(worker.address, WEIGHTS.filled(0, WEIGHTS.size, 0))


def test_a_slot_that_once_wrote_is_never_proven(host, neighbour):
    other = Weights(32 * MIB, seed=2)
    worker = host.replica(WEIGHTS)
    address = worker.share(other)
    run_and_settle(worker, "store", worker.address, 1, 0)
    worker.launch("store", address, 0, 0)
    worker.commit()
    worker.launch("store", address, 1, 0)
    worker.verify(address, other.filled(0, 8, 0))


def test_a_write_before_the_first_settle_proves_nothing(host):
    worker = host.worker()
    address = worker.load(WEIGHTS)
    run_and_settle(worker, "store", address + EXTENT, 1, 0)
    other = host.replica(WEIGHTS)
    other.launch("store", other.address, 1, 0)
    other.verify(other.address, WEIGHTS.filled(0, 8, 0))


def test_a_launch_on_other_memory_proves_nothing(host, neighbour):
    worker = host.replica(WEIGHTS)
    worker.launch("store", worker.allocate(8 * MIB), 0, 0)
    worker.commit()
    assert cost(worker) == (0, 0)
    worker.launch("store", worker.address, 1, 0)
    worker.verify(worker.address, WEIGHTS.filled(0, 8, 0))


def test_a_proof_covers_one_argument_and_not_the_whole_kernel(host, neighbour):
    worker = host.replica(WEIGHTS)
    scratch = worker.allocate_pinned(8)
    run_and_settle(worker, "add_arrays", scratch, worker.address, 1)
    worker.wait_shared(WEIGHTS.size)
    worker.poke(scratch, -worker.peek(scratch) % 2**64)
    worker.launch("add_arrays", worker.address, scratch, 1)
    worker.verify(worker.address, WEIGHTS.filled(0, 8, 0))
    assert worker.counters().trials == 2


def test_a_kernel_of_the_same_name_in_another_module_is_tried_again(host, neighbour):
    worker = host.replica(WEIGHTS)
    other_module = KERNELS.read_text().replace("mov.u64 %total, 0;", "mov.u64 %total, 0x0;")
    arguments = (worker.address, 1, worker.allocate_pinned(8))
    for trials, ptx in enumerate((None, other_module), start=1):
        run_and_settle(worker, "checksum", *arguments, ptx=ptx)
        worker.wait_shared(WEIGHTS.size)
        assert worker.counters().trials == trials


@pytest.mark.parametrize("then", ["twice again", "once"])
def test_a_pointer_that_is_passed_twice_proves_nothing(host, neighbour, then):
    worker = host.replica(WEIGHTS)
    run_and_settle(worker, "add_arrays", worker.address, worker.address, 0)
    worker.wait_shared(WEIGHTS.size)
    source = 0 if then == "twice again" else 8
    worker.launch("add_arrays", worker.address, worker.address + source, 1)
    total = sum(int.from_bytes(WEIGHTS.read(at, 8), "little") for at in (0, source)) % 2**64
    worker.verify(worker.address, WEIGHTS.patched(0, total.to_bytes(8, "little")))


def test_a_pointer_reaches_from_where_it_points_to_the_end_of_its_allocation(host):
    weights, other = Weights(3 * EXTENT), Weights(32 * MIB, seed=2)
    neighbour, worker = host.replica(weights), host.replica(weights)
    worker.share(other)
    start = 2 * EXTENT - 8
    worker.launch("store", worker.address + start, (weights.size - start) // 8, 0)
    assert worker.counters().shared_bytes == EXTENT + other.size
    worker.verify(worker.address, weights.filled(start, weights.size - start, 0))
    neighbour.verify(neighbour.address, weights)


def test_with_no_room_a_reader_runs_on_shared_memory_and_is_proven_by_that(host):
    host.configure(memory=4 * WEIGHTS.size)
    neighbour, worker, hog = (
        host.replica(WEIGHTS),
        host.replica(WEIGHTS, host_memory=0),
        host.worker(preload=False),
    )
    hog.allocate(hog.memory_info()[0] - 16 * MIB)
    read_all(worker)
    assert worker.commit() == WEIGHTS.size
    hog.kill()
    host.wait_used(WEIGHTS.size)
    for replica in (worker, neighbour):
        read_all(replica)
        assert replica.counters().detaches == 0


def test_with_no_room_a_writer_stops_and_is_not_proven(host):
    host.configure(memory=WEIGHTS.size + 16 * MIB)
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS, host_memory=0)
    with pytest.raises(CudaError):
        worker.launch("store", worker.address, 1, 0)
        worker.synchronize()
    worker.commit()
    worker.kill()
    neighbour.verify(neighbour.address, WEIGHTS)
    host.wait_pool(saved_bytes=0)
    neighbour.launch("store", neighbour.address, 1, 0)
    neighbour.verify(neighbour.address, WEIGHTS.filled(0, 8, 0))


def test_a_lone_process_needs_no_extra_memory(host):
    host.configure(memory=WEIGHTS.size + 16 * MIB)
    worker = host.replica(WEIGHTS)
    worker.wait_settle(lambda: read_all(worker))
    worker.wait_shared(WEIGHTS.size)
    run_and_settle(worker, "store", worker.address, WORDS, 0)
    worker.verify(worker.address, WEIGHTS.filled(0, WEIGHTS.size, 0))
    assert host.gpu_statistics()["peak"] <= WEIGHTS.size + host.card.tolerance


def test_a_stray_argument_that_looks_like_a_pointer_is_harmless(host, neighbour):
    worker = host.replica(WEIGHTS)
    cell, freed = worker.allocate_pinned(8), worker.allocate(8 * MIB)
    worker.free(freed)
    for value in (freed, worker.address + WEIGHTS.size, worker.address + 3):
        worker.launch("store", cell, 1, value)
        worker.synchronize()
        assert worker.peek(cell) == value
    worker.wait_shared(WEIGHTS.size)
    host.wait_used(WEIGHTS.size)


def test_memory_that_a_kernel_keeps_writing_is_never_protected(host):
    """No argument shows the writes, so only the look before protecting can save the process."""
    worker = host.worker()
    address, last = worker.run(write_until_shared)
    assert worker.counters().shared_bytes == WEIGHTS.size - PAGE
    worker.verify(address, WEIGHTS.patched(EXTENT, last.to_bytes(8, "little")))


def write_until_shared(gpu):
    cell, address = gpu.allocate_pinned(8), gpu.load(WEIGHTS)
    gpu.poke(cell, address + EXTENT)
    for value in itertools.count():
        settled = gpu.counters().settles
        gpu.launch("store_indirect", cell, 1, value)
        gpu.synchronize()
        if settled:
            return address, value


def test_a_slot_that_only_sometimes_writes_stops_that_process_alone(host, neighbour):
    if host.card.shares_faults():
        pytest.skip("under MPS a fault stops other people's processes")
    worker = host.replica(WEIGHTS)
    run_and_settle(worker, "add_value", worker.address, 1, 0)
    worker.wait_shared(WEIGHTS.size)
    with fails_with(Result.ILLEGAL_ADDRESS):
        worker.launch("add_value", worker.address, 1, 1)
        worker.synchronize()
    assert len(worker.lines("illegal address")) == 1


@pytest.mark.parametrize("absence", ["turned off", "old driver"])
def test_without_the_guard_readers_share_and_half_loaded_memory_is_real(host, absence):
    if absence == "old driver":
        host.configure(driver_version=12020)  # has no cuFuncGetParamInfo
    neighbour, worker = host.replica(WEIGHTS, guard="off"), host.worker(guard="off")
    address = worker.load(WEIGHTS, [(0, EXTENT + MIB)])
    worker.launch("store", worker.allocate(8), 1, 0)
    assert worker.counters().deferred_bytes == 0
    worker.launch("store", address + EXTENT + MIB, 63 * MIB // 8, 0)
    worker.verify(address, WEIGHTS.filled(EXTENT + MIB, 63 * MIB, 0))
    read_all(neighbour)
    assert cost(neighbour) == (0, 0)
