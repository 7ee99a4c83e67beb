"""Things that happen in the middle of a settle, or that would repeat for ever."""

import os
import signal
import subprocess

import pytest
from harness import COMMAND, EXTENT, MIB, PAGE, CudaError, Result, Weights, wait_until
from harness.waiting import assert_stays

WEIGHTS = Weights(2 * EXTENT)


def test_a_writer_is_not_proven_by_memory_that_is_freed_during_the_settle(host):
    host.require_simulator("watches the read-back begin")
    weights = Weights(512 * MIB)
    worker = host.worker()
    stream = worker.stream()
    worker.function("spin")
    address = worker.load(weights)
    worker.launch("store", address + weights.size - PAGE, 1, 0)
    commit = worker.on("settle").start.commit()
    wait_until(lambda: host.driver_statistics(worker)["dtoh_bytes"], "the read-back to begin")
    flag = worker.spin(stream)
    worker.call("cuMemFreeAsync", address, stream)
    commit.result()
    worker.poke(flag, 1)

    host.replica(WEIGHTS)
    later = host.replica(WEIGHTS)
    later.launch("store", later.address, 1, 0)
    later.verify(later.address, WEIGHTS.filled(0, 8, 0))


def test_an_extent_whose_seal_failed_is_read_only_once_it_is_committed(host):
    weights = Weights(EXTENT)
    rehearsal = host.worker(linger=0)
    rehearsal.allocate(weights.size)
    seal = host.driver_statistics(rehearsal)["calls"]["cuMemSetAccess"] + 1
    rehearsal.kill()
    # The seal, and both attempts to undo it.
    failures = ",".join(f"cuMemSetAccess:{seal + n}:999" for n in range(3))
    worker = host.worker(guard="off", sim={"fail": failures})
    address = worker.load(weights)
    worker.commit()
    worker.wait_line("cannot make weights read-only")
    neighbour = host.replica(weights)
    host.wait_pool(saved_bytes=weights.size)
    worker.launch("store", address, 1, 0)
    with pytest.raises(CudaError) as failure:
        worker.synchronize()
    assert failure.value.code == Result.ILLEGAL_ADDRESS
    neighbour.verify(neighbour.address, weights)


def test_one_failure_to_unseal_an_extent_does_not_fail_a_write_on_a_full_card(host):
    weights = Weights(EXTENT)
    host.configure(memory=weights.size + 16 * MIB)
    rehearsal = host.replica(weights)
    unseal = host.driver_statistics(rehearsal)["calls"]["cuMemSetAccess"] + 1
    rehearsal.kill()
    wait_until(lambda: host.cli("evict") and not host.used(), "an empty card")
    worker = host.replica(weights, host_memory=0, sim={"fail": f"cuMemSetAccess:{unseal}:999"})
    # There is no room for a copy, so the write has to try again after a settle.
    worker.write(worker.address, b"new")
    worker.verify(worker.address, weights.patched(0, b"new"))


def test_a_slot_that_can_be_neither_proven_nor_given_a_copy_comes_to_rest(host):
    host.configure(memory=WEIGHTS.size + 16 * MIB)
    host.replica(WEIGHTS)
    worker = host.replica(WEIGHTS, host_memory=0)

    def launch():
        for address in (worker.address, worker.address + EXTENT):
            worker.launch("add_arrays", address, address, 0)
        worker.synchronize()
        return worker.counters().settles

    for _ in range(3):
        launch()
        worker.commit()
    assert_stays(launch)


def test_a_settle_in_the_middle_of_a_load_leaves_no_cut_in_the_pool(host):
    worker = host.worker(mode="write")
    head = EXTENT + 10 * MIB
    address = worker.load(WEIGHTS, [(0, head)])
    worker.memory_info()
    assert worker.counters().mappings <= 2
    worker.upload(address, WEIGHTS, [(head, WEIGHTS.size - head)])
    worker.wait_shared(WEIGHTS.size)
    assert worker.counters().mappings == 2


def test_a_stopped_writer_is_waited_for_once(host):
    writer, worker = host.workers(2)
    writer.allocate(WEIGHTS.size)
    os.kill(writer.pid, signal.SIGSTOP)
    worker.memory_info()
    worker.memory_info()
    worker.verify(worker.load(WEIGHTS), WEIGHTS)
    assert len(worker.lines("no progress")) == 1


TWO_KEEPERS = """
cd "$1" && mkdir lower upper work merged &&
    mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work merged || exit 77
mkfifo said
"$2" keep --dir merged/pool >said 2>&1 &
exec 3<said
read -r line <&3
timeout 5 "$2" keep --dir merged/pool
status=$?
kill $!
exit $status
"""


def test_locks_hold_on_an_overlay_file_system(host):
    """That is what a container's own files lie on."""
    if subprocess.run(["unshare", "-Urm", "true"], check=False, timeout=30).returncode:
        pytest.skip("user namespaces are not allowed here")
    command = ["unshare", "-Urm", "sh", "-c", TWO_KEEPERS, "sh", host.root, COMMAND]
    second = host.run(*command, preload=False, check=False)
    if second.returncode == 77:
        pytest.skip("overlay mounts are not allowed here")
    assert second.returncode == 1, second.stderr
    assert "keeper" in second.stderr
