"""During an upgrade, libraries and keepers of both releases meet in one pool."""

import itertools

import pytest
from harness import EXTENT, Weights, wait_until

from .releases import FIRST, TODAY

WEIGHTS = Weights(2 * EXTENT)
MIXES = [mix for mix in itertools.product((FIRST, TODAY), repeat=3) if len(set(mix)) > 1]


def wait_listed(host, release, workers):
    def shared():
        rows = release.json(host, "status")["processes"]
        return {row["pid"]: sum(gpu["shared_bytes"] for gpu in row["gpus"]) for row in rows}

    expected = {worker.pid: WEIGHTS.size for worker in workers}
    wait_until(lambda: shared() == expected, lambda: f"{release.name}'s status: {shared()}")


@pytest.mark.parametrize("mix", MIXES, ids=lambda mix: "-".join(r.name for r in mix))
def test_a_keeper_a_loader_and_a_replica_of_either_release_hold_one_copy(host, mix):
    keeper = mix[0].keeper(host)
    workers = loader, replica = [release.replica(host, WEIGHTS, log="warn") for release in mix[1:]]
    assert replica.counters().uploaded_bytes == 0
    host.wait_one_copy(WEIGHTS, *((worker, worker.address) for worker in workers))
    for release in (FIRST, TODAY):
        wait_listed(host, release, workers)
    rows = {row["pid"]: row["gpus"][0] for row in TODAY.json(host, "status")["processes"]}
    for release, worker in zip(mix[1:], workers, strict=True):
        known = mix[0] is release is TODAY
        assert rows[worker.pid].get("common_bytes") == (WEIGHTS.size if known else None)
    TODAY.cli(host, "status", "--check", "--expect-shared", "100%")

    for worker in workers:
        worker.checksum(worker.address, WEIGHTS.size)
    replica.launch("store", replica.address, 1, 7)
    assert replica.read(replica.address, 8) == (7).to_bytes(8, "little")
    loader.verify(loader.address, WEIGHTS)
    assert [worker.lines() for worker in workers] == [[], []]
    assert keeper.alive


@pytest.mark.parametrize(("keeper", "command"), [(FIRST, TODAY), (TODAY, FIRST)])
def test_the_other_releases_command_evicts(host, keeper, command):
    keeper.keeper(host)
    keeper.replica(host, WEIGHTS).kill()
    host.wait_pool(idle_bytes=WEIGHTS.size)
    command.cli(host, "evict")
    host.wait_used(0)


def test_the_first_releases_keeper_carries_verdicts_and_says_that_it_cannot_clear_them(host):
    FIRST.keeper(host)
    workers = [TODAY.replica(host, WEIGHTS) for _ in range(2)]
    for worker in workers:
        assert worker.checksum(worker.address, WEIGHTS.size) == WEIGHTS.checksum()
    assert [worker.counters().trials for worker in workers] == [1, 0]
    evict = TODAY.cli(host, "evict", "--verdicts", check=False)
    assert evict.returncode == 1 and "too old" in evict.stderr


def test_a_process_swaps_beside_the_first_releases_keeper_and_status(host):
    keeper = FIRST.keeper(host)
    worker = TODAY.replica(host, WEIGHTS, swap=0)
    TODAY.cli(host, "sleep")
    host.wait_used(0)
    FIRST.cli(host, "status", "--check")
    worker.verify(worker.address, WEIGHTS)
    replica = FIRST.replica(host, WEIGHTS)
    assert replica.counters().uploaded_bytes == 0 and keeper.alive
    host.wait_used(WEIGHTS.size)
