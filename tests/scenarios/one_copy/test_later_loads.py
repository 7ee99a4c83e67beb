"""Every load is a load: a second model, one after other work, and a checkpoint over the old."""

import itertools
import time

import pytest
from harness import EXTENT, MIB, PAGE, QUIET, Weights, assert_stays, wait_until
from harness.steps import Step, stop_at
from harness.weights import spans

FIRST, SECOND = Weights(32 * MIB), Weights(4 * EXTENT, seed=2)


def serving(host, count, weights=FIRST, **options):
    workers = host.workers(count, **options)
    for worker in workers:
        worker.address = worker.load(weights)
        worker.checksum(worker.address, PAGE)
    for worker in workers:
        host.wait_row(worker, state="ready")
    host.wait_used(weights.size)
    return workers


def load_tensors(gpu, weights):
    """An allocation for each, as a framework makes them. Returns (address, its weights)."""
    tensors = [Weights(size, weights.seed + at) for at, size in spans(0, weights.size, EXTENT // 2)]
    return [(gpu.load(tensor, [(0, tensor.size)]), tensor) for tensor in tensors]


def load_at_once(workers, weights):
    calls = [worker.start.run(load_tensors, weights) for worker in workers]
    for worker, call in zip(workers, calls, strict=True):
        for address, tensor in call.result():
            worker.verify(address, tensor)


def test_a_second_model_is_uploaded_once_and_takes_one_copy(host):
    workers = serving(host, 3)
    load_at_once(workers, SECOND)
    host.wait_used(FIRST.size + SECOND.size)
    assert sum(worker.counters().uploaded_bytes for worker in workers) == FIRST.size + SECOND.size
    assert host.gpu_statistics()["peak"] <= FIRST.size + 1.1 * SECOND.size


def test_so_is_a_first_under_three_names(host):
    load_at_once([host.worker(model=name) for name in "abc"], SECOND)
    host.wait_used(SECOND.size)
    assert host.gpu_statistics()["peak"] <= 1.1 * SECOND.size


def test_one_that_begins_in_the_middle_of_anothers_load_does_not_overtake_it(host):
    tensors = [Weights(EXTENT // 2, seed) for seed in range(3)]
    leader, follower = (host.worker(model=name) for name in "ab")
    scratch = leader.allocate(8 * MIB)
    leader.load(tensors[0])
    host.wait_pool(pool_bytes=tensors[0].size)
    loads = [follower.start.load(tensor) for tensor in tensors]
    offsets = itertools.count(0, 64)

    def follower_waits():
        leader.write(scratch + next(offsets), b"so that its load goes on")
        return (host.row(follower) or {}).get("state") == "waiting" or loads[-1].done()

    wait_until(follower_waits, "the follower to wait")
    for tensor in tensors[1:]:
        leader.load(tensor)
    for load, tensor in zip(loads, tensors, strict=True):
        follower.verify(load.result(), tensor)
    assert follower.counters().uploaded_bytes == 0


def test_loads_that_cross_over_end_as_one_copy_of_each(host):
    workers, models = serving(host, 2), [Weights(EXTENT, seed=10), Weights(EXTENT, seed=20)]
    orders = zip(workers, (models, models[::-1]), strict=True)
    calls = [(w, w.start.run(load_tensors, model)) for w, order in orders for model in order]
    for worker, call in calls:
        for address, tensor in call.result():
            worker.verify(address, tensor)
    host.wait_used(FIRST.size + 2 * EXTENT)


def test_the_others_go_on_when_the_one_that_loads_dies_halfway(host):
    others = [host.worker(model=name) for name in "ab"]
    loader, _ = stop_at(host, Step("writer", "upload", "cuMemcpyHtoD", "last"))
    weights = Weights(2 * EXTENT)
    calls = [worker.start.load(weights) for worker in others]
    for worker in others:
        wait_until(lambda w=worker: host.row(w) and host.row(w)["state"] == "waiting", "a wait")
    loader.kill()
    host.wait_one_copy(weights, *zip(others, [call.result() for call in calls], strict=True))


def test_a_replica_has_loaded_when_it_holds_the_whole_model(host):
    host.replica(SECOND)
    replica = host.worker()
    address = replica.load(SECOND)
    scratch = replica.allocate(8 * MIB)

    def keeps_it_from_being_quiet():
        replica.fill(scratch, 8, 0)
        return host.row(replica)["state"] == "ready"

    wait_until(keeps_it_from_being_quiet, "it to be ready")
    assert replica.counters().settles == 0
    replica.verify(address, SECOND)


def test_a_replica_has_not_loaded_while_a_tiny_tensor_is_to_come(host):
    *most, last = pieces = [(0, FIRST.size - 2048), (FIRST.size - 2048, 2048)]
    owner, replica = host.workers(2)
    owner.address = owner.share(FIRST, pieces)
    address = replica.load(FIRST, most)
    assert_stays(lambda: replica.counters().deferred_bytes, QUIET / 8)
    replica.upload(address, FIRST, [last])
    host.wait_one_copy(FIRST, (owner, owner.address), (replica, address))
    assert replica.counters().skipped_bytes == FIRST.size


@pytest.mark.parametrize("source", ["host", "GPU"])
def test_new_checkpoints_are_shared_as_the_first_was_and_the_old_ones_go(host, source):
    workers = serving(host, 3, Weights(EXTENT))
    for version in (2, 3):
        weights = Weights(EXTENT, version)
        for worker in workers:
            if source == "host":
                worker.upload(worker.address, weights)
                continue
            staged = worker.allocate_pinned(weights.size)
            worker.run(write_to, weights, staged)
            worker.copy(worker.address, staged, weights.size)
        host.wait_one_copy(weights, *((worker, worker.address) for worker in workers))
        host.wait_pool(pool_bytes=weights.size, idle_bytes=0)


def write_to(gpu, weights, address):
    weights.write_to(address, 0, weights.size)


def test_an_input_that_every_request_writes_again_stays_private(host):
    workers = serving(host, 2)

    def request(seeds=iter(range(5, 1000))):  # noqa: B008
        batch = Weights(FIRST.size, next(seeds))
        for worker in workers:
            worker.upload(worker.address, batch)
        return [worker.counters().detaches for worker in workers]

    assert_stays(request, 4 * QUIET)


def test_a_checkpoint_is_shared_over_weights_that_a_kernel_has_changed(host):
    workers = merger, _ = serving(host, 2)
    merger.launch("store", merger.address, 1, 0)
    merger.verify(merger.address, FIRST.filled(0, 8, 0))
    host.wait_used(2 * FIRST.size)
    merger.upload(merger.address, FIRST)
    host.wait_one_copy(FIRST, *((worker, worker.address) for worker in workers))


def test_a_checkpoint_stays_writable_where_a_write_went_unseen(host):
    (writer,) = serving(host, 1)
    writer.store_unseen(writer.address, 1, 0)
    writer.synchronize()
    host.worker().load(FIRST)
    writer.wait_shared(FIRST.size - PAGE)
    writer.upload(writer.address, FIRST)
    assert_stays(lambda: writer.counters().shared_bytes, 4 * QUIET)
    writer.store_unseen(writer.address, 1, 0)
    writer.verify(writer.address, FIRST.filled(0, 8, 0))


def reload_as_from_a_slow_disk(gpu, address, weights):
    for offset in range(0, weights.size, 8 * MIB):
        gpu.upload(address, weights, [(offset, 8 * MIB)])
        time.sleep(0.2)


@pytest.mark.parametrize("mode", ["auto", "write"])
def test_a_slow_reload_is_not_cut_halfway_and_so_ends_as_one_copy(host, mode):
    weights = Weights(EXTENT)
    neighbour, worker = host.replica(weights, model="new"), host.worker(mode=mode)
    address = worker.share(Weights(weights.size, seed=3))
    worker.run(reload_as_from_a_slow_disk, address, weights)
    host.wait_one_copy(weights, (neighbour, neighbour.address), (worker, address))


@pytest.mark.parametrize("mode", ["auto", "write"])
def test_a_reload_that_pauses_inside_an_extent_ends_as_one_copy(host, mode):
    weights, half = Weights(EXTENT), EXTENT // 2
    neighbour, worker = host.replica(weights, model="new"), host.worker(mode=mode)
    address = worker.share(Weights(weights.size, seed=3))
    worker.upload(address, weights, [(0, half)])
    worker.wait_shared(weights.size)
    worker.upload(address, weights, [(half, half)])
    host.wait_one_copy(weights, (neighbour, neighbour.address), (worker, address))
