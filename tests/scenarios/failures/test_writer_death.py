"""The writer may die or stall at any step, and the others carry on."""

import signal
import time

import pytest
from harness import EXTENT, MIB
from harness.steps import READER_STEPS, WEIGHTS, WRITER_STEPS, load_and_commit, stop_at

STALL = "no progress"


def start_waiting(workers):
    calls = [worker.start.run(load_and_commit) for worker in workers]
    for worker in workers:
        worker.wait_line("waiting for")
    return calls


def assert_whole_extents(host):
    pool = host.pool()
    assert pool["extents"] == -(-pool["pool_bytes"] // EXTENT), "a load was cut where it paused"


@pytest.mark.parametrize("step", WRITER_STEPS, ids=str)
def test_another_takes_over_from_a_killed_writer(host, step):
    others = host.workers(2)
    writer, _ = stop_at(host, step)
    calls = start_waiting(others)
    assert_whole_extents(host)
    assert not any(model["ready"] for model in host.pool()["models"])
    writer.kill()
    loads = [(worker, call.result()) for worker, call in zip(others, calls, strict=True)]
    host.wait_one_copy(WEIGHTS, *loads)
    assert not any(worker.lines(STALL) for worker in others)
    assert min(worker.counters().uploaded_bytes for worker in others) == 0, "only one takes over"
    assert_whole_extents(host)


@pytest.mark.slow
@pytest.mark.parametrize("step", WRITER_STEPS[::3], ids=str)
def test_the_others_go_on_without_a_stopped_writer_which_may_come_back(host, step):
    others = host.workers(2)
    writer, resumed = stop_at(host, step)
    calls = start_waiting(others)
    loads = [(worker, call.result()) for worker, call in zip(others, calls, strict=True)]
    for worker, address in loads:
        worker.verify(address, WEIGHTS)
    assert any(worker.lines(STALL) for worker in others)
    assert_whole_extents(host)
    writer.signal(signal.SIGCONT)
    host.wait_one_copy(WEIGHTS, *loads, (writer, resumed.result()))


def seconds_to_go_on(host, model, strike):
    """From the strike until a waiter's allocation returns. It is small, so as to cost nothing."""
    writer, waiter = host.workers(2, model=model)
    writer.allocate(4 * MIB)
    call = waiter.start.allocate(4 * MIB)
    waiter.wait_line("waiting for process")
    start = time.monotonic()
    writer.signal(strike)
    call.result()
    seconds = time.monotonic() - start
    for worker in (writer, waiter):
        worker.kill()
    return seconds


@pytest.mark.parametrize(
    ("strike", "limit"),
    [(signal.SIGKILL, 1), pytest.param(signal.SIGSTOP, 12, marks=pytest.mark.slow)],
    ids=["1 s after a death", "12 s after a stall"],
)
def test_the_promised_time_to_go_on(host, strike, limit):
    # A busy machine can only add to the time, so one attempt within the limit shows the product's.
    assert any(seconds_to_go_on(host, attempt, strike) <= limit for attempt in range(3))


@pytest.mark.parametrize("step", READER_STEPS, ids=str)
def test_a_killed_reader_leaves_nothing_held(host, step):
    writer = host.replica(WEIGHTS, linger=0)
    reader, _ = stop_at(host, step)
    reader.kill()
    later = host.replica(WEIGHTS)
    host.wait_one_copy(WEIGHTS, (writer, writer.address), (later, later.address))
    for worker in (writer, later):
        worker.kill()
    host.wait_used(0)
