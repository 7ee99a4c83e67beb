"""Who writes, who waits, for how long, and what a waiting process says."""

import os
import time

import pytest
from harness import EXTENT, MIB, PAGE, CudaError, Weights, assert_stays, wait_until

WEIGHTS = Weights(EXTENT)
OTHER = Weights(WEIGHTS.size, seed=2)


def load_slowly(gpu, weights, stop):
    """A slow disk: half a page every 0.15 s, until the word at `stop` is set."""
    address, offset = gpu.allocate(weights.size), 0
    while not gpu.peek(stop) and offset < weights.size - PAGE:
        gpu.upload(address, weights, [(offset, MIB)])
        offset += MIB
        time.sleep(0.15)
    gpu.upload(address, weights, [(offset, weights.size - offset)])


def slow_writer(host, weights, **options):
    """Returns a writer that is under way, and a function that lets it finish."""
    writer = host.worker(**options)
    stop = writer.allocate_pinned(8)
    upload = writer.on("loader").start.run(load_slowly, weights, stop)
    wait_until(lambda: writer.counters().uploaded_bytes, "the writer to begin")

    def finish():
        writer.poke(stop, 1)
        upload.result()

    return writer, finish


def test_a_process_that_waits_says_for_whom_and_shows_the_progress(host):
    weights, reader = Weights(4 * EXTENT), host.worker()
    writer, finish = slow_writer(host, weights)
    load = reader.start.load(weights)
    assert f"waiting for process {writer.pid} " in reader.wait_line("waiting for process")
    host.wait_row(reader, state="waiting")
    assert host.wait_row(writer, state="loading")["gpus"][0]["writer"]
    wait_until(lambda: len(set(reader.lines(r"waiting for process.*\d GiB"))) > 1, "progress")
    finish()
    reader.verify(load.result(), weights)
    assert reader.counters().uploaded_bytes == 0
    for worker in (writer, reader):
        host.wait_row(worker, state="ready")


@pytest.mark.slow
def test_a_slow_writer_is_not_taken_for_a_stalled_one(host):
    weights, reader = Weights(4 * EXTENT), host.worker()
    _, finish = slow_writer(host, weights)
    load = reader.start.allocate(weights.size)
    assert not load.done(13)
    finish()
    load.result()
    assert not reader.lines("no progress")


def test_the_timeout_ends_the_wait_for_a_writer(host):
    weights, reader = Weights(2 * EXTENT), host.worker(timeout=1)
    slow_writer(host, weights)
    reader.verify(reader.load(weights), weights)
    assert reader.lines("TIMEOUT")


def test_the_same_size_makes_another_model_wait_where_it_would_not_fit(host):
    host.configure(memory=3 * EXTENT)
    weights = Weights(2 * EXTENT)
    reader = host.worker(model="two")
    _, finish = slow_writer(host, weights, model="one")
    load = reader.start.load(weights)
    reader.wait_line("waiting for process")
    finish()
    reader.verify(load.result(), weights)
    assert reader.counters().uploaded_bytes == 0


@pytest.mark.parametrize(
    ("size", "options"),
    [(EXTENT, {"model": "two"}), (2 * EXTENT, {"model": "one", "mode": "write"})],
    ids=["another model", "mode write"],
)
def test_these_do_not_wait_for_a_writer(host, size, options):
    slow_writer(host, Weights(2 * EXTENT), model="one")
    assert not host.replica(Weights(size, seed=2), **options).lines("waiting")


def test_two_processes_in_mode_write_end_with_one_copy(host):
    workers = host.workers(2, mode="write")
    addresses = [worker.allocate(WEIGHTS.size) for worker in workers]
    loads = list(zip(workers, addresses, strict=True))
    for call in [worker.start.upload(address, WEIGHTS) for worker, address in loads]:
        call.result()
    host.wait_one_copy(WEIGHTS, *loads)


def test_mode_read_waits_for_a_writer_that_has_not_started_yet(host):
    reader = host.worker(mode="read", strict=1)
    load = reader.start.load(WEIGHTS)
    reader.wait_line("waiting for")
    assert host.used() <= host.card.tolerance
    writer = host.replica(WEIGHTS)
    assert not writer.lines("waiting")
    host.wait_one_copy(WEIGHTS, (writer, writer.address), (reader, load.result()))
    assert reader.counters().uploaded_bytes == 0


def test_mode_read_attaches_idle_weights_at_once(host):
    host.leave_idle(WEIGHTS)
    assert not host.replica(WEIGHTS, mode="read", strict=1).lines("waiting")


def test_mode_read_never_publishes(host):
    weights = Weights(2 * EXTENT)
    variant = weights.flipped(0)
    host.replica(weights)
    reader = host.worker(mode="read")
    reader.verify(reader.share(variant), variant)
    assert reader.counters().shared_bytes == EXTENT
    assert host.pool()["pool_bytes"] == weights.size


def test_mode_read_goes_private_when_nobody_comes(host):
    reader = host.worker(mode="read", timeout="1s")
    reader.verify(reader.share(WEIGHTS), WEIGHTS)
    assert reader.lines("TIMEOUT")
    assert host.pool()["pool_bytes"] == 0


def test_strict_read_fails_when_nobody_comes(host):
    with pytest.raises(CudaError):
        host.worker(mode="read", timeout=1, strict=1).allocate(WEIGHTS.size)


def test_strict_read_fails_where_nothing_matches(host):
    host.replica(WEIGHTS)
    reader = host.worker(mode="read", strict=1)
    address = reader.allocate(OTHER.size)
    with pytest.raises(CudaError):
        reader.upload(address, OTHER)
    assert reader.lines("STRICT")


def test_strict_read_still_allows_scratch_memory(host):
    host.replica(WEIGHTS)
    reader = host.replica(WEIGHTS, mode="read", strict=1)
    scratch = reader.allocate(16 * MIB)
    reader.fill(scratch, 16 * MIB, 0)
    assert reader.checksum(scratch, 16 * MIB) == 0


def test_the_model_is_derived_from_the_large_file_on_the_command_line(host):
    paths = [host.root / name for name in ("model.gguf", "link.gguf", "other.gguf")]
    for path in paths[::2]:
        path.touch()
        os.truncate(path, 256 * MIB)
    paths[1].symlink_to(paths[0])
    for port, (path, models) in enumerate(zip(paths, (1, 1, 2), strict=True)):
        host.replica(WEIGHTS, arguments=["-m", path, "--port", port])
        assert len(host.pool()["models"]) == models
        host.cli("wait", "--model", path, "--timeout", 20)


def test_a_restart_within_the_linger_time_uploads_nothing(host):
    host.leave_idle(WEIGHTS)
    assert_stays(lambda: host.pool()["idle_bytes"], 3)  # longer than an empty keeper lives
    successor = host.replica(WEIGHTS, arguments=["--ctx-size", 4096])
    successor.verify(successor.address, WEIGHTS)
    assert successor.counters().uploaded_bytes == 0


def test_weights_linger_for_the_time_of_the_process_that_committed_them(host):
    brief, lasting = Weights(32 * MIB), Weights(EXTENT, seed=2)
    workers = [
        host.replica(brief, model="brief", linger="1s"),
        host.replica(brief, model="brief", linger="forever"),
        host.replica(lasting, model="lasting", linger="forever"),
        host.replica(lasting, model="lasting", linger=0),
    ]
    assert_stays(lambda: host.pool()["pool_bytes"])  # the time runs only while nobody uses them
    for worker in workers:
        worker.kill()
    host.wait_pool(pool_bytes=lasting.size, idle_bytes=lasting.size)
    host.wait_used(lasting.size)
