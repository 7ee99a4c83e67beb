"""Where the program's allocator reports its tensors, a pointer reaches one tensor and no more."""

import struct

import pytest
from harness import EXTENT, KIB, MIB, PAGE, Weights, wait_until
from harness.weights import spans

from .engine import cost, free_tensors, load_tensors, make_tensors

WEIGHTS = Weights(3 * EXTENT)
# Neither they nor the hole before them end where a page does.
HOLE, SIZE = (0, 7 * MIB), 37 * MIB
TENSORS = spans(HOLE[1], WEIGHTS.size, SIZE)
SHARED = WEIGHTS.size - 8 * MIB
ONE_EXTENT = Weights(EXTENT)
RELAXED = 2  # CUstreamCaptureMode


def replica(host):
    worker = host.worker()
    worker.address = worker.run(load_tensors, WEIGHTS, TENSORS)
    assert worker.commit() == SHARED
    return worker


@pytest.fixture
def worker(host):
    neighbour = replica(host)
    yield replica(host)
    neighbour.verify(neighbour.address, WEIGHTS, TENSORS)


def test_activations_in_front_of_the_weights_cost_nothing(host, worker):
    for request in range(3):
        worker.run(make_tensors, worker.address, [HOLE])
        worker.launch("store", worker.address, HOLE[1] // 8, request)
        worker.run(free_tensors, worker.address, [HOLE])
        worker.memory_info()  # settles
    assert cost(worker) == (0, 0)
    worker.verify(worker.address, WEIGHTS, TENSORS)


def test_a_page_that_reached_no_weights_is_looked_at_again_once_it_holds_some(host):
    host.replica(ONE_EXTENT)
    worker = host.worker()
    address = worker.allocate(ONE_EXTENT.size)
    for _ in range(3):
        worker.launch("store", address, 0, 0)
    worker.upload(address, ONE_EXTENT)
    assert worker.commit() == ONE_EXTENT.size
    # The first launch after an upload is checked in full.
    for target in (worker.allocate_pinned(8), address):
        worker.launch("store", target, 1, 0)
    worker.verify(address, ONE_EXTENT.filled(0, 8, 0))


def test_a_trial_copies_only_the_extents_of_one_tensor(host, worker):
    host.reset_peak()
    worker.checksum(worker.address + TENSORS[2][0], SIZE)
    assert (worker.counters().shared_bytes, cost(worker)[0]) == (SHARED, 1)
    assert host.gpu_statistics()["peak"] <= host.used() + SIZE + 2 * PAGE


def test_a_tensor_that_shares_a_page_with_activations_can_prove_its_reader(host, worker):
    worker.run(make_tensors, worker.address, [HOLE])
    worker.launch("add_arrays", worker.address + HOLE[1] - 8, worker.address + TENSORS[0][0], 1)
    worker.launch("add_arrays", worker.address, worker.address + TENSORS[3][0], 1)
    assert (worker.counters().shared_bytes, cost(worker)) == (SHARED, (1, 1))


def test_a_kernel_may_write_below_its_pointer_inside_its_tensor(host, worker):
    offset = TENSORS[1][0]
    worker.launch("store_at", worker.address + offset + 32 * MIB, -4 * MIB % 2**64, 0)
    worker.verify(worker.address, WEIGHTS.filled(offset, 8, 0), TENSORS)


@pytest.mark.parametrize("how", ["a write", "doubt"])
def test_it_costs_that_tensor_and_not_the_rest_of_the_allocation(host, worker, how):
    at = worker.address + TENSORS[2][0]
    if how == "doubt":
        worker.launch("add_arrays", at, at, 0)
    else:
        worker.launch("store", at, 1, 0)
    worker.wait_shared(SHARED - 38 * MIB)


def test_a_table_may_name_a_tensor_after_both_that_share_its_pages(host):
    tensors = spans(MIB, 61 * MIB, 20 * MIB)
    for worker in host.workers(2):
        address = worker.run(load_tensors, ONE_EXTENT, tensors)
        worker.commit()
    table, order = worker.allocate(KIB), [tensors[index][0] for index in (0, 2, 1)]
    worker.write(table, struct.pack("3Q", *(address + offset for offset in order)))
    worker.launch("store_indirect", table + 16, 20 * MIB // 8, 0)
    worker.verify(address, ONE_EXTENT.filled(order[2], 20 * MIB, 0), tensors)


def load_small_tensors(gpu):
    """Into blocks of 2 MiB, each of which has room left. Returns their addresses."""
    tensors = spans(0, 1536 * KIB, 512 * KIB)
    return [load_tensors(gpu, Weights(2 * MIB, seed), tensors) for seed in range(8)]


def test_a_kernel_that_clears_a_buffer_among_small_tensors_is_no_reader(host):
    workers = host.workers(2)
    for worker in workers:
        worker.run(load_tensors, ONE_EXTENT, [(0, EXTENT)])
        worker.block = worker.run(load_small_tensors)[-1]
        worker.run(make_tensors, worker.block, [(1536 * KIB, 64 * KIB)])
        worker.wait_shared(EXTENT + 8 * PAGE)
    for value in (0, 0, 7):
        worker.launch("store", worker.block + 1536 * KIB, 8 * KIB, value)
        worker.commit()
    assert worker.read(worker.block + 1536 * KIB, 8) == struct.pack("Q", 7)


def test_a_word_that_points_into_no_tensor_is_stale(host, worker):
    worker.run(free_tensors, worker.address, TENSORS[:1])
    for stale in (0, TENSORS[0][0]):
        worker.launch("store", worker.allocate_pinned(8), 1, worker.address + stale)
    assert cost(worker) == (0, 0)


def test_a_graph_may_write_where_a_tensor_was_freed_after_the_capture(host, worker):
    stream, offset = worker.stream(), TENSORS[1][0]
    worker.begin_capture(stream)
    worker.launch("store", worker.address + offset, SIZE // 8, 0, stream=stream)
    graph = worker.instantiate(worker.end_capture(stream))
    worker.run(free_tensors, worker.address, TENSORS[1:2])
    worker.replay(graph)
    worker.verify(worker.address, WEIGHTS.filled(offset, SIZE, 0), TENSORS)


@pytest.mark.parametrize("before", ["nothing", "an upload of its end", "a launch beside a capture"])
def test_a_new_tensor_on_freed_weights_is_private_before_any_launch(host, worker, before):
    cell, offset = worker.allocate_pinned(8), TENSORS[2][0]
    worker.poke(cell, worker.address + offset)
    worker.launch("store_indirect", cell, 0, 0)
    worker.run(free_tensors, worker.address, TENSORS[2:3])
    worker.run(make_tensors, worker.address, [(offset, 4 * MIB)])
    if before == "an upload of its end":
        worker.upload(worker.address, WEIGHTS, [(offset + 3 * MIB, MIB)])
    elif before == "a launch beside a capture":
        captured, other = worker.stream(), worker.stream()
        worker.begin_capture(captured, RELAXED)
        worker.launch("store_indirect", cell, 0, 0, stream=other)
        worker.end_capture(captured)
    worker.launch("store_indirect", cell, 4 * MIB // 8, 0)
    worker.verify(worker.address, WEIGHTS.filled(offset, 4 * MIB, 0), TENSORS)


@pytest.mark.parametrize("again", ["the model", "its state"])
def test_loading_the_same_weights_again_is_no_write(host, worker, again):
    if again == "the model":
        worker.run(free_tensors, worker.address, TENSORS)
        # transformers first takes one block of the model's size, and drops it.
        for change in (make_tensors, free_tensors):
            worker.run(change, worker.address, [(0, WEIGHTS.size)])
        worker.run(load_tensors, WEIGHTS, TENSORS, worker.address)
    else:
        worker.upload(worker.address, WEIGHTS, TENSORS)
    worker.launch("store", worker.allocate_pinned(8), 1, 0)
    assert (worker.counters().shared_bytes, cost(worker)) == (SHARED, (0, 0))
    worker.verify(worker.address, WEIGHTS, TENSORS)


@pytest.mark.parametrize("offset", [TENSORS[1][0] + 8 * MIB, TENSORS[2][0]], ids=["whole", "part"])
def test_one_other_bit_in_a_page_is_a_write(host, worker, offset):
    changed = WEIGHTS.flipped(offset)
    worker.upload(worker.address, changed, TENSORS)
    worker.verify(worker.address, changed, TENSORS)
    assert worker.counters().detaches == 1
    worker.wait_shared(SHARED)  # the page is offered again, with its new digest


def test_a_tensor_that_is_freed_before_the_settle_is_no_weights(host):
    worker = host.worker()
    address = worker.run(load_tensors, WEIGHTS, spans(0, WEIGHTS.size, EXTENT))
    worker.run(free_tensors, address, [(0, EXTENT)])
    assert worker.commit() == 2 * EXTENT
    wait_until(lambda: host.row(worker)["gpus"][0]["unshared"] == {"unused": EXTENT}, "the reason")


def test_status_says_whether_bounds_are_known(host):
    known, unknown = replica(host), host.replica(Weights(32 * MIB, seed=2))
    for worker, bounds in ((known, "tensors"), (unknown, "unknown")):
        assert host.wait_row(worker, state="ready")["gpus"][0]["bounds"] == bounds
    assert "bounds" not in host.cli("status").stdout  # they have cost nothing


@pytest.mark.parametrize("freed", ["by the driver", "as a tensor"])
def test_request_data_does_not_linger_in_the_pool(host, freed):
    """It is in enough tensors to pass for a model."""
    model, whole = Weights(32 * MIB), spans(0, 48 * MIB, 8 * MIB)
    worker = host.replica(model, mode="auto")
    for seed in (2, 3):
        assert worker.checksum(worker.address, model.size) == model.checksum()
        batch = Weights(48 * MIB, seed)
        address = worker.run(load_tensors, batch, whole)
        worker.wait_shared(model.size + batch.size)
        worker.run(free_tensors, address, whole)
        if freed == "by the driver":
            worker.free(address)
        host.wait_pool(pool_bytes=model.size)
    worker.free(worker.address)
    host.wait_pool(idle_bytes=model.size)
