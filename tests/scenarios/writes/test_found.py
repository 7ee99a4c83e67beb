"""Weights that kernels made are shared without a call to the API, and nothing else is."""

import itertools
import time

from harness import MIB, PAGE, Weights

from .engine import free_tensors, launch_in_product, load_tensors, make_tensors
from .made import (
    MADE,
    TENSOR,
    TENSORS,
    events,
    has_stopped_listening,
    make,
    read,
    serve_until,
    write_zero,
)

BUFFER = Weights(8 * MIB, seed=2)
# Its first page is not all its own.
IN_BUFFER = (MIB, 7 * MIB)
# Each look or settle of ours makes some of these calls, and the tests' requests make none.
OUR_CALLS = ("cuCtxSynchronize", "cuMemcpyDtoHAsync", "cuMemSetAccess")


def maker(host, name, **options):
    trace = host.root / f"{name}.jsonl"
    worker = host.worker(trace=trace, **options)
    worker.trace, worker.address = trace, worker.run(make)
    return worker


def read_all(*workers):
    for worker in workers:
        worker.run(read, worker.address)


def digested(worker):
    return sum(look["digested_bytes"] for look in events(worker.trace, "look"))


def heard(worker):
    return sum(look["launches"] for look in events(worker.trace, "look"))


def serve_until_shared(size, *workers):
    serve_until(
        lambda: read_all(*workers),
        lambda: all(worker.counters().shared_bytes == size for worker in workers),
        f"{size} bytes to be shared",
    )


def test_they_end_as_one_copy_and_each_later_write_stays_right(host):
    neighbour, worker = maker(host, "neighbour"), maker(host, "worker")
    serve_until_shared(MADE.size, neighbour, worker)
    host.wait_used(MADE.size)
    host.wait_row(worker, state="ready")
    cell, stream, expected = worker.allocate_pinned(8), worker.stream(), MADE

    def same_bytes_and_then_others(at):
        """The first launch would pass a trial."""
        worker.launch("store", at, 1, int.from_bytes(worker.read(at, 8), "little"))
        worker.commit()
        worker.launch("store", at, 1, 0)

    def in_graph(at):
        worker.begin_capture(stream)
        worker.launch("store_at", at, 0, 0, stream=stream)
        worker.replay(worker.instantiate(worker.end_capture(stream)))

    def as_new_tensor(at):
        tensor = [((at - worker.address) // TENSOR * TENSOR, TENSOR)]
        worker.run(free_tensors, worker.address, tensor)
        worker.run(make_tensors, worker.address, tensor)
        worker.poke(cell, at)
        worker.launch("store_indirect", cell, 1, 0)

    writes = [
        same_bytes_and_then_others,
        in_graph,
        as_new_tensor,
        lambda at: worker.write(at, bytes(8)),
        lambda at: worker.fill(at, 8, 0),
    ]
    for write, (offset, _) in zip(writes, TENSORS, strict=False):
        before, detaches = worker.commit(), worker.counters().detaches
        write(worker.address + offset + PAGE)
        expected = expected.filled(offset + PAGE, 8, 0)
        assert worker.counters().detaches > detaches, "the write had nothing to fear"
        assert worker.commit() < before
    worker.verify(worker.address, expected)
    neighbour.verify(neighbour.address, MADE)


def test_replicas_that_find_them_in_different_steps_end_as_one_copy(host):
    """As the experts of a mixture are, or any weights on a busy host."""
    at_once = maker(host, "at once")
    in_steps = maker(host, "in steps")

    def request():
        read_all(at_once)
        if at_once.counters().shared_bytes == MADE.size:
            is_first_step = not in_steps.counters().shared_bytes
            in_steps.run(read, in_steps.address, TENSORS[:-1] if is_first_step else TENSORS)

    serve_until(request, lambda: in_steps.counters().shared_bytes == MADE.size, "both steps")
    host.wait_used(MADE.size)
    in_steps.verify(in_steps.address, MADE)


def test_weights_that_are_written_in_place_are_found_again_also_by_a_graph(host):
    worker = maker(host, "worker")
    stream = worker.stream()
    read_all(worker)
    worker.begin_capture(stream)
    worker.run(read, worker.address, TENSORS, stream)
    graph = worker.instantiate(worker.end_capture(stream))
    for _ in range(2):
        serve_until(
            lambda: worker.replay(graph),
            lambda: worker.counters().shared_bytes == MADE.size,
            "the weights to be found",
        )
        worker.run(write_zero, worker.address + TENSOR)
        assert worker.counters().shared_bytes < MADE.size
    worker.verify(worker.address, MADE)


def test_what_a_lone_process_has_found_stays_writable(host):
    worker = maker(host, "lone", mode="auto")
    serve_until(lambda: read_all(worker), lambda: worker.counters().shared_bytes, "an offer")
    worker.store_unseen(worker.address, 1, 0)
    assert worker.read(worker.address, 8) == bytes(8)


def make_lookalikes(gpu):
    """Each is equal in every process. Gives the worker the request that uses them all."""
    kinds = "idle cache unknown hidden sparse uploaded copied workspace".split()
    contents = {"sparse": BUFFER.filled(2 * PAGE, PAGE, 0)}
    at = {k: make(gpu, contents.get(k, BUFFER), [IN_BUFFER]) + IN_BUFFER[0] for k in kinds}
    cell, stream, numbers = gpu.allocate_pinned(8), gpu.stream(), itertools.count()
    gpu.poke(cell, at["hidden"])
    read(gpu, at["uploaded"], [(0, 8)])
    gpu.begin_capture(stream)
    gpu.call("cuMemcpyDtoDAsync_v2", at["copied"], at["idle"], 8, stream)
    for static_input in ("uploaded", "copied"):
        read(gpu, at[static_input], [(0, 8)], stream)
    graph = gpu.instantiate(gpu.end_capture(stream))

    def request():
        """Only the write that no argument shows changes a byte."""
        write_zero(gpu, at["cache"])
        gpu.launch("store_at", at["unknown"], 0, 7)
        gpu.launch("store_indirect", cell, 1, next(numbers))
        gpu.write(at["uploaded"], bytes(8))
        gpu.replay(graph)
        workspace = (at["workspace"], IN_BUFFER[1])
        product = ("store", at["workspace"], 1, 7)
        launch_in_product(gpu, "cublasSgemm_v2", (cell, cell, cell), *product, workspace=workspace)
        for kind in ("cache", "unknown", "hidden", "sparse", "workspace"):
            read(gpu, at[kind], [(0, 8)])
        gpu.synchronize()

    gpu.use_lookalikes = request
    request()


def use_lookalikes(gpu):
    gpu.use_lookalikes()


def test_caches_static_inputs_and_workspaces_stay_private_though_equal(host):
    workers = [maker(host, name) for name in ("first", "second")]
    for worker in workers:
        worker.run(make_lookalikes)

    def request():
        read_all(*workers)
        for worker in workers:
            worker.run(use_lookalikes)

    def decided(worker):
        return events(worker.trace, "found") and has_stopped_listening(worker.trace)

    serve_until(request, lambda: all(map(decided, workers)), "every tensor to be decided")
    for worker in workers:
        worker.wait_shared(MADE.size)
        found = events(worker.trace, "found")
        assert all(0 <= event["address"] - worker.address < MADE.size for event in found)


def test_a_large_upload_while_serving_is_an_input_until_its_use_shows_otherwise(host):
    model, upload = Weights(32 * MIB, seed=3), Weights(36 * MIB, seed=4)
    worker, whole = host.replica(model), [(0, upload.size)]
    worker.checksum(worker.address, model.size)
    uploaded = []
    for contents in (upload, Weights(upload.size, seed=5)):
        worker.wait_settle(lambda c=contents: uploaded.append(worker.run(load_tensors, c, whole)))
    assert worker.counters().shared_bytes == model.size
    serve_until(
        lambda: worker.run(read, uploaded[0], whole),
        lambda: worker.counters().shared_bytes > model.size,
        "the one that is read to be shared",
    )
    worker.memory_info()  # settles
    assert worker.counters().shared_bytes == model.size + upload.size


def test_looking_stops_when_there_is_nothing_new(host):
    worker, unasked = maker(host, "worker"), maker(host, "unasked", find="uploads")
    idle_cache = Weights(64 * MIB, seed=2)
    worker.run(make, idle_cache, [(0, idle_cache.size)])

    def serve(condition, what):
        serve_until(lambda: read_all(worker, unasked), condition, what)

    def our_work():
        calls = host.driver_statistics(worker)["calls"]
        return events(worker.trace, "look"), [calls.get(name) for name in OUR_CALLS]

    serve(lambda: events(worker.trace, "found") and has_stopped_listening(worker.trace), "the end")
    worker.wait_shared(MADE.size)
    work, end = our_work(), time.monotonic() + 4
    serve(lambda: time.monotonic() > end, "some more periods")
    assert our_work() == work
    # Two looks, in which the pages between tensors may count twice. No look at the cache.
    assert 2 * MADE.size <= digested(worker) <= 2 * MADE.size + 2 * 4 * PAGE
    assert (events(unasked.trace, "look"), unasked.counters().shared_bytes) == ([], 0)


def test_a_look_is_paid_for_by_the_time_that_it_took_many_times_over(host):
    host.require_simulator("slows a look down")
    worker = maker(host, "worker", sim={"delay": "cuMemcpyDtoHAsync:3:130"})

    def rounds():
        """The events from a digest up to the end of listening, and those after it."""
        looks = events(worker.trace, "look")
        looks = list(itertools.dropwhile(lambda look: not look["digested_bytes"], looks))
        end = next((i + 1 for i, look in enumerate(looks) if not look["listening"]), len(looks))
        return looks[:end], looks[end:]

    serve_until(lambda: read_all(worker), lambda: digested(worker) >= MADE.size, "the first look")
    worker.run(free_tensors, worker.address, TENSORS)
    worker.run(make_tensors, worker.address, TENSORS)
    serve_until(lambda: read_all(worker), lambda: rounds()[1], "listening to the new tensors")
    first, (resumed, *_) = rounds()
    cost, period = sum(look["cost"] for look in first), 1_000_000
    assert cost > 100_000, "it has to outlast the time in which new tensors are noticed"
    assert resumed["time"] - (first[0]["time"] - period) > 64 * cost


def read_by_a_kernel_whose_name_tells_nothing(gpu, address):
    for offset, _ in TENSORS:
        gpu.checksum(address + offset, 8)


def test_they_are_found_under_a_reader_that_only_its_first_use_clears(host):
    workers = [maker(host, name, mode="auto") for name in ("neighbour", "worker")]

    def request():
        for worker in workers:
            worker.run(read_by_a_kernel_whose_name_tells_nothing, worker.address)

    serve_until(request, lambda: host.used() == MADE.size, "one copy")
    request()
    host.wait_one_copy(MADE, *((worker, worker.address) for worker in workers))


def test_what_such_a_kernel_keeps_writing_with_equal_bytes_is_not_found(host):
    worker = maker(host, "worker")

    def request():
        for offset, _ in TENSORS:
            worker.launch("store", worker.address + offset, 1, 7)
        read_all(worker)

    serve_until(request, lambda: has_stopped_listening(worker.trace), "the end of listening")
    assert not events(worker.trace, "found")
