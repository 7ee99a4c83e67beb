"""Freeing, and what cuMemGetInfo says."""

import mmap
import signal

import pytest
from harness import EXTENT, GIB, MIB, CudaError, Result, Weights, wait_until
from harness.process import descriptors

WEIGHTS = Weights(192 * MIB)
CARD = 512 * MIB


def assert_free(host, worker, expected):
    free, total = worker.memory_info()
    assert total == CARD
    assert abs(free - expected) <= host.card.tolerance, f"{free >> 20} MiB are free"


def test_a_replica_that_begins_to_load_during_the_question_takes_nothing_off(host):
    host.configure(memory=CARD)
    host.start_keeper()
    first, asker = host.worker(), host.worker(sim={"signal": "cuMemGetInfo:2:STOP"})
    answer = asker.start.memory_info()
    asker.wait_stopped()
    address = first.allocate(WEIGHTS.size)
    asker.signal(signal.SIGCONT)
    wait_until(lambda: answer.done() or host.row(asker)["state"] == "waiting", "it to look")
    first.upload(address, WEIGHTS)
    first.commit()
    assert answer.result() == (CARD, CARD)


def test_the_last_free_makes_the_weights_idle(host):
    first, second = host.replica(WEIGHTS), host.replica(WEIGHTS)
    first.free(first.address)
    assert first.counters().shared_bytes == 0
    assert host.pool()["idle_bytes"] == 0
    second.verify(second.address, WEIGHTS)
    second.free(second.address)
    host.wait_pool(idle_bytes=WEIGHTS.size)


def test_a_model_that_is_freed_and_loaded_again_is_not_uploaded_again(host):
    worker = host.replica(WEIGHTS)
    worker.free(worker.address)
    worker.verify(worker.share(WEIGHTS), WEIGHTS)
    assert worker.counters().uploaded_bytes == WEIGHTS.size
    host.wait_used(WEIGHTS.size)


@pytest.mark.parametrize("loaded", [0, MIB, 96 * MIB, WEIGHTS.size])
@pytest.mark.parametrize("role", ["first", "replica"])
def test_a_free_at_any_stage_gives_everything_back(host, role, loaded):
    neighbour = host.replica(WEIGHTS, linger=0) if role == "replica" else None
    worker = host.worker(linger=0)
    address = worker.allocate(WEIGHTS.size)
    if loaded:
        worker.upload(address, WEIGHTS, [(0, loaded)])
    worker.free(address)
    if neighbour:
        neighbour.free(neighbour.address)
    host.wait_used(0)
    counters = worker.counters()
    assert (counters.shared_bytes, counters.private_bytes, counters.deferred_bytes) == (0, 0, 0)


def test_a_free_waits_for_kernels_that_use_the_memory(host):
    worker = host.replica(WEIGHTS, guard="off")
    total = worker.allocate_pinned(8)
    worker.launch("checksum", worker.address, WEIGHTS.size // 8, total, stream=worker.stream())
    worker.free(worker.address)
    worker.synchronize()
    assert worker.peek(total) == WEIGHTS.checksum()


def test_wrong_frees_fail_as_they_would_without_us(host):
    def codes(worker):
        address = worker.load(WEIGHTS)
        outcomes = []
        for target in (address + 4096, address, address, 0):
            try:
                outcomes.append(worker.free(target))
            except CudaError as error:
                outcomes.append(error.code)
        return outcomes

    assert codes(host.worker()) == codes(host.worker(preload=False))


def test_resetting_the_context_frees_its_allocations(host):
    worker = host.replica(WEIGHTS, linger=0)
    worker.allocate(EXTENT)
    worker.call("cuDevicePrimaryCtxReset_v2", 0)
    worker.use(0)
    host.wait_used(0)
    worker.verify(worker.share(WEIGHTS), WEIGHTS)


def allocate_and_free(gpu, rounds):
    for _ in range(rounds):
        gpu.free(gpu.allocate(4 * MIB))


def test_descriptors_stay_flat_over_many_allocations(host):
    worker = host.replica(WEIGHTS)
    worker.run(allocate_and_free, 1)
    before = len(descriptors(worker.pid))
    worker.run(allocate_and_free, 100)
    wait_until(lambda: len(descriptors(worker.pid)) <= before, f"{before} descriptors")


def test_out_of_memory_comes_at_the_allocation(host):
    host.configure(memory=CARD)
    worker = host.replica(WEIGHTS)
    with pytest.raises(CudaError) as failure:
        worker.allocate(CARD - WEIGHTS.size + EXTENT)
    assert failure.value.code == Result.OUT_OF_MEMORY
    host.wait_used(WEIGHTS.size)
    worker.verify(worker.address, WEIGHTS)


def test_a_query_settles_first(host):
    worker = host.worker()
    worker.load(WEIGHTS)
    worker.memory_info()
    assert worker.counters().shared_bytes == WEIGHTS.size


@pytest.mark.parametrize("model", ["same", "other"])
def test_idle_extents_count_as_free_once(host, model):
    host.configure(memory=CARD)
    host.leave_idle(WEIGHTS, model="same")
    assert_free(host, host.worker(model=model), CARD)


def test_another_models_weights_are_not_free(host):
    host.configure(memory=CARD)
    host.replica(WEIGHTS, model="one")
    assert_free(host, host.worker(model="two"), CARD - WEIGHTS.size)


def test_its_own_model_is_free_to_a_starting_process_until_it_allocates_it(host):
    host.configure(memory=CARD)
    first = host.replica(WEIGHTS)
    host.replica(WEIGHTS)
    assert_free(host, first, CARD - WEIGHTS.size)
    worker = host.worker()
    assert_free(host, worker, CARD)
    address = worker.allocate(WEIGHTS.size)
    assert_free(host, worker, CARD - WEIGHTS.size)
    worker.upload(address, WEIGHTS)
    assert_free(host, worker, CARD - WEIGHTS.size)
    host.wait_used(WEIGHTS.size)


def test_a_query_waits_for_the_writer_so_that_the_answer_counts_its_weights(host):
    host.configure(memory=CARD)
    writer, worker = host.workers(2)
    address = writer.allocate(WEIGHTS.size)
    query = worker.start.memory_info()
    worker.wait_line("waiting for process")
    writer.upload(address, WEIGHTS)
    assert query.result()[0] >= CARD - host.card.tolerance


def map_file(gpu, path):
    with open(path, "rb") as file:
        gpu.kept.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))


@pytest.mark.parametrize("named_by", ["a variable", "a variable's folder", "a mapping"])
def test_equal_command_lines_are_told_apart_by_their_files(host, named_by):
    host.configure(memory=CARD)
    for name in "ab":
        (host.root / name).mkdir()
        with (host.root / name / "model.safetensors").open("wb") as file:
            file.truncate(16 * MIB)

    def server(name):
        path = host.root / name / "model.safetensors"
        value = {"a variable": path, "a variable's folder": path.parent}.get(named_by)
        worker = host.worker(env={"MODEL": value})
        if named_by == "a mapping":
            worker.run(map_file, path)
        return worker

    first = server("a")
    first.share(WEIGHTS)
    assert_free(host, server("a"), CARD)
    assert_free(host, server("b"), CARD - WEIGHTS.size)


def test_under_a_limit_on_addresses_the_program_keeps_its_room(host):
    host.configure(memory=80 * GIB)
    worker = host.replica(WEIGHTS, prefix=["prlimit", f"--as={72 * GIB}"])
    with (host.root / "model").open("wb") as file:
        file.truncate(50 * GIB)
    worker.run(map_file, host.root / "model")


def test_a_trial_uses_up_none_of_what_was_reported_as_free(host):
    host.configure(memory=4 * EXTENT + 8 * MIB)
    first, small = host.worker(), Weights(EXTENT, seed=2)
    first.load(small)
    first.share(Weights(2 * EXTENT))
    second = host.worker()
    assert second.memory_info()[0] > 4 * EXTENT
    address = second.load(small)
    second.checksum(address, small.size)
    second.launch("add_arrays", second.allocate_pinned(8), address, 1)
    assert second.counters().trials == 2
    second.fill(second.allocate(2 * EXTENT - 2 * MIB), 8, 1)


@pytest.mark.slow
@pytest.mark.extra
def test_the_question_does_not_outwait_its_deadline_behind_a_settle(host):
    worker = host.worker(sim={"delay": "cuMemcpyDtoHAsync:2:30000"})
    worker.load(WEIGHTS)
    commit = worker.on("other").start.commit()
    wait_until(lambda: host.driver_statistics(worker)["calls"]["cuMemcpyDtoHAsync"] > 1, "it")
    assert worker.memory_info()[0] > 0
    assert not commit.done()
