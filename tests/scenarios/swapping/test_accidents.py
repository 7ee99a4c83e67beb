"""A sleeper, a waker and the keeper are killed and stopped at each driver call of a swap."""

import functools
import itertools
import shutil
import signal
from collections import Counter

import pytest
from harness import wait_until
from harness.host import Host

from ..counted import prepared
from .servers import PART, SIZE, SPARE, WEIGHT_BYTES, Server, card_for, wait_on_host

CALLS = (
    "cuMemCreate cuMemMap cuMemcpyDtoDAsync cuMemExportToShareableHandle cuMemUnmap cuMemSetAccess"
).split()
STEPS = list(itertools.product(("sleep", "wake"), CALLS, ("first", "last")))
# What comes last in a sleep. After a wake it is left to the background.
RELEASES = [("sleep", "cuMemRelease", which) for which in ("first", "last")]
OPTIONS = {"model": "model-1", "swap": "forever"}


def at_each(steps, usual):
    """All but the usual steps are extra."""
    cases = [pytest.param(*step, marks=[pytest.mark.extra] * (step not in usual)) for step in steps]
    return pytest.mark.parametrize(("phase", "call", "which"), cases)


def in_both(call, which):
    return [(phase, call, which) for phase in ("sleep", "wake")]


def counts(server):
    return Counter(server.host.driver_statistics(server.worker)["calls"])


def rest(host, worker):
    """Returns a server that has made all the calls that come before a sleep."""
    server = Server(host, 1, worker=worker)
    server.serve()
    server.worker.commit()  # what the first launch's trial took out of the pool
    wait_until(lambda: server.calls("cuMemRelease") > 2, "the trial of host memory")
    return server


def rested_server(host, step, switches):
    """It has switches(n), where n, its `number`, is that of the step's call."""
    card_for(host, 1)
    call = step[1]
    usual = rehearsal()["sleep"][0][call]
    later = number_of(*step) - usual
    prepare = functools.partial(rest, host)
    server = prepared(host, prepare, call, usual, lambda n: switches(n + later), **OPTIONS)
    server.rested = counts(server)
    server.number = server.rested[call] + later
    return server


@functools.cache
def rehearsal():
    """Now and then an offer gets in before a commit, and adds calls that most runs do not make."""
    return min(
        (rehearse() for _ in range(3)), key=lambda run: sum(run["wake"][1][call] for call in CALLS)
    )


def rehearse():
    with Host(real_gpu=False) as host:
        card_for(host, 1)
        server = rest(host, host.worker(**OPTIONS))
        before = counts(server)
        host.cli("sleep")
        asleep = counts(server)
        host.cli("wake")
        return {"sleep": (before, asleep), "wake": (asleep, counts(server))}


def number_of(phase, call, which):
    before, after = (count[call] for count in rehearsal()[phase])
    assert after > before, f"a {phase} no longer calls {call}"
    return after if which == "last" else before + 1


def stop_at(host, phase, call, which):
    """Returns a stopped server, and the command that it was serving."""
    server = rested_server(host, (phase, call, which), lambda n: {"signal": f"{call}:{n}:STOP"})
    command = host.start_cli("sleep")
    if phase == "wake":
        assert command.wait() == 0
        command = host.start_cli("wake")
    server.worker.wait_stopped()
    return server, command


@at_each(STEPS + RELEASES, in_both("cuMemUnmap", "last"))
def test_a_killed_process_leaves_nothing_behind(host, phase, call, which):
    server, command = stop_at(host, phase, call, which)
    server.worker.kill()
    assert command.wait() == 1
    successor = Server(host, 1, swap="forever")
    successor.serve()
    host.cli("evict")
    host.wait_used(SIZE)
    wait_on_host(host, 0)


@pytest.mark.parametrize(
    "blow",
    [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.extra)],
    ids=["kill", "stop"],
)
@at_each(STEPS + RELEASES, in_both("cuMemExportToShareableHandle", "last"))
def test_a_stopped_process_goes_on_after_a_blow_to_the_keeper(host, phase, call, which, blow):
    server, command = stop_at(host, phase, call, which)
    keeper = host.keeper()
    keeper.signal(blow)
    server.worker.signal(signal.SIGCONT)
    command.wait()
    server.serve()
    if blow == signal.SIGSTOP:
        keeper.signal(signal.SIGCONT)
    server.wait_swapped(0)
    server.serve()
    server.worker.kill()
    wait_on_host(host, 0)
    wait_until(lambda: host.cli("evict", check=False) and not host.used(), "an empty card")


@at_each(STEPS, [*in_both("cuMemMap", "last"), ("wake", "cuMemcpyDtoDAsync", "last")])
def test_a_failure_of_the_driver_loses_nothing(host, phase, call, which):
    server = rested_server(host, (phase, call, which), lambda n: {"fail": f"{call}:{n}:999"})
    host.cli("sleep", check=False)
    host.cli("wake", check=False)
    server.serve()
    server.wait_swapped(0)
    host.wait_used(SIZE)
    for address in (*server.addresses, server.cache_address):
        server.worker.free(address)
    wait_on_host(host, 0)


def test_a_wake_remaps_extents_between_its_copies(host):
    server, _ = stop_at(host, "wake", "cuMemcpyDtoDAsync", "last")
    # Each of the three has been mapped to be filled, and the first is in its place.
    before, asleep = rehearsal()["sleep"]
    assert (counts(server) - server.rested - (asleep - before))["cuMemMap"] == 3 + 1


def test_a_swap_out_pins_copies_and_remaps_side_by_side(host):
    server, _ = stop_at(host, "sleep", "cuMemCreate", "last")
    made = counts(server) - server.rested
    # While the third gets its host memory, the second is being copied and the first is in place.
    assert (made["cuMemcpyDtoDAsync"], made["cuMemMap"]) == (2, 2 + 1)


def test_a_switch_copies_in_while_the_holder_is_still_copying_out(host):
    card_for(host, 1 + 1 / 3)
    waker = Server(host, 1)
    host.cli("sleep")
    holder = Server(host, 2, sim={"signal": "cuMemcpyDtoDAsync:1:STOP"})
    request = waker.begin()
    holder.worker.wait_stopped()
    host.wait_used(SIZE + PART, timeout=2)
    holder.worker.signal(signal.SIGCONT)
    waker.finish(request)
    assert not waker.worker.lines("host memory")


@pytest.mark.parametrize("call", ["allocation", "capture"])
def test_a_call_that_meets_the_falling_asleep_finds_its_memory_on_the_gpu(host, call):
    """The process is held in the synchronise before it falls asleep, with the lock."""

    def delays(number):
        return {
            "delay": ",".join(f"cuCtxSynchronize:{n}:300" for n in range(number - 2, number + 2))
        }

    server = rested_server(host, ("sleep", "cuCtxSynchronize", "first"), delays)
    worker, stream = server.worker, server.worker.stream()
    closings = []

    def has_closed_the_gate():
        closings.append(server.calls("cuCtxSynchronize"))
        return closings[-1] > closings[0]

    has_closed_the_gate()
    sleep = host.start_cli("sleep", "--timeout", "1s")
    wait_until(has_closed_the_gate, "the drain")
    if call == "capture":
        worker.begin_capture(stream)
        worker.launch("store", server.cache_address, 1, 0, stream=stream)
        host.wait_used(SIZE, timeout=0)
        worker.end_capture(stream)
    else:
        worker.allocate(SPARE)
        assert host.used() == SIZE + SPARE
    sleep.wait()
    server.serve()
    assert not worker.lines("host memory")


@pytest.mark.slow
def test_a_wake_that_outlasts_a_notice_is_not_taken_for_a_stopped_process(host):
    number = number_of("wake", "cuMemcpyDtoDAsync", "last")
    card_for(host, 1)
    slow = Server(host, 1, sim={"delay": f"cuMemcpyDtoDAsync:{number}:3500"})
    slow.serve()
    other = Server(host, 2)
    first = slow.begin()
    wait_until(lambda: slow.calls("cuMemcpyDtoDAsync") >= number, "the wake")
    assert not first.done(3.1)
    other.serve()
    slow.finish(first)
    assert not other.worker.lines("host memory")


def test_a_submission_waits_while_a_wake_has_its_memory_unmapped(host):
    server = rested_server(
        host, ("wake", "cuMemMap", "last"), lambda n: {"delay": f"cuMemMap:{n}:300"}
    )
    host.cli("sleep")
    command = host.start_cli("wake")
    wait_until(lambda: server.calls("cuMemMap") >= server.number, "the last remapping")
    server.serve()
    assert command.wait() == 0


@pytest.mark.slow
def test_a_stopped_sleeper_holds_up_a_newcomer_for_a_bounded_time(host):
    card_for(host, 1)
    number = number_of("sleep", "cuMemcpyDtoDAsync", "first")
    server = Server(host, 1, sim={"signal": f"cuMemcpyDtoDAsync:{number}:STOP"})
    server.serve()
    newcomer = host.worker(model="other")
    newcomer.allocate(SIZE)
    assert newcomer.lines("host memory stands in")
    server.worker.signal(signal.SIGCONT)
    server.serve()
    newcomer.wait_line("nothing is left in host memory")


@pytest.mark.slow
@pytest.mark.extra
def test_a_stopped_waker_holds_up_another_for_a_bounded_time(host):
    server, _ = stop_at(host, "wake", "cuMemCreate", "first")
    other = Server(host, 2, swap="forever")
    host.cli("sleep", "--model", "model-2")
    other.serve()
    assert not other.worker.lines("host memory")
    other.worker.kill()
    server.worker.signal(signal.SIGCONT)
    server.serve()


def test_a_sleeper_outlives_the_directory(host):
    server = Server(host, 1)
    host.cli("sleep")
    keeper = host.keeper()
    shutil.rmtree(host.directory)
    keeper.kill()
    server.serve()
    wait_until(lambda: host.pool()["pool_bytes"] == WEIGHT_BYTES, "a commit to the new keeper")
    host.cli("sleep")
    host.wait_used(0)
    server.serve()


def test_a_write_waits_for_a_slow_neighbour_without_holding_up_other_threads(host):
    host.configure(memory=2 * SIZE + PART + SPARE)
    writer, _ = Server(host, 1, swap=None), Server(host, 1, swap=None)
    slow = Server(host, 2, sim={"delay": "cuMemcpyDtoDAsync:1:3000"})
    write = writer.worker.start.write(writer.addresses[0], b"x")
    wait_until(lambda: slow.calls("cuMemcpyDtoDAsync"), "the swap to begin")
    assert writer.worker.on("other").counters().shared_bytes == WEIGHT_BYTES
    assert not write.done()
    write.result()
    assert writer.worker.read(writer.addresses[0], 1) == b"x"
    assert not writer.worker.lines("host memory")
