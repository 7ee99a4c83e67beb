"""What sharing has promised is kept on a full card too, in host memory."""

import ctypes

import pytest
from harness import EXTENT, MIB, Result, Weights, assert_stays, fails_with, wait_until

WEIGHTS = Weights(EXTENT + 8 * MIB)
WORD = (7).to_bytes(8, "little")
SPARE = 16 * MIB


def on_host(host):
    return host.card.statistics()["host_backed"]["used"]


def wait_on_host(host, size):
    wait_until(lambda: on_host(host) == size, lambda: f"{size} on the host, not {on_host(host)}")


def crowded_pair(host, **options):
    """Two replicas, and a program outside the pool that has the room for one extent."""
    host.configure(memory=WEIGHTS.size + EXTENT + SPARE)
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS, **options)
    hog = host.worker(preload=False)
    hog.allocate(EXTENT + SPARE)
    return neighbour, worker, hog


WRITES = {
    "kernel": lambda worker: worker.launch("store", worker.address, 1, 7),
    "copy": lambda worker: worker.write(worker.address, WORD),
    "fill": lambda worker: (
        worker.call("cuMemsetD32_v2", worker.address, 7, 1) or worker.fill(worker.address + 4, 4, 0)
    ),
}


@pytest.mark.either_gpu
@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_shared_weights_runs_on_a_full_card_and_moves_back(host, write):
    neighbour, worker, hog = crowded_pair(host)
    WRITES[write](worker)
    worker.verify(worker.address, WEIGHTS.patched(0, WORD))
    assert on_host(host) >= EXTENT
    assert len(worker.lines("host memory stands in")) == 1
    hog.kill()
    wait_on_host(host, 0)
    worker.wait_line("nothing is left in host memory")
    worker.verify(worker.address, WEIGHTS.patched(0, WORD))
    neighbour.verify(neighbour.address, WEIGHTS)


def test_a_writer_on_a_full_card_waits_for_work_that_began_after_its_first_try(host):
    # The first try asks for free memory while it holds back other threads.
    neighbour, worker, _ = crowded_pair(host, sim={"delay": "cuMemGetInfo:1+:200"})
    stream = worker.stream()
    worker.poke(worker.spin(stream), 1)
    worker.synchronize()

    def asked():
        return host.driver_statistics(worker)["calls"]["cuMemGetInfo"]

    before = asked()
    write = worker.on("writer").start.launch("store", worker.address, 1, 7)
    wait_until(lambda: asked() > before, "the first try")
    flag = worker.spin(stream)
    assert not write.done(3)
    worker.poke(flag, 1)
    write.result()
    worker.verify(worker.address, WEIGHTS.patched(0, WORD))
    neighbour.verify(neighbour.address, WEIGHTS)


def memory_type(gpu, address):
    return gpu.get("cuPointerGetAttribute", 2, address) & 0xFFFFFFFF


def test_every_form_of_status_shows_it_and_the_program_sees_nothing(host):
    _, worker, hog = crowded_pair(host)
    worker.write(worker.address, WORD)
    assert worker.run(memory_type, worker.address) == 2  # device memory
    wait_until(lambda: host.row(worker)["gpus"][0]["host_bytes"] == EXTENT, "its row to show it")
    assert "in host memory: 0.06 GiB" in host.cli("status").stdout
    metrics = host.cli("status", "--prometheus").stdout.splitlines()
    assert any("process_host_bytes" in line and line.endswith(f" {EXTENT}") for line in metrics)
    check = host.cli("status", "--check", check=False)
    assert check.returncode == 1 and "host memory" in check.stderr
    hog.kill()
    host.wait_row(worker, trouble=None)
    host.cli("status", "--check")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host_memory": 0}, "WEIGHTPOOL_HOST_MEMORY is 0"),
        ({"host_memory": "32MiB"}, "cap of 0.03 GiB"),
        ({"strict": 1}, "WEIGHTPOOL_STRICT"),
        ({"sim": {"host_handles": 0}}, "NOT_SUPPORTED"),
        ({"sim": {"host_handles": 2}}, "INVALID_VALUE"),
    ],
    ids=["off", "past the cap", "strict", "not offered", "offered and failing"],
)
def test_without_any_the_write_fails_and_one_line_says_why(host, options, cause):
    _, worker, _ = crowded_pair(host, **options)
    for _ in range(2):
        with fails_with(Result.OUT_OF_MEMORY):
            worker.write(worker.address, WORD)
    (line,) = worker.lines("host memory")
    assert cause in line
    worker.verify(worker.address, WEIGHTS)


def test_a_driver_that_only_has_numa_nodes_serves_too(host):
    _, worker, _ = crowded_pair(host, sim={"driver_version": 12080})
    worker.write(worker.address, WORD)
    worker.verify(worker.address, WEIGHTS.patched(0, WORD))


def test_an_allocation_that_simply_does_not_fit_still_fails(host):
    _, worker, _ = crowded_pair(host)
    worker.write(worker.address, WORD)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.allocate(8 * MIB)
    worker.free(worker.address)
    assert on_host(host) == 0


def test_memory_that_is_lent_to_another_process_is_never_the_hosts(host):
    _, worker, hog = crowded_pair(host)
    worker.write(worker.address, WORD)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.run(export_handle, worker.address)
    hog.kill()
    worker.run(export_handle, worker.address)
    assert on_host(host) == 0
    worker.verify(worker.address, WEIGHTS.patched(0, WORD))


def test_weights_that_a_dead_keeper_had_are_exported_on_a_full_card(host):
    host.configure(memory=WEIGHTS.size + SPARE)
    worker = host.replica(WEIGHTS)
    host.keeper().kill()
    worker.wait_line("has gone")
    worker.run(export_handle, worker.address)
    assert on_host(host) == 0
    worker.verify(worker.address, WEIGHTS)


def export_handle(gpu, address):
    gpu.call("cuIpcGetMemHandle", ctypes.create_string_buffer(64), address)


@pytest.mark.parametrize("size", [WEIGHTS.size, 60 * MIB], ids=["same size", "another size"])
def test_a_process_that_was_credited_with_other_weights_serves(host, size):
    """It sizes itself by cuMemGetInfo, and what it planned to leave free stays free."""
    host.configure(memory=WEIGHTS.size + 40 * MIB)
    first, second, other = host.replica(WEIGHTS), host.worker(), Weights(size, seed=2)
    planned = second.memory_info()[0] - size - 24 * MIB
    address = second.load(other)
    second.fill(second.allocate(24 * MIB), 24 * MIB, 0)
    for _ in range(min(planned, SPARE) // (2 * MIB)):
        second.allocate(2 * MIB)
    assert second.checksum(address, size) == other.checksum()
    assert bool(second.lines("would have shared")) == (size != WEIGHTS.size)
    assert_stays(lambda: on_host(host) >= size)
    assert on_host(host) >= size
    first.kill()
    wait_on_host(host, 0)
    second.wait_shared(size)
    second.verify(address, other)


def test_the_credit_covers_no_more_than_was_counted_as_free(host):
    host.configure(memory=WEIGHTS.size + 40 * MIB)
    host.replica(WEIGHTS)
    worker = host.worker()
    worker.memory_info()
    worker.share(WEIGHTS)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.allocate(48 * MIB)


@pytest.mark.either_gpu
def test_a_deferred_allocation_that_differs_loads_on_a_full_card(host):
    host.configure(memory=WEIGHTS.size + 4 * MIB)
    host.replica(WEIGHTS)
    worker, other = host.worker(), Weights(WEIGHTS.size, seed=2)
    worker.verify(worker.load(other), other)


@pytest.mark.parametrize("card", ["roomy", "full"])
def test_a_ready_servers_buffer_of_a_pooled_size_works_through_a_pointer_table(host, card):
    own = Weights(32 * MIB, seed=2)
    if card == "full":
        host.configure(memory=WEIGHTS.size + own.size + SPARE)
    host.replica(WEIGHTS, model="other")
    server = host.replica(own)
    table, buffer = server.allocate(8), server.allocate(WEIGHTS.size)
    server.write(table, (buffer + EXTENT).to_bytes(8, "little"))
    server.launch("store_indirect", table, 1, 7)
    assert server.read(buffer + EXTENT, 8) == WORD


def test_a_model_that_was_taken_for_such_a_buffer_ends_as_one_copy(host):
    own = Weights(32 * MIB, seed=2)
    host.configure(memory=WEIGHTS.size + own.size + SPARE)
    host.replica(WEIGHTS, model="other")
    server = host.replica(own)
    address = server.allocate(WEIGHTS.size)
    server.launch("store", server.allocate(8), 1, 7)
    server.upload(address, WEIGHTS)
    server.wait_shared(own.size + WEIGHTS.size)
    wait_on_host(host, 0)
    server.verify(address, WEIGHTS)


def test_turning_sharing_off_goes_past_a_failure_and_says_so(host):
    small = Weights(32 * MIB, seed=2)
    host.configure(memory=WEIGHTS.size + small.size + SPARE)
    host.replica(WEIGHTS)
    worker = host.replica(WEIGHTS, host_memory=0, sim={"future_variant": "cuMemsetD2D8Async"})
    address = worker.share(small)
    worker.run(look_up_a_future_variant)
    assert worker.counters().shared_bytes == WEIGHTS.size
    assert worker.lines("could not be made private") and not worker.lines("stays private")
    worker.verify(address, small)


def look_up_a_future_variant(gpu):
    gpu.cuda.lookup("cuMemsetD2D8Async", gpu.get("cuDriverGetVersion"))
