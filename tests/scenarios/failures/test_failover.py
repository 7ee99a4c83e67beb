"""WEIGHTPOOL_FAILOVER"""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from harness import DEADLINE, MIB, QUIET, Weights, wait_until
from harness.weights import spans

WEIGHTS = Weights(128 * MIB)
CACHE = 96 * MIB
PARKED, RELEASED = r"\bstandby\b", r"\bactive\b"


def start_up(gpu):
    """As a server does: the weights, and then a KV cache. Returns the address of the weights."""
    address = gpu.load(WEIGHTS)
    gpu.fill(gpu.allocate(CACHE), CACHE, 0)
    return address


def member(host, device=0, **options):
    worker = host.worker(device, **{"failover": "chat"} | options)
    worker.starting = worker.start.run(start_up)
    return worker


def active(host, device=0, **options):
    worker = member(host, device, **options)
    worker.starting.result()
    worker.wait_shared(WEIGHTS.size)
    return worker


def standby(host, **options):
    worker = member(host, **options)
    wait_until(
        lambda: worker.on("observer").counters().shared_bytes == WEIGHTS.size,
        f"{worker} to attach the weights",
    )
    host.wait_row(worker, state="standby")
    return worker


def assert_takes_over(worker):
    worker.verify(worker.starting.result(), WEIGHTS)
    assert worker.counters().uploaded_bytes == 0


def test_a_standby_has_the_weights_and_no_cache(host):
    first, second = active(host), standby(host)
    assert not second.starting.done(QUIET)
    host.wait_used(WEIGHTS.size + CACHE)
    assert host.row(first)["state"] == "ready"
    assert "standby" in host.cli("status").stdout
    (line,) = second.lines(PARKED)
    assert "chat" in line
    assert not first.lines(PARKED)
    assert not first.lines("never be parked") + second.lines("never be parked")


@pytest.mark.parametrize("gap", [0, 512], ids=["whole", "the last page has a gap"])
def test_a_member_with_no_cache_is_parked_before_its_load_returns(host, gap):
    """As a PyTorch server without a warm-up, which would look ready and hang in a request."""
    pieces = spans(0, WEIGHTS.size - gap, 5 * MIB)
    first, second = host.workers(2, failover="chat")
    first.share(WEIGHTS, pieces)
    load = second.start.load(WEIGHTS, pieces)
    host.wait_row(second, state="standby")
    assert not load.done()
    first.kill()
    address = load.result()
    second.wait_shared(WEIGHTS.size)
    second.verify(address, WEIGHTS, pieces)
    assert second.counters().uploaded_bytes == 0


def test_a_member_with_other_weights_and_no_cache_says_that_it_is_not_parked(host):
    active(host)
    second = host.worker(failover="chat")
    second.load(WEIGHTS.flipped(0))
    assert "group chat" in second.wait_line("may never be parked")


@pytest.mark.parametrize("ending", ["killed", "exits"])
def test_it_goes_on_when_the_active_one_ends(host, ending):
    first, second = active(host), standby(host)
    first.kill() if ending == "killed" else first.exit()
    assert_takes_over(second)
    assert len(second.lines(RELEASED)) == 1
    host.wait_row(second, state="ready")
    host.wait_used(WEIGHTS.size + CACHE)


def test_it_takes_over_on_a_card_with_room_for_one_cache(host):
    host.configure(memory=WEIGHTS.size + CACHE + 16 * MIB)
    first, second = active(host), standby(host)
    first.signal(signal.SIGKILL)
    assert_takes_over(second)


def wait_for_one(workers):
    """Returns the only one that gets past its cache."""
    (winner,) = wait_until(lambda: [w for w in workers if w.starting.done()], "one to go on")
    others = [worker for worker in workers if worker is not winner]
    assert not others or not others[0].starting.done(QUIET)
    assert not any(worker.starting.done() for worker in others)
    return winner


def test_exactly_one_standby_goes_on_each_time(host):
    current = active(host)
    waiting = [standby(host) for _ in range(3)]
    while waiting:
        current.kill()
        current = wait_for_one(waiting)
        waiting.remove(current)
        assert_takes_over(current)
        host.wait_used(WEIGHTS.size + CACHE)


def test_of_those_that_start_together_one_is_active_and_the_others_have_the_weights(host):
    workers = host.workers(3, failover="chat")
    for worker in workers:
        worker.starting = worker.start.run(start_up)
    first = wait_for_one(workers)
    host.wait_pool(saved_bytes=2 * WEIGHTS.size)
    for worker in workers:
        host.wait_row(worker, state="ready" if worker is first else "standby")
    host.wait_used(WEIGHTS.size + CACHE)


def test_a_restarted_server_becomes_the_standby(host):
    first, second = active(host), standby(host)
    first.kill()
    assert_takes_over(second)
    third = standby(host)
    second.kill()
    assert_takes_over(third)


def test_a_standby_loads_the_weights_itself_if_the_active_one_dies_while_loading(host):
    first = host.worker(failover="chat")
    first.upload(first.allocate(WEIGHTS.size), WEIGHTS, [(0, 8 * MIB)])
    second = member(host)
    second.wait_line(f"waiting for process|{PARKED}")
    first.kill()
    second.verify(second.starting.result(), WEIGHTS)


def load_pieces(gpu, pieces):
    addresses = [gpu.load(piece) for piece in pieces]
    gpu.fill(gpu.allocate(CACHE), CACHE, 0)
    return addresses


def test_weights_in_many_allocations_are_all_attached_before_it_parks(host):
    """The cache is as large as one of them, and must not pass for it."""
    pieces = [Weights(size, seed) for seed, size in enumerate([CACHE, 32 * MIB, 32 * MIB], 1)]
    total = sum(piece.size for piece in pieces)
    first, second = host.workers(2, failover="chat")
    first.run(load_pieces, pieces)
    first.wait_shared(total)
    call = second.start.run(load_pieces, pieces)
    host.wait_row(second, state="standby")
    assert second.on("observer").counters().shared_bytes == total
    host.wait_used(total + CACHE)
    first.kill()
    for address, piece in zip(call.result(), pieces, strict=True):
        second.verify(address, piece)


def test_other_groups_other_gpus_and_outsiders_do_not_wait(host):
    host.configure(gpus=2)
    active(host)
    others = [active(host, failover="search"), active(host, 1), active(host, failover=None)]
    assert [worker.lines(PARKED) for worker in others] == [[], [], []]


def allocate_on(gpu, device):
    gpu.use(device)
    return gpu.allocate(CACHE)


def test_a_server_is_active_or_parked_with_all_its_ranks(host):
    host.configure(gpus=2)
    first, second = (host.launcher([0, 1], failover="chat") for _ in range(2))
    first.ranks[0].allocate(CACHE)
    # Each comes to one GPU first.
    parked = [rank.start.allocate(CACHE) for rank in reversed(second.ranks)]
    for rank in second.ranks:
        host.wait_row(rank, state="standby")
    first.ranks[1].allocate(CACHE)
    host.adopt(first.ranks[0].pid).kill()
    assert not parked[1].done(0.3) and not parked[0].done()
    first.kill()
    assert all(call.result() for call in parked)


def test_of_servers_whose_ranks_all_start_at_once_one_is_active(host):
    host.configure(gpus=2)
    servers = [host.launcher([0, 1], failover="chat") for _ in range(3)]
    calls = {server: [rank.start.allocate(CACHE) for rank in server.ranks] for server in servers}
    while calls:
        (winner,) = wait_until(
            lambda: [server for server in calls if all(call.done() for call in calls[server])],
            "one server to go on",
        )
        del calls[winner]
        assert not any(call.done(0.05) for its_calls in calls.values() for call in its_calls)
        winner.kill()


def test_two_processes_that_each_want_both_gpus_do_not_keep_one_each(host):
    host.configure(gpus=2)
    workers = host.workers(2, failover="chat")
    for device, worker in enumerate(workers):
        worker.run(allocate_on, device)
    for device, worker in enumerate(workers):
        worker.starting = worker.start.run(allocate_on, 1 - device)
    winner = wait_for_one(workers)
    winner.kill()
    workers.remove(winner)
    assert workers[0].starting.result()


def run_a_rank(gpu, device):
    script = f"from harness.gpu import Gpu; g = Gpu(); g.use({device}); g.allocate({CACHE})"
    return subprocess.run([sys.executable, "-c", script], timeout=DEADLINE).returncode


def test_the_first_rank_may_be_the_parent_of_the_others(host):
    host.configure(gpus=2)
    assert active(host).run(run_a_rank, 1) == 0


def test_servers_that_see_different_gpus_are_independent(host):
    host.configure(gpus=2)
    for gpu in range(2):
        server = host.launcher([0], failover="chat", env={"CUDA_VISIBLE_DEVICES": gpu})
        assert server.ranks[0].allocate(CACHE) and not server.lines(PARKED)


def test_small_allocations_do_not_park(host):
    active(host)
    second = host.worker(failover="chat")
    second.fill(second.allocate(MIB), MIB, 0)
    assert not second.lines(PARKED)


@pytest.mark.parametrize("call", ["cuMemAllocAsync", "cuMemAllocManaged"])
def test_a_cache_from_another_allocator_parks_too(host, call):
    first, second = active(host), host.worker(failover="chat")
    cache = second.start.get(call, CACHE, int(call == "cuMemAllocManaged"))
    host.wait_row(second, state="standby")
    assert not cache.done()
    first.kill()
    assert cache.result()


def interrupt_by_default(gpu):
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_a_parked_process_and_the_next_one_takes_over(host, number):
    first, second = active(host), host.worker(failover="chat")
    second.run(interrupt_by_default)
    second.start.run(start_up)
    host.wait_row(second, state="standby")
    third = standby(host)
    second.signal(number)
    assert second.wait() == -number
    wait_until(lambda: host.row(second) is None, "its row to go")
    assert host.row(third)["state"] == "standby"
    first.kill()
    assert_takes_over(third)


def note_sigterm(gpu):
    signal.signal(signal.SIGTERM, lambda *_: os.write(2, b"handled\n"))


def test_a_handler_in_another_thread_runs_and_does_not_release_the_standby(host):
    active(host)
    second = host.worker(failover="chat")
    second.run(note_sigterm)
    call = second.on("loader").start.run(start_up)
    host.wait_row(second, state="standby")
    second.signal(signal.SIGTERM)
    second.wait_line("handled")
    assert not call.done(QUIET)


def test_another_thread_can_make_a_parked_process_exit(host):
    active(host)
    second = standby(host)
    second.on("other").start.exit(3)
    assert second.wait() == 3


def test_an_active_process_that_is_only_stopped_stays_active(host):
    first, second = active(host), standby(host)
    first.signal(signal.SIGSTOP)
    first.wait_stopped()
    assert not second.starting.done(QUIET)


def test_the_timeout_does_not_end_the_wait(host):
    active(host)
    assert not standby(host, timeout="200ms").starting.done(QUIET)


def leave_a_child(gpu):
    if os.fork() == 0:
        signal.pause()


def test_a_child_of_the_dead_process_does_not_keep_its_place(host):
    first, second = active(host), standby(host)
    first.run(leave_a_child)
    first.kill()
    assert_takes_over(second)


@pytest.mark.parametrize("loss", ["keeper", "directory"])
def test_losing_the_arbiter_makes_no_second_active_process(host, loss):
    first, second = active(host), standby(host)
    host.keeper().kill() if loss == "keeper" else shutil.rmtree(host.directory)
    assert not second.starting.done(3 * QUIET)
    first.kill()
    second.verify(second.starting.result(), WEIGHTS)


def test_without_a_directory_it_runs_and_says_so(host):
    worker = member(host, dir="/dev/null/pool")
    worker.verify(worker.starting.result(), WEIGHTS)
    assert worker.lines("/dev/null/pool")


def test_a_lock_that_fails_is_not_taken_for_won(host):
    first, second = active(host), host.worker(failover="chat")
    second.memory_info()
    host.wait_row(second, state="starting")
    os.link(host.directory / "lock", host.root / "second-name")
    starting = second.start.run(start_up)
    second.wait_line("could have two active processes")
    second.wait_line(PARKED)
    (host.root / "second-name").unlink()
    assert not starting.done()
    first.kill()
    second.verify(starting.result(), WEIGHTS)
