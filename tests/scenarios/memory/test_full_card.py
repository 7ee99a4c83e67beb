"""Idle weights never stand in the way of an allocation."""

import signal
import struct
import time

import pytest
from harness import EXTENT, MIB, Result, Weights, fails_with, wait_until

WEIGHTS = Weights(2 * EXTENT)
OTHER = Weights(WEIGHTS.size, seed=2)
CARD = WEIGHTS.size + 16 * MIB
DEATH_NOTICE_LAG = 0.1


def large(gpu):
    gpu.allocate(100 * MIB)


def small(gpu):
    for _ in range(50):
        gpu.allocate(2 * MIB)


def pitched(gpu):
    gpu.get("cuMemAllocPitch_v2", gpu.keep(bytes(8)), 100 * 1024, 1024, 4)


def virtual(gpu):
    pinned, device = 1, 1
    gpu.get("cuMemCreate", 100 * MIB, struct.pack("IIIIQQ", pinned, 0, device, 0, 0, 0), 0)


def stream_ordered(gpu):
    gpu.get("cuMemAllocAsync", 100 * MIB, 0)
    gpu.synchronize()


def from_a_pool(gpu):
    gpu.get("cuMemAllocFromPoolAsync_ptsz", 100 * MIB, gpu.get("cuDeviceGetDefaultMemPool", 0), 0)
    gpu.synchronize()


@pytest.mark.parametrize("allocator", [large, small, pitched, virtual, stream_ordered, from_a_pool])
def test_any_allocator_evicts_idle_extents(host, allocator):
    host.configure(memory=CARD)
    host.leave_idle(WEIGHTS)
    host.worker(model="another").run(allocator)
    assert host.pool()["pool_bytes"] == 0


@pytest.mark.parametrize(
    ("call", "symbol", "arguments"),
    [
        ("cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRetain", (0,)),
        ("cuCtxCreate", "cuCtxCreate_v2", (0, 0)),
        ("cuCtxCreate", "cuCtxCreate_v4", (0, 0, 0)),
    ],
)
def test_making_a_context_evicts_idle_extents(host, call, symbol, arguments):
    host.leave_idle(WEIGHTS)
    worker = host.worker(None, sim={"fail": f"{call}:1:{Result.OUT_OF_MEMORY:d}"})
    assert worker.get(symbol, *arguments)
    assert host.pool()["pool_bytes"] < WEIGHTS.size


def test_the_oldest_go_first_and_only_as_many_as_are_needed(host):
    host.configure(memory=3 * EXTENT + 16 * MIB)
    models = {name: Weights(EXTENT, seed) for seed, name in enumerate("abc")}
    replicas = {name: host.replica(weights, model=name) for name, weights in models.items()}
    for count, name in enumerate("bca", start=1):
        replicas[name].kill()
        host.wait_pool(idle_bytes=count * EXTENT)
    host.worker(model="new").allocate(40 * MIB)
    assert {model["model"] for model in host.pool()["models"] if model["bytes"]} == {"a", "c"}


@pytest.mark.parametrize("size", [WEIGHTS.size, 100 * MIB], ids=["same size", "another size"])
def test_another_model_evicts_a_dead_servers_weights_and_loads(host, size):
    host.configure(memory=CARD)
    host.leave_idle(WEIGHTS, model="old")
    weights = Weights(size, seed=2)
    successor = host.replica(weights, model="new")
    host.wait_one_copy(weights, (successor, successor.address))


def test_a_variant_that_differs_late_loads_on_a_full_card(host):
    """Its matched pages lie in an extent that must go to make room for their copy."""
    host.configure(memory=CARD)
    host.leave_idle(WEIGHTS)
    variant, successor = WEIGHTS.flipped(WEIGHTS.size - 1), host.worker()
    successor.verify(successor.load(variant), variant)


@pytest.mark.parametrize("victim_had", ["shared", "private"])
def test_a_successor_may_start_the_moment_its_predecessor_is_killed(host, victim_had):
    host.configure(memory=CARD)
    victim = host.worker(model="old", mode="auto" if victim_had == "shared" else "off")
    victim.share(WEIGHTS)
    successor, weights = host.worker(model="new"), Weights(100 * MIB, seed=2)
    victim.signal(signal.SIGKILL)
    successor.verify(successor.load(weights), weights)


def test_a_failed_allocation_is_retried_since_memory_comes_back_late(host):
    failures = ",".join(f"cuMemAlloc:{n}:{Result.OUT_OF_MEMORY:d}" for n in (1, 2))
    host.replica(WEIGHTS).kill()
    assert host.worker(sim={"fail": failures}).allocate(MIB)


@pytest.mark.parametrize("keeper_lives", [True, False])
def test_an_allocation_waits_for_memory_that_a_neighbour_is_about_to_give_back(host, keeper_lives):
    host.configure(memory=CARD)
    keeper = host.start_keeper()
    neighbour, worker = (host.worker(model=name, keeper="external") for name in "ab")
    stream = neighbour.stream()
    address = neighbour.get("cuMemAllocAsync", WEIGHTS.size, stream)
    worker.allocate(4 * MIB)
    flag = neighbour.spin(stream)
    neighbour.call("cuMemFreeAsync", address, stream)
    if not keeper_lives:
        keeper.kill()
        worker.wait_line("the keeper .* has gone")
    allocation = worker.start.allocate(100 * MIB)
    assert not allocation.done(timeout=0.5)
    neighbour.poke(flag, 1)
    assert allocation.result()


def test_a_stream_ordered_allocation_makes_room_on_the_gpu_of_its_stream(host):
    host.configure(gpus=2, memory=CARD)
    host.leave_idle(WEIGHTS)
    worker = host.worker(0, model="another")
    stream = worker.stream()
    worker.use(1)
    assert worker.get("cuMemAllocAsync", 100 * MIB, stream)


def quickest_refusal(gpu, symbol, *arguments):
    def seconds():
        start = time.monotonic()
        with fails_with(Result.OUT_OF_MEMORY):
            gpu.get(symbol, *arguments)
        return time.monotonic() - start

    return min(seconds() for _ in range(3))


@pytest.mark.parametrize("keeper", ["auto", "external"], ids=["keeper", "no keeper"])
@pytest.mark.parametrize("neighbours_gpu", [0, 1], ids=["same GPU", "another GPU"])
def test_a_refusal_waits_once_for_news_of_a_neighbour_and_only_on_its_gpu(
    host, keeper, neighbours_gpu
):
    host.configure(gpus=2, memory=32 * MIB)
    neighbour = host.worker(neighbours_gpu, model="a", keeper=keeper)
    neighbour.allocate(4 * MIB)
    wait_until(lambda: host.row(neighbour)["gpus"], "its row to name its GPU")
    worker = host.worker(0, model="b", keeper=keeper)
    worker.allocate(20 * MIB)
    lags = 1 if neighbours_gpu == 0 else 0
    for call in [("cuMemAlloc_v2", 16 * MIB), ("cuMemAllocAsync", 16 * MIB, 0)]:
        assert worker.run(quickest_refusal, *call) < (lags + 1) * DEATH_NOTICE_LAG


def test_a_detach_evicts_idle_extents(host):
    host.configure(memory=CARD)
    weights = Weights(EXTENT, seed=2)
    neighbour, worker = host.replica(weights), host.replica(weights)
    host.leave_idle(Weights(EXTENT), model="idle")
    worker.fill(worker.address, 8, 0)
    worker.verify(worker.address, weights.filled(0, 8, 0))
    neighbour.verify(neighbour.address, weights)


def test_weights_in_use_are_never_evicted(host):
    host.configure(memory=CARD)
    server, worker = host.replica(WEIGHTS), host.worker(model="another", host_memory=0)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.load(OTHER)
    server.verify(server.address, WEIGHTS)
    assert host.replica(WEIGHTS).counters().uploaded_bytes == 0


def test_eviction_in_the_middle_of_a_restart_loses_no_byte(host):
    host.leave_idle(WEIGHTS)
    worker = host.worker()
    address = worker.load(WEIGHTS, [(0, EXTENT // 2)])
    host.cli("evict")
    worker.upload(address, WEIGHTS, [(EXTENT // 2, WEIGHTS.size - EXTENT // 2)])
    host.wait_one_copy(WEIGHTS, (worker, address))
