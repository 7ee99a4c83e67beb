"""What a write into shared weights costs, and what happens when it cannot be helped."""

import pytest
from harness import EXTENT, MIB, CudaError, Result, Weights

WEIGHTS = Weights(192 * MIB)


def test_a_write_detaches_only_the_extent_that_it_touches(host):
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    worker.write(worker.address + EXTENT + 5, b"changed")
    assert worker.counters().detaches == 1
    assert worker.counters().shared_bytes >= WEIGHTS.size - EXTENT
    worker.verify(worker.address, WEIGHTS.patched(EXTENT + 5, b"changed"))
    neighbour.verify(neighbour.address, WEIGHTS)
    worker.commit()  # a settle holds a passing copy, so measure after it
    host.wait_used(WEIGHTS.size + EXTENT)


def test_the_process_that_committed_has_no_special_rights(host):
    first, second = host.replica(WEIGHTS), host.replica(WEIGHTS)
    first.fill(first.address, WEIGHTS.size, 9)
    first.verify(first.address, WEIGHTS.filled(0, WEIGHTS.size, 9))
    second.verify(second.address, WEIGHTS)
    assert host.replica(WEIGHTS).counters().uploaded_bytes == 0


def test_a_copy_from_shared_weights_detaches_nothing(host):
    worker = host.replica(WEIGHTS)
    target = worker.allocate(100 * MIB)
    worker.copy(target, worker.address, 100 * MIB)
    worker.verify(target, WEIGHTS, [(0, 100 * MIB)])
    assert worker.counters().detaches == 0


def test_a_lone_process_writes_in_place_on_a_full_card(host):
    host.configure(memory=WEIGHTS.size + 16 * MIB)
    worker = host.replica(WEIGHTS)
    worker.fill(worker.address + 1, WEIGHTS.size - 2, 9)
    worker.verify(worker.address, WEIGHTS.filled(1, WEIGHTS.size - 2, 9))
    host.wait_pool(pool_bytes=0)


def test_an_extent_written_in_place_is_no_longer_offered(host):
    worker = host.replica(WEIGHTS)
    worker.write(worker.address, b"changed")
    later = host.replica(WEIGHTS)
    later.verify(later.address, WEIGHTS)
    worker.verify(worker.address, WEIGHTS.patched(0, b"changed"))


def test_a_reader_that_has_matched_half_an_extent_counts_as_a_user(host):
    first, second = host.replica(WEIGHTS), host.worker()
    address = second.load(WEIGHTS, [(0, EXTENT // 2)])
    first.fill(first.address, EXTENT, 9)
    second.upload(address, WEIGHTS, [(EXTENT // 2, WEIGHTS.size - EXTENT // 2)])
    second.verify(address, WEIGHTS)


def test_with_no_room_anywhere_the_write_fails_and_changes_nothing(host):
    host.configure(memory=WEIGHTS.size + 16 * MIB)
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS, host_memory=0)
    with pytest.raises(CudaError) as failure:
        worker.fill(worker.address, EXTENT, 9)
    assert failure.value.code == Result.OUT_OF_MEMORY
    for replica in (neighbour, worker):
        replica.verify(replica.address, WEIGHTS)


def test_a_detach_waits_for_kernels_that_read_the_extent(host):
    host.replica(WEIGHTS)
    worker = host.replica(WEIGHTS, guard="off")
    stream, total = worker.stream(), worker.allocate_pinned(8)
    for _ in range(8):
        worker.launch("checksum", worker.address, EXTENT // 8, total, stream=stream)
    worker.write(worker.address + EXTENT - 1, WEIGHTS.read(EXTENT - 1, 1))
    worker.synchronize()
    assert worker.peek(total) == 8 * Weights(EXTENT).checksum() % 2**64


def test_a_kernel_that_does_not_end_delays_sharing_but_blocks_nothing(host):
    worker = host.worker()
    address = worker.load(WEIGHTS)
    flag = worker.spin(worker.stream())
    assert worker.commit() < 0
    worker.poke(flag, 1)
    worker.wait_shared(WEIGHTS.size)
    worker.verify(address, WEIGHTS)


@pytest.mark.parametrize("route", ["guard off", "stored pointer"])
def test_a_kernels_write_faults_in_that_process_alone(host, route):
    if host.card.shares_faults():
        pytest.skip("under MPS a fault stops other people's processes")
    neighbour = host.replica(WEIGHTS)
    worker = host.replica(WEIGHTS, guard="off" if route == "guard off" else "on")
    if route == "guard off":
        worker.launch("store", worker.address, 1, 0)
    else:
        worker.store_unseen(worker.address, 1, 0)
    for _ in range(2):
        with pytest.raises(CudaError) as failure:
            worker.synchronize()
        assert failure.value.code == Result.ILLEGAL_ADDRESS
    (line,) = worker.lines("illegal address")
    assert "WEIGHTPOOL_MODE=off" in line
    assert neighbour.checksum(neighbour.address, WEIGHTS.size) == WEIGHTS.checksum()
    assert host.replica(WEIGHTS).counters().uploaded_bytes == 0
