"""Nobody relies on an offer's bytes: the digest that counts is taken when they are wanted."""

import ctypes
import mmap
import os
import signal
import struct

import pytest
from harness import EXTENT, MIB, PAGE, CudaError, Weights, wait_until
from harness.busy import work_in_steps

from .test_untouched import WEIGHTS, WORD, assert_all_writable, leave, ready

SPOT = EXTENT + 5 * PAGE + 64
CHANGED = WEIGHTS.patched(SPOT, WORD)


def calls(host, worker, name):
    return host.driver_statistics(worker)["calls"].get(name, 0)


def take(host, **options):
    taker = host.worker(**options)
    taker.address = taker.load(WEIGHTS)
    taker.verify(taker.address, WEIGHTS)
    return taker


def test_a_second_process_has_only_what_it_asks_for_sealed(host):
    owner, other = host.worker(), Weights(EXTENT, seed=2)
    weights, owner.address = owner.load(WEIGHTS), owner.load(other)
    host.wait_row(owner, state="ready")
    assert take(host).counters().uploaded_bytes == 0
    assert host.gpu_statistics()["peak"] <= WEIGHTS.size + other.size + PAGE
    assert_all_writable(owner, other)
    owner.verify(weights, WEIGHTS)


@pytest.mark.parametrize("owner_lives", [True, False], ids=["lives", "dead"])
def test_what_the_owner_changed_unseen_is_uploaded_and_the_rest_is_not(host, owner_lives):
    owner = ready(host)
    owner.store_unseen(owner.address + SPOT, 1, 7)
    owner.synchronize()
    if not owner_lives:
        owner.kill()
    assert take(host).counters().uploaded_bytes == PAGE
    host.wait_used(WEIGHTS.size + PAGE * owner_lives)
    if owner_lives:
        owner.verify(owner.address, CHANGED)


def test_the_owner_changes_them_while_it_is_about_to_seal(host):
    owner = ready(host)
    stream = owner.stream()
    owner.function("store_indirect")
    flag = owner.spin(stream)
    owner.store_unseen(owner.address + SPOT, 1, 7, stream)
    taker = host.worker()
    load = taker.start.load(WEIGHTS)
    wait_until(lambda: calls(host, owner, "cuCtxSynchronize"), "the owner to wait for its GPU")
    owner.poke(flag, 1)
    taker.verify(load.result(), WEIGHTS)
    owner.verify(owner.address, CHANGED)
    assert taker.counters().uploaded_bytes == PAGE


def stopped_in(host, call, number, **options):
    worker = host.worker(sim={"signal": f"{call}:{number}:STOP"}, **options)
    load = worker.start.load(WEIGHTS)
    worker.wait_stopped()
    return worker, load


TAKING = [
    ("cuMemImportFromShareableHandle", 2),
    ("cuMemcpyDtoDAsync", 1),
    ("cuMemcpyDtoDAsync", 2),
    ("cuMemcpyDtoHAsync", 2),
    ("cuMemExportToShareableHandle", 2),
]


def leave_a_kernel(gpu, address):
    """Stands for a kernel that outlives its process: a child with nothing but the simulated memory.
    At SIGUSR1 it changes a word in every page, and ends."""
    size = ctypes.c_size_t(WEIGHTS.size)
    assert ctypes.CDLL(None).madvise(ctypes.c_void_p(address), size, mmap.MADV_DOFORK) == 0
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    if child := os.fork():
        return child
    os.closerange(0, 1 << 20)
    signal.sigwait([signal.SIGUSR1])
    for page in range(address, address + WEIGHTS.size, PAGE):
        ctypes.memmove(page + 64, WORD, len(WORD))
    os._exit(0)


@pytest.mark.parametrize("step", [*TAKING[1:], None], ids=str)
def test_a_kernel_that_outlives_its_owner_changes_nothing_in_the_taker(host, step):
    host.require_simulator("only its memory can be kept by a child")
    owner = ready(host)
    kernel = host.adopt(owner.run(leave_a_kernel, owner.address))
    owner.signal(signal.SIGKILL)
    host.wait_pool(idle_bytes=WEIGHTS.size)
    if step:
        taker, load = stopped_in(host, *step)
    else:
        taker = host.worker()
        (load := taker.start.load(WEIGHTS)).result()
    kernel.signal(signal.SIGUSR1)
    wait_until(lambda: not kernel.alive, "the kernel to end")
    taker.signal(signal.SIGCONT)
    taker.verify(load.result(), WEIGHTS)
    uploaded = taker.counters().uploaded_bytes
    if step == TAKING[1]:
        assert uploaded == WEIGHTS.size
    else:
        assert uploaded <= (EXTENT if step else 0)


@pytest.mark.parametrize("step", TAKING, ids=str)
def test_a_taker_that_is_killed_at_any_step_leaks_nothing(host, step):
    leave(host)
    taker, _ = stopped_in(host, *step)
    taker.kill()
    take(host).wait_shared(WEIGHTS.size)
    host.wait_used(WEIGHTS.size)


@pytest.mark.slow
@pytest.mark.parametrize("step", TAKING[1::3], ids=str)
def test_a_taker_that_is_stopped_holds_nobody_up_for_long(host, step):
    leave(host)
    taker, load = stopped_in(host, *step)
    other = take(host, timeout="2s")
    taker.signal(signal.SIGCONT)
    host.wait_one_copy(WEIGHTS, (taker, load.result()), (other, other.address))


SEALING = [("cuCtxSynchronize", 1), ("cuCtxSynchronize", 3), ("cuMemcpyDtoHAsync", 2)]


@pytest.mark.parametrize("step", SEALING, ids=str)
@pytest.mark.parametrize("fate", ["KILL", "STOP"])
def test_an_owner_that_is_killed_or_stopped_while_it_seals(host, fate, step):
    owner = ready(host, sim={"signal": f"{step[0]}:{step[1]}:{fate}"})
    taker = take(host, timeout="2s")
    if fate == "KILL":
        assert taker.counters().uploaded_bytes == 0
        host.wait_one_copy(WEIGHTS, (taker, taker.address))
    else:
        owner.signal(signal.SIGCONT)
        host.wait_one_copy(WEIGHTS, (taker, taker.address), (owner, owner.address))


def test_a_change_between_the_owners_look_and_its_seal_reaches_no_taker(host):
    owner = ready(host, sim={"signal": "cuCtxSynchronize:3:STOP"})
    kernel = host.adopt(owner.run(leave_a_kernel, owner.address))
    taker = host.worker()
    load = taker.start.load(WEIGHTS)
    owner.wait_stopped()
    kernel.signal(signal.SIGUSR1)
    wait_until(lambda: not kernel.alive, "the kernel to end")
    owner.signal(signal.SIGCONT)
    taker.verify(load.result(), WEIGHTS)
    assert owner.read(owner.address + 64, 8) == WORD


def test_an_owner_that_did_not_answer_writes_them_and_merges_the_rest_later(host):
    owner = ready(host, model="owner")
    stream = owner.stream()
    flag = owner.spin(stream)
    owner.store_unseen(owner.address + SPOT, 1, 7, stream)
    owner.signal(signal.SIGSTOP)
    taker = take(host, timeout="1s")
    owner.signal(signal.SIGCONT)
    owner.poke(flag, 1)
    owner.verify(owner.address, CHANGED)
    wait_until(lambda: host.used() <= WEIGHTS.size + EXTENT, "the unchanged extent to merge")
    taker.verify(taker.address, WEIGHTS)


def test_a_taken_page_that_a_kernel_may_have_reached_justifies_no_skip(host):
    leave(host)
    taker = host.worker()
    address = taker.load(WEIGHTS, [(0, PAGE)])
    taker.launch("store", address + 3 * PAGE, 1, 7)
    taker.synchronize()
    taker.upload(address, WEIGHTS, [(PAGE, WEIGHTS.size - PAGE)])
    taker.verify(address, WEIGHTS)


def test_a_taken_page_that_was_cleared_in_vain_justifies_no_skip(host):
    leave(host)
    # The fourth mapping clears the copy's unmatched pages, and the fifth would put it in place.
    taker = host.worker(sim={"fail": "cuMemMap:5:999"})
    address = taker.load(WEIGHTS, [(0, PAGE)])
    with pytest.raises(CudaError):
        taker.read(address, 8)
    taker.upload(address, WEIGHTS, [(PAGE, WEIGHTS.size - PAGE)])
    taker.verify(address, WEIGHTS)


@pytest.mark.parametrize("taken", [False, True], ids=["uploaded", "taken"])
def test_the_same_upload_again_undoes_an_unseen_write(host, taken):
    if taken:
        leave(host)
    worker = host.worker()
    worker.function("store_indirect")
    address = worker.load(WEIGHTS, [(0, EXTENT)])
    worker.store_unseen(address + PAGE, 1, 7)
    worker.synchronize()
    worker.upload(address, WEIGHTS)
    worker.verify(address, WEIGHTS)


def test_only_matched_pages_reach_the_taker(host):
    owner, prompt = ready(host), struct.pack("Q", 0x5EC2E7)
    owner.store_unseen(owner.address + 3 * PAGE, PAGE // 8, 0x5EC2E7)
    owner.synchronize()
    owner.kill()
    taker = host.worker()
    address = taker.load(WEIGHTS, [(0, 3 * PAGE)])
    assert taker.counters().uploaded_bytes == 0
    assert prompt not in taker.read(address + 3 * PAGE, PAGE)
    assert taker.read(address + 4 * PAGE, 64) != WEIGHTS.read(4 * PAGE, 64)


def test_a_page_that_we_see_written_or_that_holds_one_value_is_not_offered(host):
    owner = ready(host, WEIGHTS.filled(0, PAGE, 0))
    owner.wait_shared(WEIGHTS.size - PAGE)
    owner.write(owner.address + SPOT, WORD)
    owner.wait_shared(WEIGHTS.size - 2 * PAGE)
    host.wait_pool(pool_bytes=WEIGHTS.size - 2 * PAGE)


def test_a_restart_evicts_nothing_while_a_newcomer_tries_the_driver(host):
    weights = Weights(2 * EXTENT)
    host.configure(memory=weights.size + EXTENT)
    leave(host, weights)
    restart = host.worker()
    newcomer = host.worker(model="other", sim={"delay": "cuMemExportToShareableHandle:1:300"})
    address = restart.allocate(weights.size)
    trying = newcomer.start.get("cuMemAddressReserve", EXTENT, 0, 0, 0)
    wait_until(lambda: host.used() > weights.size or trying.done(0), "its handle")
    restart.upload(address, weights)
    restart.verify(address, weights)
    assert not restart.counters().uploaded_bytes


@pytest.mark.parametrize("replicas", [1, 4])
def test_a_restart_needs_room_for_one_more_extent(host, replicas):
    weights = Weights(4 * EXTENT)
    host.configure(memory=weights.size + EXTENT + 2 * MIB)
    leave(host, weights)
    workers = host.workers(replicas)
    loads = [worker.start.load(weights) for worker in workers]
    host.wait_one_copy(weights, *zip(workers, [load.result() for load in loads], strict=True))
    assert not any(worker.counters().uploaded_bytes for worker in workers)
    assert host.card.statistics()["host_backed"]["peak"] == 0


def test_without_that_room_it_uploads(host):
    host.configure(memory=WEIGHTS.size + 2 * MIB)
    leave(host)
    take(host)
    assert host.card.statistics()["host_backed"]["peak"] == 0


def test_an_offer_satisfies_a_reader_whose_copy_replaces_a_dead_owners(host):
    leave(host)
    readers = [take(host, mode="read", strict=1) for _ in range(2)]
    host.wait_one_copy(WEIGHTS, *((reader, reader.address) for reader in readers))
    assert not any(reader.counters().uploaded_bytes for reader in readers)


def test_an_owner_goes_on_serving_between_seals_that_the_driver_is_slow_at(host):
    extents = 6
    weights = Weights(extents * EXTENT)
    owner = ready(host, weights, sim={"delay": f"cuMemSetAccess:{extents + 1}+:300"})
    owner.run(work_in_steps, 0.02)
    before = calls(host, owner, "cuMemSetAccess")
    taker = host.worker()
    load = taker.start.load(weights)
    wait_until(lambda: calls(host, owner, "cuMemSetAccess") > before, "the first seal")
    steps = calls(host, owner, "cuLaunchKernel")
    wait_until(lambda: calls(host, owner, "cuLaunchKernel") > steps, "the owner's next step")
    assert calls(host, owner, "cuMemSetAccess") < before + extents
    taker.verify(load.result(), weights)
    assert taker.counters().uploaded_bytes == 0


def test_a_replica_joins_a_busy_owner_without_room_for_a_copy_or_a_trial(host):
    host.configure(memory=WEIGHTS.size + 8 * MIB)
    owner = ready(host)
    owner.checksum(owner.address, WEIGHTS.size)
    owner.run(work_in_steps, 0.02)
    taker = take(host)
    for worker in owner, taker:
        assert worker.checksum(worker.address, WEIGHTS.size, worker.stream()) == WEIGHTS.checksum()
        assert worker.counters().trials == 0
    assert host.card.statistics()["host_backed"]["peak"] == 0
