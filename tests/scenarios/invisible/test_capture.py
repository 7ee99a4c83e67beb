"""Nothing that we do, on any thread, invalidates a stream capture in any mode."""

import ctypes
import threading

import pytest
from harness import MIB, QUIET, Result, Weights, assert_stays, wait_until

from .compare import SMALL, attempt, attribute, code, output, same

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
MODES = {"global": GLOBAL, "thread-local": THREAD_LOCAL, "relaxed": RELAXED}
BLOCKING, PER_THREAD = 0, 2
NOT_PERMITTED, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 800, 900, 901
# Enough for a settle to commit by itself.
MODEL = Weights(32 * MIB, seed=3)

each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def exchange_mode(gpu, mode):
    value = ctypes.c_int(mode)
    gpu.call("cuThreadExchangeStreamCaptureMode", ctypes.byref(value))
    return value.value


def launch_many(gpu, count, stream, *arguments):
    for _ in range(count):
        gpu.launch("checksum", *arguments, stream=stream)


def load_and_begin(gpu, stream, mode):
    address = gpu.load(MODEL)
    gpu.begin_capture(stream, mode)
    return address


@each_mode
def test_5000_launches_are_captured_while_a_settle_is_due(host, mode):
    worker = host.worker()
    stream, total = worker.stream(BLOCKING), worker.allocate_pinned(8)
    address = worker.run(load_and_begin, stream, mode)
    worker.run(launch_many, 5000, stream, address, 1, total)
    assert_stays(lambda: worker.counters().shared_bytes, QUIET)
    assert worker.commit() < 0
    worker.replay(worker.instantiate(worker.end_capture(stream)), stream)
    assert worker.peek(total) == 5000 * int.from_bytes(MODEL.read(0, 8), "little") % 2**64
    worker.wait_shared(MODEL.size)


def make_safe_calls(gpu, at):
    """Calls that a capture allows in any mode, and that give us the most to do."""
    side, seen = at["side"], {}
    seen["mode before"] = exchange_mode(gpu, GLOBAL)
    exchange_mode(gpu, seen["mode before"])
    seen["info"] = code(gpu, "cuMemGetInfo_v2", output(), output())
    seen["size"] = attribute(gpu, "range_size", at["unwritten"])
    seen["upload that matches"] = code(gpu, "cuMemcpyHtoDAsync_v2", *at["matching"], side)
    seen["upload that differs"] = code(gpu, "cuMemcpyHtoDAsync_v2", *at["differing"], side)
    seen["fill"] = code(gpu, "cuMemsetD8Async", at["unwritten"], 1, 4 * MIB, side)
    seen["launch"] = attempt(lambda: gpu.launch("store", at["unwritten"], 1, 5, stream=side))
    seen["read"] = attempt(lambda: gpu.launch("checksum", at["shared"], 1, at["sum"], stream=side))
    seen["export"] = code(gpu, "cuIpcGetMemHandle", bytes(64), at["unwritten"])
    seen["mode after"] = exchange_mode(gpu, seen["mode before"])
    return seen


def make_relaxed_calls(gpu, at):
    """Allocates and frees, as NCCL does inside a capture."""
    mode = exchange_mode(gpu, RELAXED)
    seen = [code(gpu, "cuMemFree_v2", gpu.allocate(12 * MIB)), code(gpu, "cuMemFree_v2", at["old"])]
    seen.append(code(gpu, "cuMemFreeAsync", gpu.get("cuMemAllocAsync", 12 * MIB, at["side"]), 2))
    return [*seen, exchange_mode(gpu, mode)]


def prepare(gpu, preloaded):
    at = {"side": gpu.stream(), "sum": gpu.allocate_pinned(8), "shared": gpu.load(SMALL)}
    gpu.function("store")
    gpu.checksum(at["shared"], 8)  # a kernel that is new to shared weights would wait for the end
    if preloaded:
        assert gpu.commit() == SMALL.size
    at["old"], at["unwritten"] = gpu.allocate(6 * MIB), gpu.allocate(14 * MIB)
    for name, weights, seed in (("matching", POOLED[0], 4), ("differing", POOLED[1], 9)):
        source = gpu.allocate_pinned(weights.size)
        Weights(weights.size, seed).write_to(source, 0, weights.size)
        at[name] = gpu.allocate(weights.size), source, weights.size
    return at


POOLED = [Weights(10 * MIB, seed=4), Weights(16 * MIB, seed=5), Weights(14 * MIB, seed=6)]


@each_mode
@pytest.mark.parametrize("thread", ["main", "other"], ids=["same thread", "another thread"])
def test_a_capture_survives_backing_attaching_pinning_and_freeing(host, mode, thread):
    neighbour = host.worker()
    for weights in POOLED:
        neighbour.share(weights)
    outcomes = []
    for preload in (False, True):
        worker = host.worker(preload=preload)
        stream, at = worker.stream(BLOCKING), worker.run(prepare, preload)
        worker.begin_capture(stream, mode)
        worker.launch("checksum", at["shared"], SMALL.size // 8, at["sum"], stream=stream)
        calls = make_relaxed_calls, make_safe_calls
        outcomes.append([worker.on(thread).run(function, at) for function in calls])
        graph = worker.end_capture(stream)
        worker.synchronize()
        worker.poke(at["sum"], 0)
        worker.replay(worker.instantiate(graph), stream)
        assert worker.peek(at["sum"]) == SMALL.checksum()
        worker.verify(at["matching"][0], POOLED[0])
        worker.verify(at["differing"][0], Weights(16 * MIB, seed=9))
        assert worker.read(at["unwritten"], 9) == bytes([5, 0, 0, 0, 0, 0, 0, 0, 1])
    assert outcomes[1] == outcomes[0]


def test_memory_that_is_freed_during_a_capture_comes_back_after_it(host):
    worker = host.worker()
    stream, address = worker.stream(), worker.allocate(MODEL.size)
    worker.begin_capture(stream, RELAXED)
    worker.free(address)
    worker.end_capture(stream)
    host.wait_used(0)


def capture_writes(gpu, address, stream):
    source = gpu.allocate_pinned(8)
    gpu.begin_capture(stream)
    gpu.call("cuMemcpyHtoDAsync_v2", address, source, 8, stream)
    gpu.call("cuMemsetD8Async", address + 8, 0, 8, stream)
    gpu.launch("store", address + 16, 1, 0, stream=stream)
    graph = gpu.instantiate(gpu.end_capture(stream))
    untouched = gpu.mismatch(address, SMALL)
    gpu.replay(graph, stream)
    return untouched, gpu.mismatch(address, SMALL.filled(0, 24, 0))


def test_captured_writes_into_shared_weights_happen_at_the_launch(host):
    neighbour = host.replica(SMALL)
    seen, _ = same(host, "shared", capture_writes, PER_THREAD, weights=SMALL)
    assert seen == (None, None)
    neighbour.verify(neighbour.address, SMALL)


def test_a_graph_follows_its_memory_through_remaps(host):
    host.replica(SMALL)
    worker = host.replica(SMALL)
    stream, total = worker.stream(), worker.allocate_pinned(8)
    worker.begin_capture(stream)
    worker.launch("checksum", worker.address, SMALL.size // 8, total, stream=stream)
    graph = worker.instantiate(worker.end_capture(stream))
    for weights in (SMALL, SMALL, SMALL.filled(0, 8, 0)):
        if weights is not SMALL:
            worker.fill(worker.address, 8, 0)
            worker.synchronize()
        worker.poke(total, 0)
        worker.replay(graph, stream)
        assert worker.peek(total) == weights.checksum()
        assert worker.commit() == SMALL.size


@each_mode
def test_a_write_into_shared_weights_waits_for_another_threads_capture(host, mode):
    worker = host.replica(SMALL)
    stream, side = worker.stream(), worker.stream()
    worker.begin_capture(stream, mode)
    write = worker.on("other").start.call("cuMemsetD8Async", worker.address, 0, 8, side)
    assert not write.done(0.2)
    assert worker.end_capture(stream)
    write.result()
    worker.synchronize()
    worker.verify(worker.address, SMALL.filled(0, 8, 0))


def test_on_the_capturing_thread_that_write_fails_and_the_capture_lives(host):
    worker = host.replica(SMALL)
    stream, side = worker.stream(), worker.stream()
    worker.begin_capture(stream)
    assert worker.run(code, "cuMemsetD8Async", worker.address, 0, 8, side) == NOT_PERMITTED
    assert worker.lines("a stream capture is open") and worker.end_capture(stream)
    worker.verify(worker.address, SMALL)


def make_unsafe_call(gpu, address, call, mode, thread_mode, elsewhere):
    stream, seen = gpu.stream(), []
    arguments = {
        "cuMemAlloc_v2": (output(), SMALL.size),
        "cuMemAllocAsync": (output(), SMALL.size, gpu.stream()),
        "cuMemFree_v2": (address,),
    }[call]

    def make_call():
        gpu.join_context()
        before = exchange_mode(gpu, thread_mode)
        seen.append(code(gpu, call, *arguments))
        exchange_mode(gpu, before)

    gpu.begin_capture(stream, mode)
    if elsewhere:
        thread = threading.Thread(target=make_call)
        thread.start()
        thread.join()
    else:
        make_call()
    return *seen, code(gpu, "cuStreamEndCapture", stream, output())


def make_unsafe_calls(gpu, call):
    cases = [(m, t, e) for m in MODES.values() for t in MODES.values() for e in (False, True)]
    return {case: make_unsafe_call(gpu, gpu.allocate(4 * MIB), call, *case) for case in cases}


@pytest.mark.parametrize("call", ["cuMemAlloc_v2", "cuMemAllocAsync", "cuMemFree_v2"])
def test_the_programs_own_unsafe_calls_are_refused_just_where_the_driver_refuses(host, call):
    expected = host.worker(preload=False).run(make_unsafe_calls, call)
    assert set(expected.values()) == {(0, 0), (CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED)}
    assert host.worker().run(make_unsafe_calls, call) == expected


def capture_until(gpu, flag):
    stream, total, count = gpu.stream(), gpu.allocate_pinned(8), 0
    while not gpu.peek(flag):
        gpu.begin_capture(stream, count % 3)
        gpu.launch("checksum", total, 1, total, stream=stream)
        gpu.call("cuGraphDestroy", gpu.end_capture(stream))
        count += 1
        threading.Event().wait(0.002)
    return count


def churn(gpu, rounds):
    exchange_mode(gpu, RELAXED)
    stream = gpu.stream()
    for seed in range(rounds):
        weights = Weights(4 * MIB, seed)
        address = gpu.load(weights, stream=stream)
        assert gpu.commit() >= weights.size
        gpu.call("cuMemsetD8Async", address, 0, 8, stream)
        gpu.synchronize(stream)
        gpu.free(address)


def test_captures_begin_and_end_while_another_thread_settles_detaches_and_frees(host):
    worker = host.worker()
    flag = worker.allocate_pinned(8)
    worker.function("checksum")
    capturing = worker.on("capturer").start.run(capture_until, flag)
    worker.run(churn, 15)
    worker.poke(flag, 1)
    assert capturing.result() > 0 and worker.counters().detaches == 15


def abandon(gpu, how):
    stream = gpu.stream()
    gpu.begin_capture(stream)
    if how == "invalidated":
        assert code(gpu, "cuCtxSynchronize") == CAPTURE_UNSUPPORTED
        assert code(gpu, "cuStreamEndCapture", stream, output()) == CAPTURE_INVALIDATED
    elif how == "stream destroyed":
        gpu.call("cuStreamDestroy_v2", stream)
    elif how == "begun twice":
        assert code(gpu, "cuStreamBeginCapture_v2", stream, 0) != Result.SUCCESS
        gpu.end_capture(stream)
    else:
        gpu.call("cuDevicePrimaryCtxReset_v2", 0)
        gpu.use(0)


@pytest.mark.parametrize("how", ["invalidated", "stream destroyed", "begun twice", "context reset"])
def test_sharing_goes_on_after_a_capture_that_ends_badly(host, how):
    host.require_simulator("NVIDIA leaves some of these undefined")
    worker = host.worker()
    worker.run(abandon, how)
    worker.share(SMALL)
    wait_until(lambda: worker.counters().shared_bytes == SMALL.size, "the weights to be shared")
