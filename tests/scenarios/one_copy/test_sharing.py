"""The main job: processes that load the same bytes hold one copy, and others do not."""

import re

import pytest
from harness import EXTENT, GIB, KIB, MIB, PAGE, Weights

WEIGHTS = Weights(192 * MIB)


def test_replicas_share_without_being_asked(host):
    for _ in range(3):
        worker = host.worker()
        address = worker.load(WEIGHTS)
        worker.wait_shared(WEIGHTS.size)
        worker.verify(address, WEIGHTS)
        assert worker.checksum(address, WEIGHTS.size) == WEIGHTS.checksum()
    host.wait_used(WEIGHTS.size)


def test_replicas_that_start_together_upload_one_copy(host):
    workers = host.workers(4)
    loads = [worker.start.load(WEIGHTS) for worker in workers]
    for worker, load in zip(workers, loads, strict=True):
        address = load.result()
        worker.wait_shared(WEIGHTS.size)
        worker.verify(address, WEIGHTS)
    assert sum(worker.counters().uploaded_bytes for worker in workers) <= WEIGHTS.size * 1.01
    host.wait_used(WEIGHTS.size)


def test_a_replica_uploads_next_to_nothing_and_never_holds_a_second_copy(host):
    host.require_simulator("counts what reaches the driver")
    host.replica(WEIGHTS)
    host.reset_peak()
    second = host.replica(WEIGHTS)
    second.verify(second.address, WEIGHTS)
    assert host.driver_statistics(second)["htod_bytes"] <= WEIGHTS.size / 100
    assert host.gpu_statistics()["peak"] <= WEIGHTS.size + 2 * host.card.tolerance
    assert second.counters().skipped_bytes == WEIGHTS.size


@pytest.mark.parametrize("together", [False, True], ids=["in turn", "together"])
def test_three_replicas_of_60_percent_of_the_card_run(host, together):
    host.configure(memory=WEIGHTS.size * 100 // 60)
    workers = host.workers(3)
    loads = []
    for worker in workers:
        loads.append(worker.start.load(WEIGHTS))
        if not together:
            loads[-1].result()
    for worker, load in zip(workers, loads, strict=True):
        assert worker.checksum(load.result(), WEIGHTS.size) == WEIGHTS.checksum()
        worker.wait_shared(WEIGHTS.size)
    host.wait_used(WEIGHTS.size)


def test_a_single_allocation_takes_at_most_20_handles_per_gib(host):
    weights = Weights(GIB)
    # Tensors of uneven sizes, some of which start on a page boundary and so invite a cut.
    sizes = [3 * MIB + 128, 5 * MIB - 128, 8 * KIB, 24 * MIB - 8 * KIB] * 32
    pieces = [(sum(sizes[:index]), size) for index, size in enumerate(sizes)]
    worker = host.worker()
    assert worker.share(weights, pieces) and worker.counters().shared_bytes == GIB
    assert worker.counters().mappings <= 20
    assert host.pool()["extents"] <= 20
    if not host.real_gpu:
        assert host.gpu_statistics()["handles"] <= 20


@pytest.mark.parametrize(
    "offset", [0, EXTENT + 31 * MIB + 5, WEIGHTS.size - 1], ids=["first", "middle", "last"]
)
def test_a_model_that_differs_in_one_bit_shares_every_other_extent(host, offset):
    variant = WEIGHTS.flipped(offset)
    original = host.replica(WEIGHTS)
    other = host.replica(variant)
    other.verify(other.address, variant)
    original.verify(original.address, WEIGHTS)
    assert other.counters().uploaded_bytes <= EXTENT
    host.wait_used(WEIGHTS.size + EXTENT)


def test_another_model_of_the_same_size_and_name_shares_nothing(host):
    models = [WEIGHTS, Weights(WEIGHTS.size, seed=2)]
    replicas = [host.replica(weights, model="same") for weights in models]
    for replica, weights in zip(replicas, models, strict=True):
        replica.verify(replica.address, weights)
    host.wait_used(2 * WEIGHTS.size)


def test_the_same_bytes_under_another_name_are_shared(host):
    host.replica(WEIGHTS, model="one")
    assert host.replica(WEIGHTS, model="two").counters().uploaded_bytes == 0
    host.wait_used(WEIGHTS.size)


def test_known_pages_in_another_order_are_not_taken_for_the_original(host):
    host.replica(WEIGHTS)
    swapped = WEIGHTS.patched(0, WEIGHTS.read(PAGE, PAGE)).patched(PAGE, WEIGHTS.read(0, PAGE))
    other = host.replica(swapped)
    other.verify(other.address, swapped)


def test_equal_allocations_in_another_order_get_their_own_bytes(host):
    tensors = [Weights(16 * MIB, seed) for seed in range(6)]
    for order in (tensors, tensors[::-1]):
        worker = host.worker()
        addresses = [worker.load(tensor) for tensor in order]
        assert worker.commit() == 96 * MIB
        for address, tensor in zip(addresses, order, strict=True):
            worker.verify(address, tensor)
    host.wait_used(96 * MIB)


@pytest.mark.parametrize("page", [64 * KIB, 2 * MIB, 8 * MIB], ids=["64KiB", "2MiB", "8MiB"])
def test_an_uneven_size_is_shared_at_any_page_size(host, page):
    if page != PAGE:
        host.configure(granularity=page)
    weights = Weights(100 * MIB + 12345)
    for expected in (weights, weights, weights.flipped(weights.size - 1)):
        worker = host.worker()
        address = worker.share(expected)
        worker.verify(address, expected)
        assert weights.size <= worker.counters().shared_bytes < weights.size + page
    rounded = -(-weights.size // page) * page
    host.wait_used(rounded + rounded - EXTENT)


def test_gpus_are_matched_by_uuid_and_not_by_index(host):
    host.configure(gpus=2)
    models = [Weights(64 * MIB, seed=1), Weights(128 * MIB, seed=2)]
    first = host.worker(None)
    second = host.worker(None, env={"CUDA_VISIBLE_DEVICES": "1,0"})
    uuids = [first.device_uuid(index) for index in range(2)]
    assert [second.device_uuid(index) for index in range(2)] == uuids[::-1]
    for worker, order in ((first, models), (second, models[::-1])):
        for index, weights in enumerate(order):
            worker.use(index)
            worker.verify(worker.load(weights), weights)
        assert worker.commit() == 192 * MIB
    assert second.counters().uploaded_bytes == 0
    for index, weights in enumerate(models):
        host.wait_used(weights.size, gpu=index)
        assert host.pool(uuids[index])["pool_bytes"] == weights.size


def test_each_gpu_has_its_own_copy(host):
    host.configure(gpus=2)
    replicas = [host.replica(WEIGHTS, env={"CUDA_VISIBLE_DEVICES": gpu}) for gpu in (0, 1)]
    for gpu, replica in enumerate(replicas):
        replica.verify(replica.address, WEIGHTS)
        host.wait_used(WEIGHTS.size, gpu=gpu)


def test_constant_extents_are_not_committed(host):
    weights = WEIGHTS.filled(EXTENT, EXTENT, 0)
    worker = host.worker()
    address = worker.load(weights)
    worker.wait_shared(weights.size - EXTENT)
    worker.verify(address, weights)


def test_a_small_burst_is_not_committed(host):
    worker = host.worker()
    worker.load(Weights(16 * MIB))
    worker.wait_line("nothing is shared:")
    assert host.pool()["pool_bytes"] == 0


def test_the_commit_line_gives_gib_and_mappings(host):
    worker = host.replica(Weights(256 * MIB))
    worker.wait_line("shared ")
    (line,) = worker.lines()
    assert re.match(r"shared 0\.25 GiB of 0\.25 GiB in 4 mappings on GPU 0\b", line)
    assert "because" not in line
    assert worker.stdout == ""
