"""The keeper may die at any step. No byte is lost, and the pool returns to one copy."""

import os
import signal
import subprocess

import pytest
from harness import EXTENT, MIB, Weights, assert_stays, wait_until
from harness.busy import work_in_steps
from harness.steps import READER_STEPS, WEIGHTS, WRITER_STEPS, stop_at

from ..counted import stopped_at_next
from ..swapping.servers import LAYOUTS, start_shards

REST = [(EXTENT // 2, WEIGHTS.size - EXTENT // 2)]


def assert_recovers(host, *loads):
    for worker, address in loads:
        worker.verify(address, WEIGHTS)
    host.wait_pool(pool_bytes=WEIGHTS.size)
    host.wait_one_copy(WEIGHTS, *loads)
    assert host.replica(WEIGHTS).counters().uploaded_bytes == 0
    assert not any(worker.lines("layout") for worker, _ in loads)


@pytest.mark.parametrize("step", WRITER_STEPS + READER_STEPS, ids=str)
def test_the_keeper_is_killed_at_each_step_of_a_client(host, step):
    keeper = host.start_keeper()
    others = [host.replica(WEIGHTS)] if step.role == "reader" else []
    worker, call = stop_at(host, step)
    keeper.kill()
    worker.signal(signal.SIGCONT)
    assert_recovers(host, (worker, call.result()), *((other, other.address) for other in others))


def test_a_newcomer_merges_with_what_is_committed_again_just_after_it_has_looked(host):
    keeper, weights = host.start_keeper(), Weights(EXTENT)
    # After a probe, the offer and the commit, its next export is for the next keeper.
    first, its_address = stopped_at_next(
        host,
        lambda worker: (worker, worker.share(weights)),
        "cuMemExportToShareableHandle",
        3,
        model="m",
    )
    keeper.kill()
    first.wait_stopped()
    second = host.worker(model="m")
    address = second.load(weights)
    second.wait_settle(second.memory_info)
    first.signal(signal.SIGCONT)
    host.wait_row(second, state="ready")
    assert not second.lines("second copy")
    host.wait_one_copy(weights, (first, its_address), (second, address))


@pytest.mark.parametrize("rest", ["matches", "differs"])
@pytest.mark.parametrize("writer_is", ["alive", "dead"])
def test_the_keeper_is_killed_while_a_reader_has_matched_half_an_extent(host, writer_is, rest):
    """With the writer dead too, the reader's own hold is all that keeps the skipped bytes."""
    writer, reader = host.replica(WEIGHTS), host.worker()
    keeper = host.keeper()
    address = reader.load(WEIGHTS, [(0, EXTENT // 2)])
    assert reader.counters().uploaded_bytes == 0
    if writer_is == "dead":
        writer.kill()
    keeper.kill()
    weights = WEIGHTS if rest == "matches" else WEIGHTS.flipped(EXTENT - 1)
    reader.upload(address, weights, REST)
    reader.verify(address, weights)
    if writer_is == "dead":
        host.wait_one_copy(weights, (reader, address))
    elif rest == "matches":
        assert_recovers(host, (reader, address), (writer, writer.address))
    else:
        host.wait_pool(pool_bytes=WEIGHTS.size + EXTENT)
        host.wait_used(WEIGHTS.size + EXTENT)
        writer.verify(writer.address, WEIGHTS)


def test_the_keeper_is_killed_between_a_readers_allocation_and_its_upload(host):
    host.leave_idle(WEIGHTS)
    keeper, reader = host.keeper(), host.worker()
    address = reader.allocate(WEIGHTS.size)
    keeper.kill()
    reader.upload(address, WEIGHTS)
    assert_recovers(host, (reader, address))


def test_the_keeper_is_killed_while_a_process_waits_for_the_writer(host):
    writer, reader = host.workers(2)
    address = writer.allocate(WEIGHTS.size)
    load = reader.start.load(WEIGHTS)
    reader.wait_line("waiting for process")
    host.keeper().kill()
    writer.upload(address, WEIGHTS)
    assert_recovers(host, (writer, address), (reader, load.result()))


def test_serving_replicas_outlive_one_keeper_after_another(host):
    replicas = [host.replica(WEIGHTS) for _ in range(3)]
    for _ in range(2):
        host.keeper().kill()
        host.wait_pool(pool_bytes=WEIGHTS.size, saved_bytes=2 * WEIGHTS.size)
        host.wait_one_copy(WEIGHTS, *((replica, replica.address) for replica in replicas))
    assert all(replica.lines("keeper") for replica in replicas)
    wait_until(lambda: len(host.orphans()) == 1, "one keeper")


def test_a_new_keeper_cannot_vouch_that_an_old_extent_has_one_user(host):
    keeper = host.start_keeper()
    sleeper, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    sleeper.signal(signal.SIGSTOP)
    sleeper.wait_stopped()
    keeper.kill()
    worker.fill(worker.address, EXTENT, 0)
    host.wait_pool(pool_bytes=EXTENT)
    worker.fill(worker.address + EXTENT, EXTENT, 0)
    sleeper.signal(signal.SIGCONT)
    sleeper.verify(sleeper.address, WEIGHTS)
    worker.verify(worker.address, WEIGHTS.filled(0, WEIGHTS.size, 0))


def fill_the_card(host, count):
    """Replicas on a card without room for a copy of an extent. The first has made the extents."""
    host.configure(memory=WEIGHTS.size + EXTENT)
    replicas = [host.replica(WEIGHTS) for _ in range(count)]
    host.wait_used(WEIGHTS.size)
    host.worker(preload=False).allocate(EXTENT - 16 * MIB)
    return replicas


def wait_for_the_pool(host, replicas):
    host.wait_pool(pool_bytes=WEIGHTS.size, saved_bytes=(len(replicas) - 1) * WEIGHTS.size)
    wait_until(lambda: not host.cli("status", "--check", check=False).returncode, "a good check")
    assert host.replica(WEIGHTS).counters().uploaded_bytes == 0
    for replica in replicas:
        replica.verify(replica.address, WEIGHTS)


@pytest.mark.either_gpu
def test_on_a_full_card_the_maker_gives_the_extents_to_the_next_keeper(host):
    replicas = fill_the_card(host, 3)
    host.keeper().kill()
    wait_for_the_pool(host, replicas)
    assert host.card.statistics()["host_backed"]["peak"] == 0


@pytest.mark.either_gpu
def test_on_a_full_card_without_the_maker_they_go_by_way_of_the_host(host):
    maker, *replicas = fill_the_card(host, 3)
    maker.kill()
    replicas[0].run(work_in_steps, 0.02)
    host.keeper().kill()
    wait_for_the_pool(host, replicas)
    wait_until(lambda: not host.card.statistics()["host_backed"]["used"], "nothing on the host")
    assert not any(replica.lines("runs from") for replica in replicas)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
@pytest.mark.parametrize("maker_is", ["alive", "dead"])
def test_servers_that_are_split_over_two_full_cards_give_both_halves_back(host, maker_is, layout):
    host.configure(gpus=2, memory=EXTENT + 16 * MIB)
    halves = [Weights(EXTENT, seed) for seed in range(2)]

    def start():
        process, shards = start_shards(host, layout, 1)
        return process, [(s, s.share(half), half) for s, half in zip(shards, halves, strict=True)]

    maker, replica = start(), start()
    if maker_is == "dead":
        maker[0].kill()
    old = host.keeper()
    old.kill()
    wait_until(lambda: host.keeper() not in (None, old), "a new keeper")
    for gpu, (shard, *_) in enumerate(replica[1]):
        host.wait_pool(shard.device_uuid(gpu), pool_bytes=EXTENT)
    wait_until(lambda: not host.cli("status", "--check", check=False).returncode, "a good check")
    for shard, address, half in replica[1] + start()[1]:
        shard.verify(address, half)
        assert shard.counters().uploaded_bytes == 0


def test_the_check_fails_and_nothing_goes_to_the_host_while_a_user_is_stopped(host):
    maker, stopped, other = fill_the_card(host, 3)
    maker.kill()
    stopped.signal(signal.SIGSTOP)
    old = host.keeper()
    old.kill()
    wait_until(lambda: host.keeper() not in (None, old), "a new keeper")
    assert_stays(lambda: host.cli("status", "--check", check=False).returncode, 1)
    assert "has yet to get back" in host.cli("status", "--check", check=False).stderr
    assert host.card.statistics()["host_backed"]["peak"] == 0
    stopped.signal(signal.SIGCONT)
    wait_for_the_pool(host, [stopped, other])


def test_an_extent_that_its_maker_has_committed_again_is_not_written_in_place(host):
    maker, stopped = host.replica(WEIGHTS), host.replica(WEIGHTS)
    stopped.signal(signal.SIGSTOP)
    stopped.wait_stopped()
    host.reset_peak()
    host.keeper().kill()
    host.wait_pool(pool_bytes=WEIGHTS.size)
    assert host.gpu_statistics()["peak"] == WEIGHTS.size
    maker.fill(maker.address, WEIGHTS.size, 0)
    stopped.signal(signal.SIGCONT)
    stopped.verify(stopped.address, WEIGHTS)


def test_the_keeper_dies_as_it_starts(host):
    """It inherits the switch, and its first cuInit is the one that the client has behind it."""
    weights = Weights(EXTENT)
    worker = host.worker()
    worker.run(set_variable, "CUSIM_SIGNAL", "cuInit:1:KILL")
    host.require_simulator("kills a process inside the driver")
    worker.verify(worker.share(weights), weights)
    worker.wait_line("keeper")
    assert host.replica(weights, mode="write")


def set_variable(gpu, name, value):
    os.environ[name] = value


def test_a_commit_that_outlasts_its_keeper_does_not_answer_for_the_next(host):
    small = Weights(8 * MIB, seed=3)
    keeper, worker = host.start_keeper(), host.worker(keeper="external")
    worker.load(small)
    flag = worker.spin(worker.stream())
    first = host.start_cli("commit")
    with pytest.raises(subprocess.TimeoutExpired):
        first.wait(1)
    keeper.kill()
    host.start_keeper()
    assert first.wait() == 1
    worker.poke(flag, 1)
    host.cli("commit")
    assert worker.counters().shared_bytes == small.size


def test_a_new_keeper_ends_only_the_trouble_that_was_about_keepers(host):
    worker = host.worker(sim={"fail": "cuMemExportToShareableHandle:2+:999"})
    worker.share(Weights(32 * MIB))
    trouble = wait_until(lambda: host.row(worker)["trouble"], "its trouble to show")
    assert "export" in trouble
    old = host.keeper()
    old.kill()
    wait_until(lambda: host.keeper() not in (None, old), "a new keeper")
    assert_stays(lambda: host.row(worker)["trouble"], 0.5)
    assert host.row(worker)["trouble"] == trouble


def test_trouble_ends_when_the_memory_that_it_kept_private_is_shared(host):
    failures = ",".join(f"cuMemExportToShareableHandle:{n}:999" for n in range(2, 8))
    worker = host.worker(sim={"fail": failures})
    worker.share(Weights(32 * MIB))
    worker.wait_line("export")
    worker.wait_shared(32 * MIB)
    host.wait_row(worker, trouble=None, state="ready")
    host.cli("status", "--check")
