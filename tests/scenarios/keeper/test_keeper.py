"""The keeper's life: started by a client, or by `weightpool keep`."""

import os
import resource
import signal
import socket
import time
from pathlib import Path

import pytest
from harness import DEADLINE, EXTENT, MIB, Result, Weights, assert_stays, fails_with, wait_until
from harness.process import descriptors, process_status

WEIGHTS = Weights(EXTENT)


def test_the_first_client_starts_a_keeper_that_takes_nothing_along(host):
    worker = host.worker(None, env={"CUDA_VISIBLE_DEVICES": "0"})
    sentinel = host.root / "sentinel"
    worker.run(open_inheritable, sentinel)
    worker.use(0)
    worker.share(WEIGHTS)
    keeper = host.keeper()
    variables = Path(f"/proc/{keeper.pid}/environ").read_bytes().split(b"\0")
    assert not [v for v in variables if v.startswith((b"LD_PRELOAD=", b"CUDA_VISIBLE_DEVICES="))]
    inherited = {str(sentinel), *(descriptors(worker.pid)[number] for number in (1, 2))}
    assert not inherited & set(descriptors(keeper.pid).values())
    assert os.getsid(keeper.pid) != os.getsid(worker.pid)
    assert int(process_status(keeper.pid, "PPid")[0]) != worker.pid
    assert os.readlink(f"/proc/{keeper.pid}/cwd") != str(host.root)


def open_inheritable(gpu, path):
    os.set_inheritable(os.open(path, os.O_CREAT | os.O_WRONLY), True)


def test_the_keeper_keeps_the_gpu_up_and_makes_no_context(host):
    host.require_simulator("counts what reaches the driver")
    host.replica(WEIGHTS)
    keeper = host.keeper()
    wait_until(lambda: "cuInit" in host.driver_statistics(keeper)["calls"], "the keeper's cuInit")
    assert not [call for call in host.driver_statistics(keeper)["calls"] if "Ctx" in call]


def test_a_keeper_without_a_driver_serves_too(host):
    host.require_simulator("hides the driver")
    host.start_keeper(env={"LD_LIBRARY_PATH": host.root})
    first, second = (host.replica(WEIGHTS, keeper="external") for _ in range(2))
    host.wait_one_copy(WEIGHTS, (first, first.address), (second, second.address))


def test_an_empty_keeper_that_a_client_started_exits(host):
    worker = host.replica(WEIGHTS, linger=0)
    keeper = host.keeper()
    worker.exit()
    keeper.wait()
    assert host.keeper() is None
    host.replica(WEIGHTS)


def test_keep_stays_in_the_foreground_and_stops_cleanly_on_sigterm(host):
    keeper = host.start_keeper()
    assert host.status()["keeper"] == {"running": True, "pid": keeper.pid}
    assert_stays(lambda: keeper.alive, 3)  # although it is empty
    worker = host.replica(WEIGHTS, keeper="external")
    host.leave_idle(Weights(32 * MIB, seed=2), keeper="external")
    keeper.signal(signal.SIGTERM)
    assert keeper.wait() == 0
    assert not (host.directory / "keeper.sock").exists()
    host.wait_used(WEIGHTS.size)
    worker.verify(worker.address, WEIGHTS)


def test_with_an_external_keeper_a_client_never_starts_one_and_finds_the_next(host):
    keeper = host.start_keeper()
    first = host.replica(WEIGHTS, keeper="external")
    keeper.kill()
    first.wait_line("keeper")
    assert_stays(host.orphans)
    assert not host.orphans()
    host.start_keeper()
    host.wait_pool(pool_bytes=WEIGHTS.size)
    second = host.replica(WEIGHTS, keeper="external")
    host.wait_one_copy(WEIGHTS, (first, first.address), (second, second.address))


def test_a_second_keeper_is_refused(host):
    first = host.start_keeper()
    second = host.cli("keep", check=False)
    assert second.returncode == 1 and "keeper" in second.stderr
    assert host.status()["keeper"]["pid"] == first.pid


@pytest.mark.parametrize("kind", ["path", "abstract"])
def test_keep_tells_systemd_when_it_serves(host, kind):
    name = str(host.root / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name if kind == "path" else "\0" + name)
        systemd.settimeout(DEADLINE)
        host.start_cli("keep", env={"NOTIFY_SOCKET": name if kind == "path" else "@" + name})
        assert b"READY=1" in systemd.recv(4096).split(b"\n")
    assert host.status()["keeper"]["running"]


def test_keep_raises_its_own_descriptor_limit(host):
    keeper = host.start_keeper(prefix=["prlimit", "--nofile=64:512"])
    assert resource.prlimit(keeper.pid, resource.RLIMIT_NOFILE)[0] >= 512


def test_max_idle_drops_the_oldest_idle_extents(host):
    host.start_keeper("--max-idle", "100MiB")
    models = [Weights(EXTENT, seed) for seed in (1, 2)]
    older, newer = (host.replica(weights, linger="forever") for weights in models)
    assert host.pool()["pool_bytes"] == 2 * EXTENT
    older.kill()
    host.wait_pool(idle_bytes=EXTENT)
    newer.kill()
    host.wait_pool(pool_bytes=EXTENT, idle_bytes=EXTENT)
    assert host.replica(models[1]).counters().uploaded_bytes == 0


def test_min_free_evicts_for_a_program_outside_the_pool(host):
    host.configure(memory=4 * EXTENT)
    host.start_keeper("--min-free", "100MiB")
    older, newer = (Weights(EXTENT, seed) for seed in (1, 2))
    for weights in older, newer:
        host.leave_idle(weights)
    outsider = host.worker(preload=False)
    outsider.allocate(EXTENT)
    host.wait_pool(idle_bytes=EXTENT)
    server = host.replica(newer)
    assert server.counters().uploaded_bytes == 0
    outsider.allocate(2 * EXTENT)
    assert_stays(lambda: host.pool()["pool_bytes"], 0.5)
    server.verify(server.address, newer)


def test_min_free_is_refused_without_nvml(host):
    (host.root / "libnvidia-ml.so.1").write_text("no library")
    refusal = host.cli("keep", "--min-free=1G", check=False, env={"LD_LIBRARY_PATH": None})
    assert refusal.returncode == 1 and "NVML" in refusal.stderr


def test_an_eviction_of_many_extents_is_answered_when_their_memory_is_back(host):
    worker = host.worker()
    addresses = [worker.load(Weights(4 * MIB, seed)) for seed in range(40)]
    worker.commit()
    for address in addresses:
        worker.free(address)
    host.wait_pool(idle_bytes=160 * MIB)
    host.cli("evict")
    host.wait_used(0, timeout=0)


def query_and_fail_to_allocate(gpu):
    start = time.monotonic()
    for _ in range(6):
        _, total = gpu.memory_info()
        with fails_with(Result.OUT_OF_MEMORY):
            gpu.allocate(total - 4 * MIB)
    return time.monotonic() - start


def test_a_stopped_keeper_is_waited_for_once(host):
    """Each of these twelve calls asks the keeper, and a request has a deadline of 2 s."""
    keeper, worker = host.start_keeper(), host.replica(WEIGHTS)
    keeper.signal(signal.SIGSTOP)
    assert worker.run(query_and_fail_to_allocate) < 6
    keeper.signal(signal.SIGCONT)
    other = Weights(EXTENT, seed=2)
    worker.load(other)
    worker.wait_shared(WEIGHTS.size + other.size)


def test_a_keeper_that_does_not_answer_costs_a_bounded_wait(host):
    keeper = host.start_keeper()
    first = host.replica(WEIGHTS)
    keeper.signal(signal.SIGSTOP)
    second = host.worker()
    address = second.load(WEIGHTS)
    second.verify(address, WEIGHTS)
    assert len(second.lines("keeper")) == 1
    first.fill(first.address, 8, 0)
    first.verify(first.address, WEIGHTS.filled(0, 8, 0))
    keeper.signal(signal.SIGCONT)
    third = host.replica(WEIGHTS)
    third.verify(third.address, WEIGHTS)
