"""A trial is judged at once, takes its turn on the GPU, and can be overruled."""

import os
import time

import pytest
from harness import (
    EXTENT,
    LIBRARY,
    MIB,
    PAGE,
    PROGRAMS,
    QUIET,
    CudaError,
    Result,
    Weights,
    fails_with,
    wait_until,
)
from harness.paths import KERNELS
from harness.weights import spans

from .engine import CPP_NAMES, cost, launch_cpp, slots_in

WEIGHTS = Weights(EXTENT)
CLEARED = WEIGHTS.filled(0, 8, 0)
TO_ZERO = -int.from_bytes(WEIGHTS.read(0, 8), "little") % 2**64


def test_the_weights_are_shared_again_when_the_launch_returns(host, neighbour):
    trace = host.root / "trace"
    worker = host.replica(WEIGHTS, trace=trace)
    worker.launch("checksum", worker.address, 1, worker.allocate_pinned(8))
    assert (worker.counters().shared_bytes, cost(worker)) == (WEIGHTS.size, (1, 1))
    assert slots_in(trace) == [("checksum", 0, "reads", "trial")]
    host.wait_used(WEIGHTS.size)


def load_table(gpu):
    table = gpu.allocate(WEIGHTS.size + 32 * MIB)
    gpu.upload(table, WEIGHTS)
    gpu.fill(table + WEIGHTS.size, 32 * MIB, 0)
    assert gpu.commit() == WEIGHTS.size
    return table


def test_a_store_that_first_lands_in_spare_rows_is_never_trusted(host):
    first, second = host.workers(2)
    tables = [worker.run(load_table) for worker in (first, second)]
    first.launch("store_at", tables[0], (WEIGHTS.size + 16 * MIB) // 8, 7)
    first.commit()
    for worker, table in zip((second, first), tables[::-1], strict=True):
        worker.launch("store_at", table, 0, 0)
        worker.verify(table, CLEARED)


@pytest.mark.parametrize("room", [444 * MIB, 140 * MIB], ids=["all fits", "what it writes fits"])
def test_a_writer_gets_all_the_room_there_is_however_the_weights_came(host, room):
    weights = Weights(4 * EXTENT)
    host.configure(memory=weights.size + room)
    neighbour, worker = host.replica(weights), host.worker()
    address = worker.share(weights, spans(0, weights.size, 8 * MIB))
    worker.launch("store", address, 100 * MIB // 8, 0)
    worker.verify(address, weights.filled(0, 100 * MIB, 0))
    neighbour.verify(neighbour.address, weights)


@pytest.mark.parametrize("when", ["before the first settle", "once shared"])
def test_a_merge_and_an_unmerge_do_not_make_a_later_merge_fault(host, when):
    worker = host.worker()
    address = worker.share(WEIGHTS) if when == "once shared" else worker.load(WEIGHTS)
    for step in (TO_ZERO, -TO_ZERO % 2**64):
        worker.launch("add_value", address, 1, step)
    assert worker.commit() == WEIGHTS.size
    other = host.replica(WEIGHTS)
    for process, at in ((worker, address), (other, other.address)):
        process.launch("add_value", at, 1, TO_ZERO)
        process.verify(at, CLEARED)


def serve_with_new_kernels(gpu, address, variants):
    """Returns how many allocations failed."""
    failed, total = 0, gpu.allocate_pinned(8)
    for variant in variants:
        gpu.launch("checksum", address, 1, total, ptx=f"{KERNELS.read_text()}// {variant}\n")
        for _ in range(3):
            try:
                gpu.free(gpu.allocate(12 * MIB))
            except CudaError:
                failed += 1
    return failed


def test_neighbours_allocate_during_trials_and_a_gpu_has_one_at_a_time(host):
    host.configure(memory=2 * WEIGHTS.size + 4 * MIB)
    workers = [host.replica(WEIGHTS) for _ in range(4)]
    calls = [
        worker.start.run(
            serve_with_new_kernels, worker.address, range(10 * number, 10 * number + 6)
        )
        for number, worker in enumerate(workers)
    ]
    assert [call.result() for call in calls] == [0] * 4
    assert sum(worker.counters().trials for worker in workers) > 0


def test_trials_side_by_side_cost_one_copy_at_the_peak(host):
    workers = [host.replica(WEIGHTS) for _ in range(4)]
    host.reset_peak()
    calls = [
        worker.start.launch("store", worker.address, 0, 0, ptx=f"{KERNELS.read_text()}// {n}\n")
        for n, worker in enumerate(workers)
    ]
    for call, worker in zip(calls, workers, strict=True):
        call.result()
        assert cost(worker) == (1, 1)
    assert host.gpu_statistics()["peak"] <= 2 * WEIGHTS.size + host.card.tolerance


@pytest.mark.parametrize("writes", [False, True], ids=["reader", "writer"])
def test_a_kernel_that_does_not_end_in_time_is_judged_later(host, neighbour, writes):
    worker = host.replica(WEIGHTS)
    flag = worker.allocate_pinned(8)
    worker.launch("clear_when", flag, worker.address)
    assert worker.counters().shared_bytes == 0
    worker.wait_settle(lambda: worker.poke(flag, 1 + writes))
    worker.verify(worker.address, CLEARED if writes else WEIGHTS)
    other = host.replica(WEIGHTS)
    flag = other.allocate_pinned(8)
    other.poke(flag, 1 + writes)
    other.launch("clear_when", flag, other.address)
    other.verify(other.address, CLEARED if writes else WEIGHTS)
    assert other.counters().detaches == writes
    host.wait_used((1 + 2 * writes) * WEIGHTS.size)


def test_a_first_launch_that_needs_the_room_of_its_copy_is_still_guarded(host):
    host.configure(memory=2 * WEIGHTS.size + 16 * MIB)
    neighbour = host.replica(WEIGHTS)
    hungry = f"{LIBRARY}:{PROGRAMS / 'libhungry-launch.so'}"
    worker = host.replica(WEIGHTS, env={"LD_PRELOAD": hungry})
    worker.launch("store", worker.address, 1, 0)
    worker.verify(worker.address, CLEARED)
    assert len(worker.lines("host memory stands in")) == 1
    neighbour.verify(neighbour.address, WEIGHTS)


def test_a_writer_that_found_no_room_gets_its_copy_when_there_is_some(host):
    host.configure(memory=2 * WEIGHTS.size + 16 * MIB)
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS, host_memory=0)
    worker.launch("store", worker.load(Weights(4 * MIB, seed=9)), 1, 0)
    hog = host.worker(preload=False)
    taken = hog.allocate(WEIGHTS.size)
    worker.launch("store", worker.address, 0, 0)
    assert worker.counters().shared_bytes == WEIGHTS.size
    hog.free(taken)
    worker.launch("store", worker.address, 1, 0)
    worker.verify(worker.address, CLEARED)
    neighbour.verify(neighbour.address, WEIGHTS)


def test_a_write_below_the_pointer_is_not_lost_when_the_trial_ends(host, neighbour):
    worker = host.replica(WEIGHTS)
    worker.launch("store_at", worker.address + 8 * MIB, -MIB % 2**64, 0)
    worker.verify(worker.address, CLEARED)


def fault(host, worker, write):
    if host.card.shares_faults():
        pytest.skip("under MPS a fault stops other people's processes")
    with fails_with(Result.ILLEGAL_ADDRESS):
        write(worker)
    assert worker.lines("illegal address")


def store_through_const(worker):
    worker.run(launch_cpp, "store", worker.address, 1, 0)


def test_a_restart_tries_a_kernel_that_its_name_had_cleared(host, neighbour):
    fault(host, host.replica(WEIGHTS), store_through_const)
    trace = host.root / "trace"
    worker = host.replica(WEIGHTS, trace=trace)
    store_through_const(worker)
    worker.verify(worker.address, CLEARED)
    assert slots_in(trace) == [(CPP_NAMES["store"], 0, "writes", "trial")]


def test_a_running_process_learns_that_a_slot_it_trusts_writes(host, neighbour):
    trace = host.root / "trace"
    running = host.replica(WEIGHTS, trace=trace)
    running.launch("add_value", running.address, 1, 0)
    host.cli("evict", "--verdicts")
    other = host.replica(WEIGHTS)
    other.launch("add_value", other.address, 1, TO_ZERO)
    wait_until(lambda: slots_in(trace)[-1][2:] == ("writes", "pool"), "the verdict to arrive")
    running.launch("add_value", running.address, 1, TO_ZERO)
    running.verify(running.address, CLEARED)


def test_evict_clears_verdicts_when_asked(host, neighbour):
    for arguments, trials in zip(((), (), ("--verdicts",)), (1, 0, 1), strict=True):
        host.cli("evict", *arguments)
        worker = host.replica(WEIGHTS)
        assert worker.checksum(worker.address, WEIGHTS.size) == WEIGHTS.checksum()
        assert worker.counters().trials == trials
        worker.kill()


def test_where_launches_block_an_unknown_kernel_gets_a_copy_and_no_trial(host, neighbour):
    trace = host.root / "trace.jsonl"
    worker = host.replica(WEIGHTS, trace=trace, env={"CUDA_LAUNCH_BLOCKING": 1})
    worker.checksum(worker.address, WEIGHTS.size)
    assert worker.counters().detaches > 0
    assert slots_in(trace) == []
    worker.verify(worker.address, WEIGHTS)


def ask_for_blocking_launches(gpu):
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"


def test_launches_do_not_read_the_environment_which_the_program_may_be_changing(host, neighbour):
    trace = host.root / "trace.jsonl"
    worker = host.replica(WEIGHTS, trace=trace)
    worker.run(ask_for_blocking_launches)  # too late for the driver
    worker.checksum(worker.address, WEIGHTS.size)
    assert slots_in(trace) != []


def test_a_reader_is_not_blamed_for_an_upload_that_lands_beside_it(host, neighbour):
    worker, other = host.replica(WEIGHTS), Weights(EXTENT, seed=2)
    copies, work = worker.stream(), worker.stream()
    source, flag = worker.allocate_pinned(PAGE), worker.allocate_pinned(8)
    worker.function("clear_when")
    address = worker.load(other, [(0, EXTENT - PAGE)])
    worker.synchronize()
    worker.run(write_last_page, other, source)
    held_up = worker.spin(copies)
    worker.call("cuMemcpyHtoDAsync_v2", address + EXTENT - PAGE, source, PAGE, copies)
    worker.launch("clear_when", flag, address, stream=work)
    # Nothing tells when the first digest has run.
    time.sleep(QUIET / 2)
    worker.poke(held_up, 1)
    worker.synchronize(copies)
    worker.poke(flag, 1)
    worker.synchronize()
    worker.launch("clear_when", flag, worker.address)
    worker.synchronize()
    worker.wait_shared(WEIGHTS.size + EXTENT)


def write_last_page(_, weights, address):
    weights.write_to(address, weights.size - PAGE, PAGE)
