"""Queued work, captures, pools and peers, where the conformance suite does not reach."""

import ctypes
import signal
import struct
import sys

from harness import MIB, PAGE, ROOT, Result, fails_with
from sim_calls import READ_WRITE, bare, code, map_new, set_access

INVALID_CONTEXT = 201
CAPTURE_UNJOINED = 904


def unmap_under_a_fill(gpu):
    address, stream = map_new(gpu, PAGE), gpu.stream()
    flag = gpu.spin(stream)
    gpu.call("cuMemsetD8Async", address, 1, 8, stream)
    gpu.call("cuMemUnmap", address, PAGE)
    gpu.poke(flag, 1)
    return code(gpu, "cuCtxSynchronize")


def test_unmapping_under_queued_work_is_a_fault(host):
    worker = bare(host)
    assert worker.run(unmap_under_a_fill) == Result.ILLEGAL_ADDRESS
    assert host.driver_statistics(worker)["faults"] == 1


def test_a_drain_lasts_until_another_launch_frees_a_kernel(host):
    worker = bare(host)
    flag = worker.spin(worker.stream())
    drain = worker.on("drainer").start.synchronize()
    assert not drain.done(0.2)
    worker.launch("store", flag, 1, 1, stream=worker.stream())
    drain.result()


def test_the_legacy_stream_waits_for_blocking_streams_only(host):
    worker = bare(host)
    address = worker.allocate(8)
    worker.spin(worker.stream())
    worker.read(address, 8)
    blocking = worker.stream(0)
    flag = worker.spin(blocking)
    worker.launch("store", address, 1, 5, stream=blocking)
    read = worker.on("reader").start.read(address, 8)
    assert not read.done(0.2)
    worker.poke(flag, 1)
    assert read.result() == struct.pack("Q", 5)


def test_events_and_values_order_streams(host):
    worker = bare(host)
    word, first, second = worker.allocate_pinned(16), worker.stream(), worker.stream()
    event, equal = worker.get("cuEventCreate", 0), 1
    worker.call("cuStreamWaitValue32_v2", first, word, 3, equal)
    worker.call("cuEventRecord", event, first)
    worker.call("cuStreamWaitEvent", second, event, 0)
    worker.call("cuStreamWriteValue64_v2", second, word + 8, 9, 0)
    wait = worker.on("waiter").start.synchronize(second)
    assert not wait.done(0.2)
    assert worker.run(code, "cuEventQuery", event) == Result.NOT_READY
    worker.poke(word, 3)
    wait.result()
    assert worker.peek(word + 8) == 9


def capture_with_a_branch(gpu, word, joins):
    main, side, event = gpu.stream(), gpu.stream(), gpu.get("cuEventCreate", 0)
    gpu.begin_capture(main)
    gpu.launch("store", word, 1, 5, stream=main)
    gpu.call("cuEventRecord", event, main)
    gpu.call("cuStreamWaitEvent", side, event, 0)
    gpu.launch("add_value", word, 1, 2, stream=side)
    if joins:
        gpu.call("cuEventRecord", event, side)
        gpu.call("cuStreamWaitEvent", main, event, 0)
    return gpu.end_capture(main)


def test_a_capture_follows_events_and_must_be_joined(host):
    worker = bare(host)
    word = worker.allocate_pinned(8)
    with fails_with(CAPTURE_UNJOINED):
        worker.run(capture_with_a_branch, word, False)
    worker.replay(worker.instantiate(worker.run(capture_with_a_branch, word, True)))
    assert worker.peek(word) == 7


def fill_node(address, value):
    return struct.pack("QQIIQQ", address, 0, value, 4, 2, 1)


def run_edited_graph(gpu, word):
    """Returns the word after each of three launches."""
    graph = gpu.get("cuGraphCreate", 0)
    last, first = (
        gpu.get("cuGraphAddMemsetNode", graph, 0, 0, fill_node(word, value), gpu.context)
        for value in (1, 2)
    )
    gpu.call("cuGraphAddDependencies", graph, *(struct.pack("Q", n) for n in (first, last)), 1)
    executable, seen = gpu.instantiate(graph), []
    for edit in (
        ("cuGraphMemsetNodeSetParams", last, fill_node(word, 9)),
        ("cuGraphExecMemsetNodeSetParams", executable, last, fill_node(word, 3), gpu.context),
        ("cuGraphNodeSetEnabled", executable, last, 0),
    ):
        gpu.call(*edit)
        gpu.replay(executable)
        seen.append(ctypes.c_uint32.from_address(word + 4).value)
    return seen


def test_an_executable_graph_follows_its_edges_and_only_its_own_edits(host):
    worker = bare(host)
    assert worker.run(run_edited_graph, worker.allocate_pinned(8)) == [1, 3, 2]


def test_a_pool_reuses_in_stream_order_and_gives_back_at_a_synchronisation(host):
    worker, size = bare(host), 16 * MIB
    stream, other = worker.stream(), worker.stream()
    flag = worker.spin(stream)
    first = worker.get("cuMemAllocAsync", size, stream)
    worker.call("cuMemFreeAsync", first, stream)
    second = worker.get("cuMemAllocAsync", size, other)
    assert second != first
    assert worker.get("cuMemAllocAsync", size, stream) == first
    for address in (first, second):
        worker.call("cuMemFreeAsync", address, stream)
    assert host.used() == 2 * size
    worker.poke(flag, 1)
    worker.synchronize(stream)
    assert host.used() == 0


def test_a_reset_frees_ordinary_memory_only(host):
    worker = bare(host)
    worker.allocate(16 * MIB)
    worker.allocate(100)
    worker.run(map_new, PAGE)
    worker.call("cuDevicePrimaryCtxReset_v2", 0)
    assert host.used() == PAGE


def test_peer_access_covers_ordinary_memory_but_no_mapping(host):
    host.configure(gpus=2)
    worker = bare(host)
    owner = worker.get("cuCtxGetCurrent")
    ordinary, granted = worker.allocate(PAGE), worker.run(map_new, PAGE)
    forgotten = worker.run(map_new, PAGE)
    worker.run(set_access, granted, PAGE, READ_WRITE, 1)
    worker.use(1)
    worker.call("cuCtxEnablePeerAccess", owner, 0)
    worker.checksum(ordinary, 8)
    worker.checksum(granted, 8)
    with fails_with(Result.ILLEGAL_ADDRESS):
        worker.checksum(forgotten, 8)


def add_through_bindings(gpu):
    sys.path.insert(0, str(ROOT / "build/python-cuda"))
    from cuda.bindings import driver

    def check(result, *values):
        assert result == driver.CUresult.CUDA_SUCCESS
        return values[0] if values else None

    address = check(*driver.cuMemAlloc(8))
    check(*driver.cuMemcpyHtoD(address, struct.pack("Q", 40), 8))
    arguments = ((int(address), 1, 2), (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t))
    kernel = driver.CUfunction(gpu.function("add_value"))
    check(*driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0))
    return gpu.read(int(address), 8)


def test_nvidias_python_bindings_allocate_upload_and_launch(host):
    assert bare(host).run(add_through_bindings) == struct.pack("Q", 42)


def test_an_event_is_destroyed_only_with_a_context(host):
    worker = bare(host)
    event = worker.get("cuEventCreate", 0)
    worker.call("cuCtxSetCurrent", None)
    with fails_with(INVALID_CONTEXT):
        worker.call("cuEventDestroy_v2", event)


def test_pushing_a_destroyed_context_aborts(host):
    worker = bare(host)
    context = worker.get("cuCtxCreate_v2", 0, 0)
    worker.call("cuCtxDestroy_v2", context)
    worker.start.call("cuCtxPushCurrent_v2", context)
    assert worker.wait() == -signal.SIGABRT
