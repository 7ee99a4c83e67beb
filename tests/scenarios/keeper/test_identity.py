"""A process is known by its locks and its connection, never by its pid."""

import ctypes
import os
import signal

import pytest
from harness import EXTENT, Weights, assert_stays, wait_until

WEIGHTS = Weights(2 * EXTENT)


def fork_a_sleeper(gpu, then):
    ready, announce = os.pipe()
    if child := os.fork():
        os.close(announce)
        os.read(ready, 1)
        return child
    if then == "exec":
        os.execvp("sleep", ["sleep", "600"])
    os.close(announce)
    while True:
        signal.pause()


@pytest.mark.parametrize("then", ["stay", "exec"])
@pytest.mark.parametrize("parent_is", ["the writer", "a reader", "half way through an extent"])
def test_a_child_that_outlives_its_killed_parent_holds_no_pool_memory(host, parent_is, then):
    first = host.replica(WEIGHTS, linger=0)
    parent = first if parent_is == "the writer" else host.worker()
    if parent is not first:
        parent.load(WEIGHTS, None if parent_is == "a reader" else [(0, EXTENT * 3 // 2)])
    child = host.adopt(parent.run(fork_a_sleeper, then))
    first.kill()
    parent.kill()
    host.wait_pool(pool_bytes=0)
    host.wait_used(0)
    assert host.status()["processes"] == []
    assert child.alive


def test_a_child_that_outlives_the_killed_writer_holds_no_lock(host):
    parent, waiter = host.workers(2)
    parent.allocate(WEIGHTS.size)
    child = host.adopt(parent.run(fork_a_sleeper, "stay"))
    load = waiter.start.load(WEIGHTS)
    waiter.wait_line("waiting for process")
    parent.kill()
    host.wait_one_copy(WEIGHTS, (waiter, load.result()))
    assert child.alive and not waiter.lines("no progress")


def fork_and_exit(gpu):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    ctypes.CDLL(None).exit(0)


def test_a_childs_exit_takes_nothing_from_its_parent(host):
    parent = host.replica(WEIGHTS, linger=0)
    host.wait_row(parent, state="ready")
    assert parent.run(fork_and_exit) == 0
    assert_stays(lambda: (host.pool()["pool_bytes"], host.row(parent)["state"]))
    assert host.replica(WEIGHTS).counters().uploaded_bytes == 0
    parent.verify(parent.address, WEIGHTS)


def own_pid(gpu):
    return os.getpid()


def test_two_clients_that_are_both_pid_1_share_and_die_apart(host):
    container = host.require_namespaces("--pid", "--fork", "--kill-child")
    host.start_keeper()
    first, second = host.workers(2, prefix=container, keeper="external")
    assert [worker.run(own_pid) for worker in (first, second)] == [1, 1]
    address = first.allocate(WEIGHTS.size)
    load = second.start.load(WEIGHTS)
    second.wait_line("waiting for process")
    first.upload(address, WEIGHTS)
    host.wait_one_copy(WEIGHTS, (first, address), (second, load.result()))
    assert second.counters().uploaded_bytes == 0
    assert len(host.status()["processes"]) == 2
    first.kill()
    wait_until(lambda: len(host.status()["processes"]) == 1, "one of them to leave status")
    host.wait_pool(pool_bytes=WEIGHTS.size, idle_bytes=0, saved_bytes=0)
    second.verify(load.result(), WEIGHTS)


def test_a_keeper_that_dies_with_its_container_is_replaced(host):
    container = host.require_namespaces("--pid", "--fork", "--kill-child")
    first, second = (host.replica(WEIGHTS, prefix=container) for _ in range(2))
    assert second.counters().uploaded_bytes == 0
    first.kill()
    second.wait_line("keeper")
    host.wait_pool(pool_bytes=WEIGHTS.size)
    host.wait_one_copy(WEIGHTS, (second, second.address))
