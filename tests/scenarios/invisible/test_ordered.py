"""Stream-ordered allocations are shared while a process loads, and keep their meaning."""

import struct

import pytest
from harness import MIB, PAGE, Result, Weights, assert_stays
from harness.driver import words

from .compare import SMALL, attribute, code, output

PER_THREAD = 2
RELEASE_THRESHOLD = 4
NAMES = ("context", "memory_type", "range_size", "is_legacy_ipc_capable", "access_flags")


def load_in_order(gpu, stream, symbol="cuMemAllocAsync", *pool):
    address = gpu.get(symbol, SMALL.size, *pool, stream)
    gpu.upload(address, SMALL, stream=stream or None)
    return address


@pytest.mark.parametrize("way", ["legacy stream", "own stream", "per thread", "default pool"])
def test_replicas_share_weights_in_stream_ordered_memory(host, way):
    loads = []
    for worker in host.workers(2):
        how = {
            "legacy stream": (0,),
            "own stream": (worker.stream(),),
            "per thread": (PER_THREAD, "cuMemAllocAsync_ptsz"),
            "default pool": (0, "cuMemAllocFromPoolAsync", worker.get("cuDeviceGetMemPool", 0)),
        }[way]
        loads.append((worker, worker.run(load_in_order, *how)))
        worker.commit()
    host.wait_one_copy(SMALL, *loads)
    assert worker.counters().skipped_bytes == SMALL.size


def describe(gpu):
    address = load_in_order(gpu, 0)
    seen = [attribute(gpu, name, address + MIB) for name in NAMES]
    seen.append(attribute(gpu, "pool", address) == gpu.get("cuDeviceGetDefaultMemPool", 0))
    seen.append(code(gpu, "cuIpcGetMemHandle", bytes(64), address))
    gpu.call("cuDevicePrimaryCtxReset_v2", 0)
    gpu.use(0)
    return [*seen, gpu.mismatch(address, SMALL), code(gpu, "cuMemFree_v2", address)]


def test_it_looks_like_the_pools_memory_and_outlives_its_context(host):
    host.require_simulator("what a reset does to a pool is not documented")
    worker = host.worker()
    assert worker.run(describe) == host.worker(preload=False).run(describe)
    assert worker.counters().uploaded_bytes == SMALL.size
    host.wait_used(0)


@pytest.mark.parametrize("preload", [False, True], ids=["bare", "preloaded"])
@pytest.mark.parametrize("allocator", ["cuMemAllocAsync", "cuMemAlloc_v2"])
def test_a_free_returns_at_once_and_takes_effect_in_stream_order(host, preload, allocator):
    worker = host.worker(preload=preload, linger=0)
    stream, total = worker.stream(), worker.allocate_pinned(8)
    address = worker.run(load_in_order, stream, allocator)
    worker.checksum(address, 8, stream)
    if preload:
        assert worker.commit() == SMALL.size
    flag = worker.spin(stream)
    worker.launch("checksum", address, SMALL.size // 8, total, stream=stream)
    worker.call("cuMemFreeAsync", address, stream)
    assert worker.run(code, "cuMemFreeAsync", address, stream) == Result.INVALID_VALUE
    assert_stays(host.used, 0.3)
    second = worker.allocate(SMALL.size)
    assert second != address
    worker.poke(flag, 1)
    worker.fill(second, SMALL.size, 0)
    worker.synchronize()
    assert worker.peek(total) == SMALL.checksum()
    host.wait_used(SMALL.size)


@pytest.mark.parametrize("preload", [False, True], ids=["bare", "preloaded"])
def test_a_plain_free_of_it_does_not_wait_for_the_gpu(host, preload):
    worker = host.worker(preload=preload, linger=0)
    address = worker.run(load_in_order, 0)
    worker.synchronize()
    flag = worker.spin(worker.stream())
    worker.free(address)
    worker.poke(flag, 1)
    worker.synchronize()
    host.wait_used(0)


def reuse_a_small_card(gpu):
    stream = gpu.stream()
    for _ in range(12):
        address = gpu.get("cuMemAllocAsync", 40 * MIB, stream)
        gpu.launch("store", address, 1, 0, stream=stream)
        gpu.call("cuMemFreeAsync", address, stream)
    gpu.synchronize()


@pytest.mark.parametrize("preload", [False, True], ids=["bare", "preloaded"])
def test_what_a_stream_has_freed_is_there_for_its_next_allocation(host, preload):
    host.configure(memory=64 * MIB)
    host.worker(preload=preload).run(reuse_a_small_card)


def fill_the_pools_cache(gpu, size=8 * MIB):
    keep_all = struct.pack("Q", 2**64 - 1)
    gpu.call("cuMemPoolSetAttribute", gpu.get("cuDeviceGetMemPool", 0), RELEASE_THRESHOLD, keep_all)
    for count in (1, 10):
        for address in [gpu.get("cuMemAllocAsync", size, 0) for _ in range(count)]:
            gpu.call("cuMemFreeAsync", address, 0)
        gpu.synchronize()


@pytest.mark.parametrize("call", [("cuMemAllocAsync", 0), ("cuMemAlloc_v2",)], ids=str)
def test_what_the_pool_has_cached_is_room_for_a_larger_allocation(host, call):
    host.configure(memory=SMALL.size + 96 * MIB)
    worker = host.replica(SMALL)
    worker.run(fill_the_pools_cache)
    worker.fill(worker.get(call[0], 40 * MIB, *call[1:]), 40 * MIB, 0)
    worker.verify(worker.address, SMALL)


@pytest.mark.parametrize("is_current", [True, False], ids=["current", "not current"])
def test_what_a_pool_of_the_programs_own_has_cached_is_room_too(host, is_current):
    host.configure(memory=96 * MIB)
    worker = host.worker()
    properties = struct.pack("iiii", 1, 0, 1, 0).ljust(88, b"\0")
    gone, pool = (worker.get("cuMemPoolCreate", properties) for _ in range(2))
    worker.call("cuMemPoolDestroy", gone)
    worker.call("cuDeviceSetMemPool", 0, pool)
    worker.run(fill_the_pools_cache)
    if not is_current:
        worker.call("cuDeviceSetMemPool", 0, worker.get("cuDeviceGetDefaultMemPool", 0))
    worker.fill(worker.allocate(40 * MIB), 40 * MIB, 0)


def test_the_pool_keeps_its_cache_until_a_write_to_shared_weights_needs_the_room(host):
    host.configure(memory=SMALL.size + 12 * PAGE)
    host.replica(SMALL)
    worker = host.worker()
    worker.run(fill_the_pools_cache, PAGE)
    address = worker.share(SMALL)
    assert "cuMemPoolTrimTo" not in host.driver_statistics(worker)["calls"]
    worker.fill(address, SMALL.size, 0)
    assert not host.card.statistics()["host_backed"]["used"]


def test_what_the_pool_has_cached_is_room_for_what_only_has_a_neighbours_size(host):
    host.configure(memory=SMALL.size + 12 * PAGE)
    host.replica(SMALL, model="other")
    worker = host.worker()
    worker.run(fill_the_pools_cache, PAGE)
    different = Weights(SMALL.size, seed=77)
    worker.verify(worker.load(different), different)
    assert not host.card.statistics()["host_backed"]["used"]


@pytest.mark.slow
def test_what_a_stream_frees_behind_a_long_queue_is_there_for_its_next_allocation(host):
    host.configure(memory=SMALL.size + 64 * MIB)
    worker = host.replica(SMALL)
    stream = worker.stream()
    address = worker.get("cuMemAllocAsync", 40 * MIB, stream)
    flag = worker.spin(stream)
    worker.call("cuMemFreeAsync", address, stream)
    again = worker.start.get("cuMemAllocAsync", 40 * MIB, stream)
    worker.wait_line("an allocation waits")
    worker.on("other").poke(flag, 1)
    assert again.result()


def ours(worker):
    counters = worker.counters()
    return counters.private_bytes + counters.deferred_bytes + counters.shared_bytes


def test_small_steady_state_and_own_pool_allocations_are_the_drivers(host):
    worker = host.worker()
    pool = worker.get("cuMemPoolCreate", struct.pack("iiii", 1, 0, 1, 0).ljust(88, b"\0"))
    worker.get("cuMemAllocAsync", 4 * MIB - 1, 0)
    worker.get("cuMemAllocFromPoolAsync", SMALL.size, pool, 0)
    assert ours(worker) == 0
    worker.get("cuMemAllocAsync", 4 * MIB, 0)
    assert ours(worker) == 4 * MIB
    worker.share(SMALL)
    worker.call("cuMemFreeAsync", worker.run(load_in_order, 0), 0)  # might have been a load
    address = worker.run(load_in_order, 0)
    assert ours(worker) == 4 * MIB + SMALL.size
    worker.verify(address, SMALL)
    worker.call("cuMemFreeAsync", address, 0)


def allocate_in_a_graph(gpu):
    stream, total = gpu.stream(), gpu.allocate_pinned(8)
    outside = gpu.allocate(SMALL.size)
    gpu.begin_capture(stream)
    address = gpu.get("cuMemAllocAsync", SMALL.size, stream)
    gpu.launch("store", address, 4, 3, stream=stream)
    gpu.launch("checksum", address, 4, total, stream=stream)
    gpu.call("cuMemFreeAsync", address, stream)
    refused = code(gpu, "cuMemFreeAsync", outside, stream)
    graph = gpu.end_capture(stream)
    nodes = output()
    gpu.call("cuGraphGetNodes", graph, None, nodes)
    gpu.replay(gpu.instantiate(graph), stream)
    return nodes._obj.value, gpu.peek(total), refused


def test_a_captured_allocation_is_the_graphs(host):
    worker = host.worker()
    seen = worker.run(allocate_in_a_graph)
    assert seen == host.worker(preload=False).run(allocate_in_a_graph)
    assert seen[0] == 4 and ours(worker) == SMALL.size


THRESHOLD, RESERVED, RESERVED_HIGH, USED, USED_HIGH = range(4, 9)  # CUmemPool_attribute


def follow_the_pool(gpu, threshold):
    """Every attribute after each step."""
    pool, seen = gpu.get("cuDeviceGetDefaultMemPool", gpu.device), []

    def note():
        gpu.synchronize()
        values = [0] * 9
        for name in range(1, 9):
            gpu.call("cuMemPoolGetAttribute", pool, name, value := output())
            values[name] = value._obj.value
        seen.append(values[1:])
        return values[RESERVED] - values[USED]

    gpu.call("cuMemPoolSetAttribute", pool, THRESHOLD, words(threshold))
    gpu.call("cuMemFreeAsync", gpu.get("cuMemAllocAsync", 2 * MIB, 0), 0)
    note()
    small = gpu.get("cuMemAllocAsync", 2 * MIB, 0)
    first, second = load_in_order(gpu, 0), load_in_order(gpu, 0)
    note()
    gpu.call("cuMemFreeAsync", first, 0)
    note()
    for mark in (USED_HIGH, RESERVED_HIGH):
        gpu.call("cuMemPoolSetAttribute", pool, mark, words(0))
    unused = note()
    # Programs add the unused reserve to free memory.
    assert unused + gpu.memory_info()[0] <= gpu.memory_info()[1] - SMALL.size - 2 * MIB
    gpu.call("cuMemFreeAsync", small, 0)
    gpu.call("cuMemFreeAsync", second, 0)
    note()
    gpu.call("cuMemPoolTrimTo", pool, 0)
    note()
    return seen


@pytest.mark.either_gpu
@pytest.mark.parametrize("threshold", [0, 2**64 - 1], ids=["releasing", "keeping"])
def test_every_attribute_of_the_pool_reads_as_without_the_preload(host, threshold):
    host.require_simulator("a real pool reserves in larger steps")
    bare = host.worker(preload=False)
    expected = bare.run(follow_the_pool, threshold)
    bare.kill()
    worker = host.worker()
    assert worker.run(follow_the_pool, threshold) == expected
    assert worker.counters().uploaded_bytes >= 2 * SMALL.size


def test_what_the_pool_has_cached_is_room_for_a_buffer_of_a_neighbours_size(host):
    own = Weights(12 * MIB, seed=5)
    host.configure(memory=SMALL.size + own.size + 12 * PAGE)
    host.replica(SMALL, model="other")
    worker = host.replica(own)
    worker.run(fill_the_pools_cache, PAGE)
    worker.checksum(worker.allocate(SMALL.size), SMALL.size)
    assert not host.card.statistics()["host_backed"]["used"]
