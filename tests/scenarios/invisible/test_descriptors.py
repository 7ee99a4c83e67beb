"""The program may close, reuse or hoard descriptors, and our threads take none of its signals."""

import os
import resource
import signal
from pathlib import Path

import pytest
from harness import MIB, Weights, wait_until
from harness.process import descriptors, process_status
from harness.weights import native

from .compare import SMALL

OTHER = Weights(6 * MIB, seed=3)
# The simulator keeps its own descriptors above the soft limit.
LIMIT = 256


def set_limit(gpu, soft):
    native()
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (soft, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    return {int(name) for name in os.listdir("/proc/self/fd")}


def replace_descriptors(gpu, spared, path):
    sentinel = os.open(path, os.O_RDWR | os.O_CREAT)
    numbers = set(range(3, 40)) - spared - {sentinel}
    for number in numbers:
        os.dup2(sentinel, number)
    return numbers


def test_the_program_puts_its_own_file_on_our_descriptors(host):
    host.require_simulator("the real driver's descriptors would go too")
    worker, sentinel = host.worker(None), host.root / "sentinel"
    own = worker.run(set_limit, LIMIT) & set(descriptors(worker.pid))
    worker.use(0)
    address, exported = worker.share(SMALL), worker.allocate(4 * MIB)
    worker.call("cuIpcGetMemHandle", bytes(64), exported)
    assert any(number < 40 for number in set(descriptors(worker.pid)) - own)
    numbers = worker.run(replace_descriptors, own, sentinel)
    assert host.row(worker)
    other = worker.load(OTHER)
    wait_until(lambda: worker.commit() == SMALL.size + OTHER.size, "the worker to share again")
    assert host.replica(OTHER).counters().skipped_bytes == OTHER.size
    worker.fill(address, 8, 0)
    worker.verify(address, SMALL.filled(0, 8, 0))
    worker.verify(other, OTHER)
    now = descriptors(worker.pid)
    assert {now.get(number) for number in numbers} == {str(sentinel)}
    assert sentinel.read_bytes() == b"" and host.row(worker)


def close_standard_streams(gpu):
    os.closerange(0, 3)


def test_a_program_without_standard_streams_finds_them_still_closed(host):
    host.require_simulator("the real driver would take them")
    host.replica(SMALL)
    worker = host.worker(None, log="debug", trace=host.root / "trace")
    worker.run(set_limit, LIMIT)
    worker.run(close_standard_streams)
    worker.use(0)
    loads = [(worker.share(weights), weights) for weights in (SMALL, OTHER)]
    assert worker.counters().shared_bytes == SMALL.size + OTHER.size
    worker.call("cuIpcGetMemHandle", bytes(64), worker.allocate(4 * MIB))
    wait_until(lambda: min(descriptors(worker.pid)) > 2, "0, 1 and 2 to be free")
    for load in loads:
        worker.verify(*load)
    assert not host.row(worker)["trouble"]


def hoard(gpu, count):
    return max(os.open("/dev/null", os.O_RDONLY) for _ in range(count))


def test_descriptors_above_1024_work(host):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048:
        pytest.skip("the hard limit on descriptors is too low")
    loads = []
    for worker in (host.worker(None), host.worker(None)):
        worker.run(set_limit, 1500)
        assert worker.run(hoard, 1100) > 1100
        worker.use(0)
        loads.append((worker, worker.share(SMALL)))
    host.wait_one_copy(SMALL, *loads)


def allocate_and_free(gpu, count):
    for index in range(count):
        gpu.free(gpu.allocate(4 * MIB if index % 10 == 0 else MIB))


def test_the_count_stays_flat_over_10000_allocations_and_with_many_extents(host):
    host.configure(sparse=1)
    worker = host.worker(None)
    worker.run(set_limit, LIMIT)
    worker.use(0)
    worker.share(SMALL)

    def count():
        return sum(number < LIMIT for number in descriptors(worker.pid))

    before = count()
    worker.run(allocate_and_free, 10000)
    for seed in range(10, 30):
        worker.load(Weights(4 * MIB, seed))
    assert worker.commit() == SMALL.size + 80 * MIB
    wait_until(lambda: count() <= before, lambda: f"{before} descriptors: {count()}")


def test_our_threads_are_the_listed_ones_and_block_every_signal(host):
    worker = host.worker()
    worker.share(Weights(32 * MIB), [(0, 32 * MIB)])
    worker.call("cuIpcGetMemHandle", bytes(64), worker.allocate(4 * MIB))
    tasks = {
        task.name: (task / "comm").read_text()
        for task in Path(f"/proc/{worker.pid}/task").iterdir()
    }
    ours = {task: name.strip() for task, name in tasks.items() if name.startswith("weightpool")}
    always = {"weightpool", "weightpool-beat", "weightpool-sync", "weightpool-ipc"}
    assert set(ours.values()) - {"weightpool-hash"} == always
    blockable = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    for task in ours:
        mask = int(process_status(f"{worker.pid}/task/{task}", "SigBlk")[0], 16)
        assert all(mask >> (number - 1) & 1 for number in blockable), ours[task]
