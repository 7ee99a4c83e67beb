"""The harness on the bare driver: if these fail, the other scenarios prove nothing."""

import pytest
from harness import MIB, CudaError, Result, Weights
from harness.worker import WorkerDied

WEIGHTS = Weights(8 * MIB)


def test_weights_read_the_same_at_any_offset():
    weights = WEIGHTS.patched(5, b"abc", 4).flipped(30)
    whole = weights.read(0, 64)
    assert whole[5:17] == b"abc" * 4
    assert whole[30] == WEIGHTS.read(30, 1)[0] ^ 1
    assert all(weights.read(offset, 11) == whole[offset : offset + 11] for offset in range(50))
    assert Weights(64, seed=2).read(0, 64) != WEIGHTS.read(0, 64)


def test_one_wrong_bit_is_found(host):
    worker = host.worker(preload=False)
    address = worker.load(WEIGHTS)
    assert worker.mismatch(address, WEIGHTS) is None
    assert worker.mismatch(address, WEIGHTS.flipped(5 * MIB + 3)) == 5 * MIB + 3


def test_kernels_compute(host):
    worker = host.worker(preload=False)
    address, cell = worker.load(WEIGHTS), worker.allocate(8)
    assert worker.checksum(address, WEIGHTS.size) == WEIGHTS.checksum()
    worker.write(cell, (address + 8).to_bytes(8, "little"))
    worker.launch("store", address, 3, 10)
    worker.launch("store_indirect", cell, 1, 20)
    worker.launch("add_value", address, 2, 1)
    worker.launch("add_arrays", address + 16, address, 1)
    worker.synchronize()
    words = b"".join(word.to_bytes(8, "little") for word in (11, 21, 21))
    assert worker.mismatch(address, WEIGHTS.patched(0, words)) is None


def test_captured_work_runs_at_replay(host):
    worker = host.worker(preload=False)
    address, stream = worker.load(WEIGHTS), worker.stream()
    worker.begin_capture(stream)
    worker.launch("store", address, 1, 0, stream=stream)
    executable = worker.instantiate(worker.end_capture(stream))
    assert worker.mismatch(address, WEIGHTS) is None
    worker.replay(executable, stream)
    assert worker.mismatch(address, WEIGHTS.filled(0, 8, 0)) is None


def test_a_blocked_thread_does_not_hold_up_another(host):
    worker = host.worker(preload=False)
    flag = worker.spin()
    waiting = worker.on("waiter").start.synchronize()
    assert not waiting.done(0.2)
    worker.poke(flag, 1)
    waiting.result()


def allocate_twice(gpu, size):
    return gpu.allocate(size), gpu.allocate(size)


def test_memory_is_measured_from_outside(host):
    worker = host.worker(preload=False)
    worker.run(allocate_twice, 64 * MIB)
    host.wait_used(128 * MIB)
    worker.kill()
    host.wait_used(0)


def test_errors_and_deaths_reach_the_test(host):
    worker = host.worker(preload=False)
    with pytest.raises(CudaError) as failure:
        worker.allocate(1 << 45)
    assert failure.value.code == Result.OUT_OF_MEMORY
    with pytest.raises(WorkerDied, match="status 3"):
        worker.start.exit(3).result()


def test_a_keeper_is_watched_and_ended_on_a_kernel_without_pidfd_open(host, monkeypatch):
    monkeypatch.delattr("os.pidfd_open", raising=False)
    worker = host.replica(Weights(8 * MIB))
    keeper = host.keeper()
    assert keeper.alive
    keeper.kill()
    assert not keeper.alive
    worker.wait_line("has gone")
