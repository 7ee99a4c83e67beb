"""Many processes, many deaths, and large pools."""

import os
import random
import resource
import struct
import time

import pytest
from harness import EXTENT, GIB, KIB, MIB, PAGE, PROGRAMS, Weights, wait_until
from harness.host import Host
from harness.process import descriptors, process_status, processor_time
from harness.wire import Client, Kind, Message, Status, place

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

WEIGHTS = Weights(32 * MIB)


def start_loader(host, weights, **options):
    size = weights.size // MIB
    return host.spawn(PROGRAMS / "load", "resolver", size, weights.seed, "stay", **options)


def test_64_processes_start_together_and_end_with_one_copy(host):
    host.configure(memory=GIB)
    loaders = [start_loader(host, WEIGHTS) for _ in range(64)]
    wait_until(lambda: all(p.stdout or not p.alive for p in loaders), "all to load", timeout=200)
    assert [loader.stdout for loader in loaders] == [f"{WEIGHTS.size}\n"] * 64
    host.wait_pool(pool_bytes=WEIGHTS.size, saved_bytes=63 * WEIGHTS.size)
    host.wait_used(WEIGHTS.size)
    assert len(host.status()["processes"]) == 64
    wait_until(lambda: len(host.orphans()) == 1, "one keeper")


def test_nothing_is_left_after_500_random_starts_and_kills(host):
    host.require_simulator("a context takes a real driver too long")
    keeper = host.start_keeper()
    host.replica(WEIGHTS, linger=0).kill()
    host.wait_used(0)
    # Its watch for outsiders may not have opened its session and NVML yet.
    baseline = len(descriptors(keeper.pid)) + 2
    models = [WEIGHTS, Weights(WEIGHTS.size, seed=2), Weights(36 * MIB, seed=3)]
    chance, running, finished = random.Random(0), [], 0
    for _ in range(500):
        weights = chance.choice(models)
        running.append(start_loader(host, weights, linger=chance.choice([0, 1])))
        if chance.random() < 0.1:  # some must get to the end however slow the machine is
            wait_until(lambda: running[-1].stdout or not running[-1].alive, "a whole load")
        time.sleep(chance.uniform(0, 0.03))  # picks the moment of death
        while len(running) > chance.randrange(5):
            victim = running.pop(chance.randrange(len(running)))
            assert victim.alive, f"{victim} read wrong bytes, or failed: {victim.stderr}"
            finished += bool(victim.stdout)
            victim.kill()
    for loader in running:
        loader.kill()
    assert finished >= 25
    host.wait_pool(pool_bytes=0, extents=0)
    wait_until(lambda: host.gpu_statistics()["used"] == 0, "all device memory to be free")
    wait_until(
        lambda: len(descriptors(keeper.pid)) <= baseline,
        lambda: f"{baseline} descriptors in the keeper: {descriptors(keeper.pid)}",
    )
    assert host.status()["processes"] == [] and keeper.alive


def spent(process):
    """(processor seconds, bytes of host memory at the peak)"""
    return processor_time(process.pid), int(process_status(process.pid, "VmHWM")[0]) * KIB


def since(before, process):
    return [now - earlier for now, earlier in zip(spent(process), before, strict=True)]


def assert_proportional(measure):
    """`measure(host, size)` gives (seconds, bytes) pairs. A cost that grows with the square is 100
    times as large, so 25 times leaves room for noise. The floors are the clock's and the heap's
    steps."""
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 16384:
        pytest.skip("700 GiB takes 11,200 descriptors, and the hard limit is lower")
    costs = []
    for size in (70 * GIB, 700 * GIB):
        with Host(real_gpu=False) as host:
            costs.append(measure(host, size))
    for small, large in zip(*costs, strict=True):
        assert large[0] <= 25 * max(small[0], 0.04), costs
        assert large[1] <= 15 * max(small[1], MIB), costs


def fill_a_keeper(host, size):
    """A pool of the full size, whose descriptors stand for memory that is not there."""
    keeper, chance = host.start_keeper(), random.Random(0)
    pages = EXTENT // PAGE
    cells = [(first, chance.randbytes(16 * pages)) for first in range(0, size // PAGE, pages)]
    before, stand_in = spent(keeper), os.memfd_create("extent")
    with Client(host.directory) as writer, Client(host.directory) as reader:
        writer.introduce()
        reader.introduce()
        for first, digests in cells:
            where = place(size, PAGE, first, first + pages)
            offer = Message(Kind.COMMIT, where + struct.pack("3Q", 1, 0, 0) + digests, pages)
            assert writer.ask(offer, stand_in).status == Status.OK
            needed = struct.pack("IIQ", first, first + 1, first)
            assert reader.ask(Message(Kind.FIND, where + needed + digests, pages)).count == pages
        host.wait_pool(pool_bytes=size, saved_bytes=size, extents=len(cells))
    os.close(stand_in)
    host.wait_pool(idle_bytes=size)
    host.cli("evict")
    assert host.pool()["pool_bytes"] == 0
    return [since(before, keeper)]


def test_a_keeper_of_700_gib_costs_in_proportion_to_one_of_70(host):
    host.require_simulator("involves no GPU")
    assert_proportional(fill_a_keeper)


def use_a_huge_allocation(gpu, size):
    """Only its end is uploaded, since hashing all of it would take minutes. The rest still has its
    pages, its handles and its share of every settle."""
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    address = gpu.allocate(size)
    end = address + size - WEIGHTS.size
    gpu.upload(end, WEIGHTS)
    assert gpu.commit() == WEIGHTS.size
    assert gpu.checksum(end, WEIGHTS.size) == WEIGHTS.checksum()
    assert gpu.commit() == WEIGHTS.size
    gpu.free(address)


def allocate_in_two_clients(host, size):
    host.configure(memory=1024 * GIB, sparse=1)
    costs = []
    for worker in host.workers(2):
        before = spent(worker)
        worker.start.run(use_a_huge_allocation, size).result(150)
        costs.append(since(before, worker))
    assert worker.counters().skipped_bytes == WEIGHTS.size
    return costs


def test_clients_that_allocate_700_gib_cost_in_proportion_to_those_of_70(host):
    host.require_simulator("needs a sparse card")
    assert_proportional(allocate_in_two_clients)
