"""A process whose bytes nobody else has asked for keeps plain, writable memory."""

import ctypes
import struct

import pytest
from harness import EXTENT, MIB, PAGE, QUIET, Weights, assert_stays, wait_until

WEIGHTS = Weights(2 * EXTENT)
CANCEL_DISABLE = 1
WORD = struct.pack("Q", 7)


def ready(host, weights=WEIGHTS, **options):
    worker = host.worker(**options)
    worker.address = worker.load(weights)
    host.wait_row(worker, state="ready")
    return worker


def assert_all_writable(worker, weights=WEIGHTS):
    worker.store_unseen(worker.address, weights.size // 8, 7)
    worker.verify(worker.address, weights.patched(0, WORD, weights.size // 8))


def leave(host, weights=WEIGHTS, **options):
    ready(host, weights, **options).kill()
    host.wait_pool(idle_bytes=weights.size)


@pytest.mark.parametrize("before", ["nothing", "a lone process", "replicas"])
def test_it_has_no_read_only_page_no_copy_and_no_drain(host, before):
    if before == "a lone process":
        leave(host)
    elif before == "replicas":
        for replica in [host.replica(WEIGHTS) for _ in range(2)]:
            replica.kill()
        host.wait_pool(idle_bytes=WEIGHTS.size)
    worker = ready(host)
    assert worker.counters().uploaded_bytes == (WEIGHTS.size if before == "nothing" else 0)
    host.wait_used(WEIGHTS.size)
    host.reset_peak()
    assert worker.checksum(worker.address, WEIGHTS.size) == WEIGHTS.checksum()
    worker.wait_shared(WEIGHTS.size)
    assert_stays(lambda: worker.counters().shared_bytes, 2 * QUIET)
    assert host.gpu_statistics()["peak"] == WEIGHTS.size
    assert "cuCtxSynchronize" not in host.driver_statistics(worker)["calls"]
    assert_all_writable(worker)
    assert (worker.counters().detaches, worker.counters().trials) == (0, 0)


def test_an_optimiser_may_warm_up_from_a_rate_of_zero(host):
    worker = ready(host)
    for _ in range(3):
        worker.launch("add_value", worker.address, WEIGHTS.size // 8, 0)
        worker.synchronize()
        worker.memory_info()
    worker.launch("store", worker.address, 1, 0)
    worker.launch("add_value", worker.address, 1, 7)
    worker.verify(worker.address, WEIGHTS.patched(0, WORD))


@pytest.mark.parametrize("table_first", [False, True], ids=["sealed first", "uploaded first"])
def test_two_at_once_may_write_equal_buffers_through_a_table(host, table_first):
    workers = host.workers(2)
    tables = [worker.allocate(4096) for worker in workers]
    for worker, table in zip(workers, tables, strict=True):
        worker.address = worker.load(WEIGHTS)
        if table_first:
            worker.write(table, struct.pack("Q", worker.address))
    if not table_first:
        host.wait_pool(saved_bytes=WEIGHTS.size)
    for value, (worker, table) in enumerate(zip(workers, tables, strict=True)):
        worker.write(table, struct.pack("Q", worker.address))
        worker.launch("store_indirect", table, WEIGHTS.size // 8, value)
    for value, worker in enumerate(workers):
        expected = WEIGHTS.patched(0, struct.pack("Q", value), WEIGHTS.size // 8)
        worker.verify(worker.address, expected)


def test_a_strangers_buffer_may_have_the_size_of_a_stopped_servers_weights(host):
    leave(host, model="server")
    stranger = host.worker(model="stranger")
    stranger.function("store_indirect")
    stranger.address = stranger.allocate(WEIGHTS.size)
    assert_all_writable(stranger)


@pytest.mark.parametrize("write", ["copy", "kernel"])
def test_it_never_waits_for_its_own_persistent_kernel(host, write):
    worker = ready(host)
    stream, other = worker.stream(), worker.stream()
    worker.function("store")
    flag = worker.spin(stream)
    if write == "copy":
        worker.call("cuMemcpyHtoDAsync_v2", worker.address, worker.keep(WORD), 8, other)
    else:
        worker.launch("store", worker.address, 1, 7, stream=other)
    worker.synchronize(other)
    worker.poke(flag, 1)
    worker.verify(worker.address, WEIGHTS.patched(0, WORD))


def test_it_never_waits_for_the_load_of_another_model_of_its_size(host):
    loader, stranger = host.worker(model="one"), host.worker(model="two")
    loader.load(WEIGHTS, [(0, EXTENT)])
    other = Weights(WEIGHTS.size, seed=2)
    stranger.verify(stranger.load(other), other)
    assert not stranger.lines("waiting")
    host.wait_row(loader, state="loading")


@pytest.mark.parametrize("end", ["exit", "free", "kill"])
def test_the_shortest_life_leaves_its_weights(host, end):
    host.start_keeper()
    worker = host.worker()
    address = worker.load(WEIGHTS)
    worker.synchronize()
    if end == "free":
        worker.free(address)
    if end == "kill":
        worker.wait_shared(WEIGHTS.size)
        worker.kill()
    else:
        worker.exit()
    restart = host.worker()
    restart.verify(restart.load(WEIGHTS), WEIGHTS)
    assert restart.counters().uploaded_bytes == 0


@pytest.mark.parametrize("end", ["free", "exit", "kill"])
def test_a_requests_input_goes_with_its_process(host, end):
    worker, request = ready(host), Weights(48 * MIB, seed=5)
    worker.checksum(worker.address, PAGE)
    address = worker.load(request)
    worker.memory_info()
    if end == "free":
        worker.free(address)
    else:
        getattr(worker, end)()
    host.wait_used(WEIGHTS.size)
    host.wait_pool(pool_bytes=WEIGHTS.size)


def test_so_do_the_inputs_of_a_replica_whose_load_ended_without_a_quiet_second(host):
    owner = host.replica(WEIGHTS)
    owner.checksum(owner.address, PAGE)
    owner.commit()
    replica = ready(host)
    replica.checksum(replica.address, PAGE)
    for seed in (5, 6):
        replica.load(Weights(48 * MIB, seed))
    replica.exit()
    host.wait_used(WEIGHTS.size)


def test_a_thread_that_cannot_be_cancelled_leaves_its_weights_at_exit(host):
    host.start_keeper()
    worker = host.worker()
    worker.start.run(load_and_exit_uncancellable)
    assert worker.wait() == 0
    host.wait_pool(idle_bytes=EXTENT + PAGE)


def load_and_exit_uncancellable(gpu):
    libc = ctypes.CDLL(None)
    libc.pthread_setcancelstate(CANCEL_DISABLE, None)
    # Only the exit ends the last page.
    gpu.load(
        Weights(EXTENT + PAGE),
        [(0, EXTENT + PAGE // 2), (EXTENT + PAGE // 2 + 512, PAGE // 2 - 512)],
    )
    libc.exit(0)


def test_a_loop_that_uploads_and_frees_leaves_nothing_and_needs_no_keeper(host):
    keeper, worker = host.start_keeper(), host.worker()
    for seed in range(4):
        worker.free(worker.load(Weights(EXTENT, seed)))
    wait_until(lambda: host.used() == 0, "the loop's memory to come back")
    keeper.kill()
    host.reset_peak()
    for seed in range(4, 8):
        worker.free(worker.load(Weights(EXTENT, seed)))
    assert host.gpu_statistics()["peak"] == EXTENT


@pytest.mark.parametrize("reason", ["commit", "a full card"])
def test_two_equal_models_in_one_process_merge_only_for_a_reason(host, reason):
    host.configure(memory=2 * WEIGHTS.size + EXTENT)
    worker = host.worker()
    addresses = [worker.load(WEIGHTS) for _ in range(2)]
    host.wait_row(worker, state="ready")
    assert host.used() == 2 * WEIGHTS.size
    if reason == "commit":
        worker.commit()
    else:
        worker.free(worker.allocate(WEIGHTS.size))
    host.wait_used(WEIGHTS.size)
    for address in addresses:
        worker.verify(address, WEIGHTS)
