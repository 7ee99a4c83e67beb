"""During an upgrade two versions meet in one directory. They share nothing, and harm nobody."""

import re

import pytest
from harness import EXTENT, Weights, assert_stays, wait_until

from .releases import TODAY

WEIGHTS = Weights(2 * EXTENT)
REMEDY = "another version of weightpool.*WEIGHTPOOL_DIR"


def load(host, release, **settings):
    worker = host.worker(env={"LD_PRELOAD": release.library}, **settings)
    worker.loading = worker.start.load(WEIGHTS)
    return worker


def serve_and_write(first, second):
    for worker in (first, second):
        assert worker.checksum(worker.address, WEIGHTS.size) == WEIGHTS.checksum()
    second.launch("store", second.address, 1, 7)
    assert second.read(second.address, 1) == b"\7"
    first.verify(first.address, WEIGHTS)


def doctor(host):
    result = TODAY.cli(host, "doctor", check=False)
    assert result.returncode == 1
    return result.stdout


def test_beside_an_older_pool_a_process_runs_and_names_the_remedy(host, earlier):
    old, new = earlier.replica(host, WEIGHTS), load(host, TODAY, log="warn")
    new.address = new.loading.result()
    serve_and_write(old, new)
    assert len(new.lines()) == len(new.lines(REMEDY)) == 1
    assert "another version of weightpool" in doctor(host)
    old.wait_shared(WEIGHTS.size)


def test_an_older_process_runs_beside_todays_pool(host, earlier):
    new, old = TODAY.replica(host, WEIGHTS), load(host, earlier, log="warn")
    old.address = old.loading.result()
    serve_and_write(new, old)
    assert old.lines("protocol version 2")
    assert "1 are of another version" in doctor(host)
    check = TODAY.cli(host, "status", "--check", check=False)
    assert check.returncode == 1 and re.search(REMEDY, check.stderr)


def test_it_shares_once_the_older_pool_has_gone(host, earlier):
    keeper = earlier.keeper(host)
    new = load(host, TODAY)
    new.loading.result()
    keeper.kill()
    new.wait_shared(WEIGHTS.size)


@pytest.mark.parametrize("older_is_active", [True, False])
def test_a_failover_group_has_one_active_process(host, earlier, older_is_active):
    first, second = (earlier, TODAY) if older_is_active else (TODAY, earlier)
    active = load(host, first, failover="chat")
    active.loading.result()
    standby = load(host, second, failover="chat")
    wait_until(lambda: standby.lines("parked"), "the standby to park")
    assert_stays(standby.loading.done, 0.5)
    active.kill()
    standby.verify(standby.loading.result(), WEIGHTS)
