"""A load that comes late, or after a pause, shares like the first."""

import pytest
from harness import EXTENT, KIB, MIB, PAGE, Weights, assert_stays, wait_until
from harness.weights import spans

from ..writes.engine import store_through_a_cell
from .test_small import load_each, verify_each

FIRST = Weights(8 * MIB)
PARTS = [Weights(20 * MIB, seed) for seed in range(2, 5)]
TOTAL = sum(part.size for part in PARTS)
# No tensor is aligned to a page.
PIECES = spans(0, 20 * MIB, 3 * MIB + 512)


def allocate_all(gpu):
    return [gpu.allocate(part.size) for part in PARTS]


def upload_all(gpu, addresses):
    for address, part in zip(addresses, PARTS, strict=True):
        gpu.upload(address, part, PIECES)


def after_the_pause(host):
    """A replica that has allocated, and has waited until its load counts as finished."""
    holder, worker = host.workers(2)
    holder.run(upload_all, holder.run(allocate_all))
    holder.commit()
    host.reset_peak()
    worker.addresses = worker.run(allocate_all)
    worker.commit()
    return worker


def test_a_replica_that_pauses_for_10_s_uploads_nothing_and_needs_no_room(host):
    host.require_simulator("counts what reaches the driver")
    holder, worker = host.workers(2)
    holder.run(upload_all, holder.run(allocate_all))
    holder.commit()
    host.reset_peak()
    addresses = worker.run(allocate_all)
    worker.checksum(worker.allocate(4 * KIB), 8)
    assert_stays(host.used, 10)
    worker.run(upload_all, addresses)
    worker.wait_shared(TOTAL)
    worker.run(verify_each, addresses, PARTS)
    assert host.driver_statistics(worker)["htod_bytes"] <= TOTAL / 100
    assert host.gpu_statistics()["peak"] <= TOTAL + 2 * PAGE + 2 * host.card.tolerance


@pytest.mark.parametrize("stop", [EXTENT - 3 * MIB, pytest.param(EXTENT, marks=pytest.mark.extra)])
def test_a_load_that_stalls_halfway_uploads_only_the_rest_of_the_extent_that_it_was_in(host, stop):
    weights = Weights(EXTENT + 20 * MIB)
    host.replica(weights)
    worker = host.worker()
    address = worker.allocate(weights.size)
    worker.upload(address, weights, [(0, stop)])
    wait_until(lambda: not worker.counters().deferred_bytes, "the load to count as finished")
    worker.upload(address, weights, [(stop, weights.size - stop)])
    assert worker.counters().uploaded_bytes <= 4 * MIB * (stop < EXTENT)
    worker.verify(address, weights)
    worker.wait_shared(weights.size)
    host.wait_used(weights.size)


def test_what_a_launch_has_backed_meanwhile_is_not_uploaded_either(host):
    worker = after_the_pause(host)
    worker.run(store_through_a_cell, worker.addresses[1], 0)
    assert worker.counters().deferred_bytes == 0
    worker.run(upload_all, worker.addresses)
    assert worker.counters().uploaded_bytes == 0
    worker.run(verify_each, worker.addresses, PARTS)
    host.wait_used(TOTAL)


@pytest.mark.parametrize("value", [0, 7])
def test_a_buffer_of_a_pooled_size_keeps_what_hidden_pointers_write(host, value):
    worker = after_the_pause(host)
    address = worker.addresses[0]
    worker.run(store_through_a_cell, address + 16 * MIB, value)
    worker.upload(address, PARTS[0], [(0, PAGE)])
    worker.run(store_through_a_cell, address + 16 * MIB + 8, 9)
    assert worker.read(address + 16 * MIB, 16) == bytes([value, *[0] * 7, 9, *[0] * 7])
    worker.verify(address, PARTS[0], [(0, PAGE)])


def serve_a_request(gpu):
    for size in (6 * MIB, 12 * MIB):
        address = gpu.get("cuMemAllocAsync", size, 0)
        gpu.launch("store", address, 1, 0)
        gpu.call("cuMemFreeAsync", address, 0)
    gpu.synchronize()


def test_a_later_model_in_stream_ordered_memory_needs_no_room_for_a_second_copy(host):
    sizes = [32 * MIB] + [2304 * KIB, 6 * MIB] * 9
    tensors = [Weights(size, seed) for seed, size in enumerate(sizes, start=2)]
    workers = host.workers(2)
    for worker in workers:
        worker.share(FIRST)
        worker.run(serve_a_request)
    for worker in workers:
        before = worker.counters().uploaded_bytes
        addresses = worker.run(load_each, tensors, "stream-ordered")
        private = worker.counters().private_bytes
        assert worker.commit() >= FIRST.size + 32 * MIB + 8 * (2304 * KIB + 6 * MIB)
        worker.run(verify_each, addresses, tensors)
    assert (private, worker.counters().uploaded_bytes - before) == (0, 0)
