"""A fault changes nothing in any running process, and only a repeated one ends sharing."""

from harness import EXTENT, MIB, Result, Weights, fails_with

WEIGHTS = Weights(EXTENT)


def serving(host):
    worker = host.replica(WEIGHTS)
    assert worker.checksum(worker.address, WEIGHTS.size) == WEIGHTS.checksum()
    return worker


def crash(worker, address):
    worker.store_unseen(address, 1, 7)
    with fails_with(Result.ILLEGAL_ADDRESS):
        worker.synchronize()
    worker.kill()


def marks(host):
    return [mark["next_start"] for mark in host.status()["faults"]]


def test_a_store_to_a_null_pointer_costs_the_healthy_nothing_and_the_restart_shares(host):
    host.configure(memory=WEIGHTS.size + 8 * MIB)
    healthy, sick = serving(host), serving(host)
    before = healthy.counters()
    crash(sick, 0)
    assert marks(host) == ["tries"]
    serving(host)
    assert healthy.checksum(healthy.address, WEIGHTS.size) == WEIGHTS.checksum()
    assert healthy.counters() == before
    assert host.card.statistics()["host_backed"]["peak"] == 0


def test_the_restart_tries_what_it_had_taken_on_trust(host):
    healthy, sick = serving(host), serving(host)
    sick.launch("add_value", sick.address, 1, 0)
    sick.launch("add_value", sick.address, 1, 1)
    with fails_with(Result.ILLEGAL_ADDRESS):
        sick.synchronize()
    restart = host.replica(WEIGHTS)
    restart.launch("add_value", restart.address, 1, 1)
    restart.synchronize()
    healthy.verify(healthy.address, WEIGHTS)


def fault_twice(host):
    for expected in "tries", "private":
        sick = host.replica(WEIGHTS)
        crash(sick, sick.address)
        assert marks(host) == [expected]
    assert sick.lines("illegal address.*stays private")


def test_the_third_start_runs_on_its_own_copy_and_status_says_why(host):
    healthy = serving(host)
    fault_twice(host)
    third = host.worker()
    third.store_unseen(third.load(WEIGHTS), 1, 7)
    third.synchronize()
    assert third.lines("faulted twice")
    assert "illegal address while it shared, and so did a later one" in host.cli("status").stdout
    assert 0 < host.status()["faults"][0]["seconds_left"] <= 3600
    assert healthy.counters().shared_bytes == WEIGHTS.size
    host.cli("evict", "--verdicts")
    assert not marks(host)


def test_it_shares_again_if_no_copy_fits(host):
    host.configure(memory=WEIGHTS.size + 8 * MIB)
    serving(host)
    fault_twice(host)
    assert serving(host).lines("a copy does not fit")


def test_a_fault_in_a_process_that_shares_nothing_clears_the_mark(host):
    serving(host)
    fault_twice(host)
    third = host.worker()
    third.load(WEIGHTS)
    crash(third, 0)
    assert not marks(host)
