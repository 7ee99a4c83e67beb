"""A program whose GPU is seldom idle is not held up, and its weights are shared all the same."""

import threading
import time

import pytest
from harness import EXTENT, MIB, Weights, wait_until
from harness.busy import work_in_steps
from harness.driver import OWN_LAUNCHES

WEIGHTS = Weights(EXTENT)
THREAD_LOCAL = 1  # CUstreamCaptureMode


def chat(gpu):
    """Launches a little every 5 ms from now on, and notes in `held` for how long it was held up."""
    stream, word, gpu.held = gpu.stream(), gpu.allocate_pinned(8), 0

    def work():
        gpu.join_context()
        while True:
            start = time.monotonic()
            gpu.launch("store", word, 1, 0, stream=stream)
            took = time.monotonic() - start
            gpu.held += took if took > 0.2 else 0  # a drain that fails takes 0.25 s at least
            gpu.synchronize(stream)
            time.sleep(0.005)

    threading.Thread(target=work, daemon=True).start()


def time_held(gpu):
    return gpu.held


def test_steps_of_three_seconds_hold_up_no_other_thread(host):
    worker = host.worker()
    worker.run(work_in_steps, 3)
    worker.run(chat)
    address = worker.load(WEIGHTS, stream=worker.stream())
    worker.wait_shared(WEIGHTS.size)
    assert worker.run(time_held) < 1  # each moment that is missed costs a short drain
    worker.verify(address, WEIGHTS)


def test_a_write_to_shared_weights_finds_the_moment_between_two_steps(host):
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    worker.run(work_in_steps, 3)
    worker.launch("store", worker.address, 1, 0, stream=(stream := worker.stream()))
    worker.synchronize(stream)
    worker.verify(worker.address, WEIGHTS.filled(0, 8, 0))
    neighbour.verify(neighbour.address, WEIGHTS)


def load_many(gpu, count):
    stream = gpu.stream()
    for seed in range(count):
        gpu.load(Weights(4 * MIB, seed), stream=stream)


@pytest.mark.parametrize("role", ["first", "second writer"])
def test_a_settle_beside_kernels_takes_few_closings_and_reads_each_page_twice(host, role):
    count, worker = 60, host.worker(mode="write")
    worker.run(work_in_steps, 0.2)
    flag = worker.spin(worker.stream())
    worker.run(load_many, count)
    if role == "second writer":
        first = host.worker(mode="write")
        first.run(load_many, count)
        first.commit()
    worker.memory_info()
    before = host.driver_statistics(worker)["calls"].get("cuCtxSynchronize", 0)
    worker.poke(flag, 1)
    worker.wait_shared(count * 4 * MIB)
    host.wait_used(count * 4 * MIB)
    statistics = host.driver_statistics(worker)
    # A closing takes one to find its moment, and one with the gate closed. One may be missed.
    # The sealing and the attaching each take one more if their moment comes at once.
    assert statistics["calls"]["cuCtxSynchronize"] - before <= 2 * 6
    assert statistics["dtoh_bytes"] <= 2 * count * 4 * MIB


def test_a_question_about_free_memory_does_not_wait_for_a_busy_gpu(host):
    worker = host.worker(mode="write")
    worker.spin(worker.stream())
    worker.load(WEIGHTS, stream=worker.stream())
    worker.wait_line("weights stay private for now.*no work")
    calls = [worker.start.memory_info() for _ in range(20)]
    calls[-1].result(timeout=10)


def destroy_a_busy_context(gpu, flag):
    gpu.context = context = gpu.get("cuCtxCreate_v2", 0, 0)
    gpu.launch("spin", flag)
    gpu.call("cuCtxDestroy_v2", context)


def test_a_context_that_waits_for_its_kernel_to_end_holds_up_no_other_thread(host):
    worker = host.replica(WEIGHTS)
    flag = worker.allocate_pinned(8)
    ending = worker.on("other").start.run(destroy_a_busy_context, flag)
    wait_until(lambda: "cuCtxDestroy" in host.driver_statistics(worker)["calls"], "its call")
    other = Weights(EXTENT, seed=2)
    address = worker.load(other)
    worker.free(worker.allocate(8 * MIB))
    assert not ending.done()
    worker.poke(flag, 1)
    ending.result()
    host.wait_used(2 * EXTENT)
    worker.wait_shared(2 * EXTENT)
    worker.verify(address, other)


def capture_again_and_again(gpu):
    stream = gpu.stream()
    gpu.function("store")

    def work():
        gpu.join_context()
        while True:
            gpu.begin_capture(stream, THREAD_LOCAL)
            time.sleep(0.4)
            gpu.call("cuGraphDestroy", gpu.end_capture(stream))
            time.sleep(0.1)

    threading.Thread(target=work, daemon=True).start()


@pytest.mark.parametrize("asker", ["itself", "a neighbour"])
@pytest.mark.parametrize("hindrance", ["another GPU is busy", "another thread captures"])
def test_memory_that_was_freed_can_be_allocated_again_at_once(host, hindrance, asker):
    host.configure(memory=EXTENT + 8 * MIB, gpus=2)
    worker = host.worker(host_memory=0)
    other = worker if asker == "itself" else host.worker(host_memory=0, model="other")
    address = worker.allocate(EXTENT)
    if hindrance == "another GPU is busy":
        worker.run(work_in_steps, 0.8, 1)
    else:
        worker.run(capture_again_and_again)
    for _ in range(3):
        worker.free(address)
        other.free(other.allocate(EXTENT))
        address = worker.allocate(EXTENT)


def test_the_librarys_own_threads_call_the_driver_in_a_context(host):
    first, second = host.workers(2, mode="write", sim={"vmm_needs_context": 1})
    weights, pieces = Weights(EXTENT + 8 * MIB), [(0, EXTENT + 4 * MIB)]
    addresses = [worker.allocate(weights.size) for worker in (first, second)]
    for worker, address in zip((first, second), addresses, strict=True):
        worker.upload(address, weights, pieces)
    for worker in first, second:
        worker.wait_shared(EXTENT + 4 * MIB)
    host.wait_used(EXTENT + 12 * MIB)


@pytest.mark.parametrize("call", [f"cuLaunchKernel:{OWN_LAUNCHES + 1}", "cuFuncGetParamInfo:1"])
def test_a_writer_whose_first_launch_compiles_for_long_is_waited_for(host, call):
    writer, waiter = host.worker(sim={"delay": f"{call}:12000"}), host.worker()
    address = writer.load(WEIGHTS)
    launch = writer.start.checksum(writer.allocate_pinned(8), 8)
    load = waiter.start.load(WEIGHTS)
    launch.result()
    host.wait_one_copy(WEIGHTS, (writer, address), (waiter, load.result()))
    assert waiter.counters().uploaded_bytes == 0
    assert not waiter.lines("no progress")


@pytest.mark.slow
@pytest.mark.parametrize("write", ["copy", "kernel"])
def test_a_write_to_shared_weights_waits_for_more_than_ten_seconds_of_work(host, write):
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    worker.function("store")
    flag = worker.spin(worker.stream() if write == "copy" else 0)
    if write == "copy":
        call = worker.start.write(worker.address, bytes(8))
    else:
        call = worker.start.launch("store", worker.address, 1, 0)
    worker.wait_line("waits for the work")
    worker.on("other").poke(flag, 1)
    call.result()
    worker.verify(worker.address, WEIGHTS.filled(0, 8, 0))
    neighbour.verify(neighbour.address, WEIGHTS)


def test_persistent_readers_take_no_more_than_without_us_and_hold_up_nobody(host):
    host.configure(memory=3 * WEIGHTS.size + 4 * MIB)
    workers = [host.replica(WEIGHTS) for _ in range(3)]
    for worker in workers:
        worker.launch("clear_when", worker.allocate_pinned(8), worker.address)
        assert not worker.lines("host memory")
    host.wait_used(3 * WEIGHTS.size)
