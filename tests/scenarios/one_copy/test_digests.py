"""Weights are checked on the GPU, and by reading them back where that kernel cannot run."""

import ctypes

import pytest
from harness import EXTENT, MIB, PROGRAMS, Weights, wait_until
from harness.driver import OWN_LAUNCHES

WEIGHTS = Weights(2 * EXTENT)
BY_READING = "checked by reading them back"
NO_COMPILER = {"fail": "cuModuleLoadData:1:221"}


def read_back(host, worker):
    return host.driver_statistics(worker)["dtoh_bytes"]


def load_warm_up_and_commit(worker):
    address = worker.load(WEIGHTS)
    worker.checksum(address, WEIGHTS.size)
    worker.commit()
    worker.wait_shared(WEIGHTS.size)
    return address


def assert_a_replica_matches(host):
    replica = host.replica(WEIGHTS)
    assert replica.counters().uploaded_bytes == 0
    replica.verify(replica.address, WEIGHTS)


@pytest.mark.parametrize("execute", [None, 1], ids=["twin", "ptx"])
def test_a_first_load_and_its_trial_read_back_next_to_nothing(host, execute):
    worker = host.worker(sim={"execute": execute})
    load_warm_up_and_commit(worker)
    assert read_back(host, worker) < WEIGHTS.size / 1000
    assert_a_replica_matches(host)


def test_marked_weights_are_checked_on_the_gpu(host):
    worker = host.worker()
    source, target = worker.load(WEIGHTS), worker.allocate(WEIGHTS.size)
    worker.copy(target, source, WEIGHTS.size)
    worker.free(source)
    worker.mark_weights(target, WEIGHTS.size)
    worker.commit()
    worker.wait_shared(WEIGHTS.size)
    assert read_back(host, worker) < WEIGHTS.size / 1000
    assert_a_replica_matches(host)


def load_wrong_kernel(gpu):
    ctypes.CDLL(PROGRAMS / "libwrong-digest.so", ctypes.RTLD_GLOBAL)


@pytest.mark.parametrize("cause", ["CUDA_ERROR_JIT_COMPILER_NOT_FOUND", "a wrong answer"])
def test_without_a_sound_kernel_the_weights_are_read_back_and_shared(host, cause):
    worker = host.worker(sim=NO_COMPILER if "JIT" in cause else {"execute": None})
    if "wrong" in cause:
        worker.run(load_wrong_kernel)
    load_warm_up_and_commit(worker)
    (line,) = (line for line in worker.lines() if BY_READING in line)
    assert cause in line
    assert read_back(host, worker) >= WEIGHTS.size
    assert_a_replica_matches(host)


def commit_while_digests_take_long(host, reading_back):
    """Returns once the settle has begun its first digest."""
    switches = NO_COMPILER if reading_back else {}
    call, first = ("cuMemcpyDtoHAsync", 1) if reading_back else ("cuLaunchKernel", OWN_LAUNCHES + 1)
    worker = host.worker(linger=0, sim=switches | {"delay": f"{call}:{first}:3000"})
    address, other = worker.load(WEIGHTS), worker.allocate(8 * MIB)
    commit = worker.on("committer").start.commit()
    wait_until(
        lambda: host.driver_statistics(worker)["calls"].get(call) == first,
        "the digests to begin",
    )
    return worker, address, other, commit


@pytest.mark.parametrize("reading_back", [False, True], ids=["kernel", "read-back"])
def test_calls_that_need_the_lock_go_on_while_pages_are_digested(host, reading_back):
    worker, _, other, commit = commit_while_digests_take_long(host, reading_back)
    worker.free(other)
    worker.write(worker.allocate(8 * MIB), b"an input")
    assert not commit.done()
    assert commit.result() == WEIGHTS.size


def test_weights_that_are_freed_while_they_are_digested_stay_mapped_for_it(host):
    worker, address, other, commit = commit_while_digests_take_long(host, reading_back=False)
    worker.free(address)
    commit.result()
    worker.write(other, b"no fault")
    assert worker.read(other, 8) == b"no fault"
    host.wait_used(8 * MIB)


def test_a_new_context_gets_the_kernel_again(host):
    worker = host.worker()
    worker.allocate(EXTENT)
    worker.call("cuDevicePrimaryCtxReset_v2", 0)
    worker.use(0)
    worker.share(WEIGHTS)
    worker.wait_shared(WEIGHTS.size)
    assert read_back(host, worker) < WEIGHTS.size / 1000


def test_doctor_says_which_is_in_use_and_its_speed(host):
    assert "ok    GPU 0: weights are checked on the GPU, at " in host.cli("doctor").stdout
    text = host.cli("doctor", sim=NO_COMPILER).stdout
    assert f"warn  GPU 0: weights are {BY_READING}, at " in text and "JIT_COMPILER" in text
