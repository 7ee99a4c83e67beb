"""Damage to the directory costs one clear message, and never a byte."""

import contextlib
import os
import random
import resource
import shutil
import socket
import stat
import struct
from pathlib import Path

import pytest
from harness import EXTENT, MIB, Weights, assert_stays, wait_until
from harness.process import descriptors
from harness.weights import native

WEIGHTS = Weights(EXTENT)
LATER = Weights(32 * MIB, seed=2)


def troubles(worker):
    return [line for line in worker.lines() if not line.startswith(("shared ", "waiting for "))]


def keepers_of(gpu):
    """The pids of the live keepers that this process is connected to."""
    pids = set()
    for number in descriptors(os.getpid()):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(number).st_mode):
                with socket.socket(fileno=os.dup(number)) as connection:
                    if "keeper" in os.fsdecode(connection.getpeername()):
                        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                        pids.add(struct.unpack("3i", peer)[0])
    return pids


def cut(name, size):
    return lambda directory: os.truncate(directory / name, size)


def fill_with_noise(name):
    def damage(directory):
        with (directory / name).open("r+b") as file:
            file.write(random.Random(0).randbytes(max(4096, os.fstat(file.fileno()).st_size)))

    return damage


def delete(name):
    return lambda directory: (directory / name).unlink()


def replace_the_socket(directory):
    (directory / "keeper.sock").unlink(missing_ok=True)
    (directory / "keeper.sock").write_text("noise")


DAMAGE = {
    "directory deleted": shutil.rmtree,
    "ledger deleted": delete("ledger"),
    "ledger emptied": cut("ledger", 0),
    "ledger cut short": cut("ledger", 100),
    "ledger noise": fill_with_noise("ledger"),
    "lock deleted": delete("lock"),
    "lock emptied": cut("lock", 0),
    "lock noise": fill_with_noise("lock"),
    "socket deleted": delete("keeper.sock"),
    "socket replaced": replace_the_socket,
}


def assert_unharmed(worker, *loads):
    for address, weights in loads:
        worker.verify(address, weights)
    assert len(worker.run(keepers_of)) <= 1
    assert len(troubles(worker)) <= 1, troubles(worker)


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_under_running_processes(host, damage):
    first, second = host.replica(WEIGHTS), host.replica(WEIGHTS)
    assert first.run(keepers_of) == {host.keeper().pid}
    DAMAGE[damage](host.directory)
    assert host.cli("status", check=False).returncode in (0, 1)
    newcomer = host.worker()
    loads = [(newcomer.share(WEIGHTS), WEIGHTS)]
    later = first.share(LATER)
    assert_stays(lambda: len(first.run(keepers_of)) <= 1)
    # If two keepers knew one user each, this write would be made in place.
    second.fill(second.address, 8, 0)
    assert_unharmed(newcomer, *loads)
    assert_unharmed(first, (first.address, WEIGHTS), (later, LATER))
    assert_unharmed(second, (second.address, WEIGHTS.filled(0, 8, 0)))
    if damage.startswith(("directory", "ledger")):
        assert any(worker.lines("ledger|keeper") for worker in (first, second, newcomer))


@pytest.mark.parametrize("damage", ["directory deleted", "ledger emptied", "ledger noise"])
def test_damage_under_a_waiting_process(host, damage):
    writer, reader = host.workers(2)
    address = writer.allocate(WEIGHTS.size)
    load = reader.start.load(WEIGHTS)
    reader.wait_line("waiting for process")
    DAMAGE[damage](host.directory)
    writer.upload(address, WEIGHTS)
    assert_unharmed(reader, (load.result(), WEIGHTS))
    assert_unharmed(writer, (address, WEIGHTS))


@pytest.mark.parametrize("damage", [name for name in DAMAGE if "deleted" not in name])
def test_damage_that_dead_processes_left_behind_does_not_outlast_them(host, damage):
    worker, keeper = host.replica(WEIGHTS), host.keeper()
    worker.kill()
    keeper.kill()
    DAMAGE[damage](host.directory)
    first, second = host.replica(WEIGHTS), host.replica(WEIGHTS)
    host.wait_one_copy(WEIGHTS, (first, first.address), (second, second.address))
    assert len(troubles(first)) <= 1 and not troubles(second)


@pytest.mark.parametrize("when", ["from the start", "once in use"])
def test_a_full_file_system(host, when):
    volume = host.root / "volume"
    volume.mkdir()
    script = 'mount -t tmpfs -o size=8m,mode=700 tmpfs "$0" && echo mounted >&2 && exec sleep 600'
    namespace = host.require_namespaces("--mount")
    holder = host.spawn(*namespace, "sh", "-c", script, volume, preload=False)
    holder.wait_line("mounted")
    inside = ["nsenter", "--target", holder.pid, "--user", "--mount", "--preserve-credentials"]
    options = {"prefix": inside, "dir": volume / "pool"}
    earlier = [host.replica(WEIGHTS, **options)] if when == "once in use" else []
    with pytest.raises(OSError, match="No space"):
        Path(f"/proc/{holder.pid}/root{volume}/ballast").write_bytes(bytes(9 * MIB))
    workers = host.workers(3, **options)
    for worker in workers + earlier:
        assert_unharmed(worker, (worker.share(WEIGHTS), WEIGHTS))
    if not earlier:
        assert all(worker.lines("No space") for worker in workers)


def leave_descriptors(gpu, spare):
    """Uses up all but a few descriptors."""
    native()
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    taken = []
    with contextlib.suppress(OSError):
        while True:
            taken.append(os.open("/dev/null", os.O_RDONLY))
    for number in taken[:spare]:
        os.close(number)


# With none to spare, the driver itself cannot allocate.
@pytest.mark.parametrize("spare", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("role", ["first", "replica"])
def test_a_client_runs_out_of_descriptors(host, role, spare):
    if role == "replica":
        host.replica(WEIGHTS)
    worker = host.worker()
    worker.run(leave_descriptors, spare)
    worker.verify(worker.share(WEIGHTS), WEIGHTS)
    if worker.counters().shared_bytes < WEIGHTS.size:
        (line,) = troubles(worker)
        assert "open files" in line or "descriptor" in line


def test_the_keeper_runs_out_of_descriptors(host):
    keeper = host.start_keeper()
    first = host.replica(WEIGHTS)
    limit = max(descriptors(keeper.pid)) + 4
    resource.prlimit(keeper.pid, resource.RLIMIT_NOFILE, (limit, limit))
    tensors = [Weights(4 * MIB, seed) for seed in range(2, 18)]
    workers = [host.worker(model="many tensors") for _ in range(3)]
    for worker in workers:
        loads = [(worker.load(tensor), tensor) for tensor in tensors]
        worker.commit()
        assert_unharmed(worker, *loads)
    assert workers[0].lines("open files|descriptor")
    first.verify(first.address, WEIGHTS)
    for worker in workers:
        worker.kill()
    wait_until(lambda: host.cli("evict", check=False).returncode == 0, "the keeper to serve again")
    assert host.replica(WEIGHTS).counters().uploaded_bytes == 0
    assert keeper.alive
