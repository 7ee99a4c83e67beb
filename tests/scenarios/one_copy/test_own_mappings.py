"""Weights in memory that the program maps itself: expandable segments, and vLLM's sleep mode."""

import contextlib
import ctypes

import pytest
from harness import EXTENT, GIB, MIB, PAGE, CudaError, Result, Weights, fails_with, wait_until
from harness import mappings as vmm
from harness.driver import OWN_LAUNCHES
from harness.mappings import CHUNK
from harness.weights import spans

from ..writes import made
from ..writes.engine import cost, free_tensors, make_tensors

WEIGHTS = Weights(5 * CHUNK)
# Each crosses from one chunk into the next.
TENSORS = spans(0, WEIGHTS.size, 33 * MIB + 512)[:2] + [(66 * MIB + 1024, 34 * MIB - 1024)]
SEGMENT = 4 * GIB + GIB // 2


def load_expanding(gpu):
    """Grows the segment for each tensor in turn, after trying for a fabric handle."""
    with contextlib.suppress(CudaError):
        gpu.call("cuMemRelease", vmm.create(gpu, PAGE, vmm.FABRIC))
    address, handles = vmm.reserve(gpu, SEGMENT), []
    for offset, size in TENSORS:
        mapped = len(handles) * CHUNK
        handles += vmm.grow(gpu, address + mapped, -((mapped - offset - size) // CHUNK) * CHUNK)
        make_tensors(gpu, address, [(offset, size)])
        gpu.upload(address, WEIGHTS, [(offset, size)])
    return address, handles


def replica(host, **options):
    worker = host.worker(**options)
    worker.address, worker.handles = worker.run(load_expanding)
    assert worker.commit() == WEIGHTS.size
    return worker


def test_a_replica_needs_no_room_for_a_second_copy_and_uploads_nothing(host):
    host.configure(memory=WEIGHTS.size + 8 * MIB)
    first, second = replica(host), replica(host)
    assert second.counters().uploaded_bytes == 0
    host.wait_one_copy(WEIGHTS, (first, first.address), (second, second.address))
    assert host.gpu_statistics()["peak"] <= WEIGHTS.size + PAGE


WRITES = {
    "upload": lambda worker, at: worker.write(at, bytes(16)),
    "fill": lambda worker, at: worker.fill(at, 16, 0),
    "kernel": lambda worker, at: worker.launch("store", at, 2, 0),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_across_two_mappings_changes_only_the_writer(host, write):
    neighbour, worker = replica(host), replica(host)
    worker.run(vmm.set_access, worker.address, WEIGHTS.size)
    assert worker.counters().shared_bytes == WEIGHTS.size
    write(worker, worker.address + CHUNK - 8)
    worker.verify(worker.address, WEIGHTS.filled(CHUNK - 8, 16, 0))
    neighbour.verify(neighbour.address, WEIGHTS)
    assert worker.counters().shared_bytes >= 3 * CHUNK


def test_read_write_access_does_not_open_shared_pages(host):
    neighbour, worker = replica(host), replica(host)
    worker.run(vmm.set_access, worker.address, WEIGHTS.size)
    cell = worker.allocate_pinned(8)
    worker.poke(cell, worker.address)
    with fails_with(Result.ILLEGAL_ADDRESS):
        worker.launch("store_indirect", cell, 1, 0)
        worker.synchronize()
    neighbour.verify(neighbour.address, WEIGHTS)


def test_a_reader_of_a_tensor_in_several_mappings_is_tried_once(host):
    _, worker = replica(host), replica(host)
    for offset, size in TENSORS:
        worker.checksum(worker.address + offset, size)
    assert (worker.counters().shared_bytes, cost(worker)[0]) == (WEIGHTS.size, 1)


def test_a_trial_without_bounds_steps_over_what_is_not_mapped(host):
    worker = host.worker()
    address, handles = worker.run(vmm.load_segment, WEIGHTS)
    worker.commit()
    worker.run(vmm.give_back, address + CHUNK, CHUNK, handles[1])
    for _ in range(2):
        assert worker.checksum(address, CHUNK) == Weights(CHUNK).checksum()
        assert worker.commit() == 4 * CHUNK
    assert cost(worker)[0] == 1


def test_chunks_are_given_back_and_mapped_again_between_the_others(host):
    neighbour, worker = replica(host), replica(host)
    middle = worker.address + 2 * CHUNK
    worker.run(free_tensors, worker.address, TENSORS[1:2])
    worker.run(vmm.give_back, middle, CHUNK, worker.handles[2])
    assert worker.commit() == 4 * CHUNK
    with fails_with(Result.INVALID_VALUE):
        worker.read(middle - 8, 16)
    worker.run(vmm.grow, middle, CHUNK)
    worker.run(make_tensors, middle, [(0, CHUNK)])
    worker.launch("store", middle, CHUNK // 8, 0)
    worker.verify(worker.address, WEIGHTS.filled(2 * CHUNK, CHUNK, 0))
    neighbour.verify(neighbour.address, WEIGHTS)
    host.wait_used(WEIGHTS.size + CHUNK)


@pytest.mark.extra
def test_a_chunk_that_does_not_fit_fails_when_it_is_created(host):
    host.configure(memory=WEIGHTS.size + CHUNK + 8 * MIB)
    _, worker = replica(host), replica(host)
    worker.run(vmm.create, CHUNK)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.run(vmm.create, CHUNK)


def test_the_memory_limit_counts_chunks_and_not_weights(host):
    worker = replica(host, memory_limit=f"{CHUNK + PAGE}")
    end = worker.address + WEIGHTS.size
    (handle,) = worker.run(vmm.grow, end, CHUNK)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.run(vmm.create, CHUNK)
    worker.run(vmm.give_back, end, CHUNK, handle)
    worker.run(vmm.create, CHUNK)


# vLLM's allocator has a reservation and one handle for each of PyTorch's blocks.
BLOCKS = [Weights(EXTENT + 6 * MIB, seed=2), Weights(CHUNK, seed=3), Weights(CHUNK, seed=4)]
MODEL_SIZE = sum(block.size for block in BLOCKS)


def load_blocks(gpu):
    gpu.blocks = [
        vmm.load_segment(gpu, block, chunk=block.size, exportable=vmm.NOT_EXPORTABLE)
        for block in BLOCKS
    ]
    return [address for address, _ in gpu.blocks]


def sleep(gpu):
    gpu.backups = [gpu.allocate_pinned(block.size) for block in BLOCKS]
    for (address, (handle,)), block, backup in zip(gpu.blocks, BLOCKS, gpu.backups, strict=True):
        gpu.call("cuMemcpyDtoH_v2", backup, address, block.size)
        vmm.give_back(gpu, address, block.size, handle)


def wake(gpu, changed_at=None):
    if changed_at is not None:
        ctypes.c_ubyte.from_address(gpu.backups[0] + changed_at).value ^= 1
    for (address, handles), block, backup in zip(gpu.blocks, BLOCKS, gpu.backups, strict=True):
        handles[:] = vmm.grow(gpu, address, block.size, block.size, vmm.NOT_EXPORTABLE)
        gpu.call("cuMemcpyHtoD_v2", address, backup, block.size)
        gpu.call("cuMemFreeHost", backup)


def sleeper(host):
    worker = host.worker()
    worker.addresses = worker.run(load_blocks)
    assert worker.commit() == MODEL_SIZE
    return worker


def verify_blocks(worker, blocks=BLOCKS):
    for address, block in zip(worker.addresses, blocks, strict=True):
        assert worker.checksum(address, block.size) == block.checksum()


def test_a_wake_at_the_same_addresses_uploads_nothing(host):
    worker = sleeper(host)
    for _ in range(2):
        verify_blocks(worker)
        worker.run(sleep)
        host.wait_pool(idle_bytes=MODEL_SIZE)
        before = host.driver_statistics(worker)["htod_bytes"]
        worker.run(wake)
        assert host.driver_statistics(worker)["htod_bytes"] == before
        assert worker.counters().shared_bytes == MODEL_SIZE
    verify_blocks(worker)


@pytest.mark.parametrize("mark", ["exclude", "table", "table during the sleep"])
def test_what_a_stored_pointer_reaches_is_private_after_a_wake_too(host, mark):
    neighbour, worker = sleeper(host), sleeper(host)
    address, table = worker.addresses[1], worker.allocate(4096)
    if mark == "exclude":
        assert worker.exclude(address, CHUNK) == 0
    elif mark == "table":
        worker.write(table, address.to_bytes(8, "little"))
    worker.run(sleep)
    if mark == "table during the sleep":
        worker.write(table, address.to_bytes(8, "little"))
    worker.run(wake)
    assert worker.commit() == MODEL_SIZE - CHUNK
    worker.store_unseen(address, CHUNK // 8, 0)
    verify_blocks(worker, [BLOCKS[0], BLOCKS[1].filled(0, CHUNK, 0), BLOCKS[2]])
    verify_blocks(neighbour)


def test_a_chunk_that_no_tensor_used_comes_back_without_its_exclusion(host):
    worker, weights = host.worker(), Weights(CHUNK)
    address, (handle,) = worker.run(vmm.load_segment, weights)
    worker.run(make_tensors, address, [(0, CHUNK)])
    assert worker.exclude(address, CHUNK) == 0
    worker.run(free_tensors, address, [(0, CHUNK)])
    worker.synchronize()
    worker.run(vmm.give_back, address, CHUNK, handle)
    worker.run(vmm.grow, address, CHUNK)
    worker.run(make_tensors, address, [(0, CHUNK)])
    worker.upload(address, weights)
    assert worker.commit() == CHUNK


def load_and_sleep(gpu):
    for address, block in zip(load_blocks(gpu), BLOCKS, strict=True):
        make_tensors(gpu, address, [(0, block.size)])
    sleep(gpu)


def test_a_sleep_straight_after_the_load_leaves_the_weights_in_the_pool(host):
    host.worker().run(load_and_sleep)
    host.wait_pool(idle_bytes=MODEL_SIZE)


@pytest.mark.extra
def test_a_wake_with_other_bytes_gets_them(host):
    neighbour, worker = sleeper(host), sleeper(host)
    worker.run(sleep)
    worker.run(wake, 5 * MIB)
    verify_blocks(worker, [BLOCKS[0].flipped(5 * MIB), *BLOCKS[1:]])
    verify_blocks(neighbour)


def test_a_sleep_gives_the_memory_back_when_it_is_needed(host):
    host.configure(memory=MODEL_SIZE + 8 * MIB)
    worker, neighbour = sleeper(host), host.worker(model="another")
    worker.run(sleep)
    assert worker.memory_info()[0] >= MODEL_SIZE
    address = neighbour.allocate(MODEL_SIZE)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.run(vmm.create, BLOCKS[0].size)
    neighbour.free(address)
    worker.run(wake)
    verify_blocks(worker)
    assert worker.commit() == MODEL_SIZE


def test_a_swap_moves_the_chunks_but_not_one_that_was_exported(host):
    worker = replica(host, swap="forever")
    worker.run(vmm.export, worker.handles[0])
    worker.run(vmm.give_back, worker.address + 2 * CHUNK, CHUNK, worker.handles[2])
    host.cli("evict")
    host.cli("sleep")
    host.wait_used(CHUNK)
    worker.run(vmm.give_back, worker.address + 3 * CHUNK, CHUNK, worker.handles[3])
    worker.verify(worker.address, WEIGHTS, [(0, 2 * CHUNK), (4 * CHUNK, CHUNK)])
    host.wait_used(3 * CHUNK)


@pytest.mark.extra
def test_a_chunk_may_go_while_a_settle_or_an_upload_is_busy_with_the_others(host):
    worker = host.worker()
    address = worker.run(vmm.reserve, SEGMENT)
    worker.run(vmm.grow, address, WEIGHTS.size)
    churning = worker.on("allocator").start.run(churn, address + WEIGHTS.size)
    worker.upload(address, WEIGHTS)
    while not churning.done():
        worker.commit()
    churning.result()
    assert worker.commit() == WEIGHTS.size
    worker.verify(address, WEIGHTS)


def test_a_chunk_is_replaced_by_a_deferred_one_while_a_settle_digests_it(host):
    replica(host)
    other, first_digest = Weights(WEIGHTS.size, seed=9), OWN_LAUNCHES + 1
    worker = host.worker(sim={"delay": f"cuLaunchKernel:{first_digest}:1000"})
    address, handles = worker.run(vmm.load_segment, other)
    commit = worker.on("committer").start.commit()
    wait_until(
        lambda: host.driver_statistics(worker)["calls"].get("cuLaunchKernel", 0) >= first_digest,
        "the digests to begin",
    )
    worker.run(renew, address + 4 * CHUNK, handles[4])
    commit.result()
    assert worker.commit() == 4 * CHUNK
    worker.verify(address, other, [(0, 4 * CHUNK)])


def test_a_chunk_is_replaced_by_a_deferred_one_while_a_settle_waits_to_seal_it(host):
    replica(host)
    other, first_digest = Weights(WEIGHTS.size, seed=9), OWN_LAUNCHES + 2
    worker = host.worker(sim={"delay": f"cuLaunchKernel:{first_digest}:500"})
    stream = worker.stream()
    worker.function("spin")
    address, handles = worker.run(vmm.load_segment, other)
    worker.launch("store", address, 0, 0)  # so that the pages are digested before they are sealed

    def calls(name):
        return host.driver_statistics(worker)["calls"].get(name, 0)

    commit = worker.on("committer").start.commit()
    wait_until(lambda: calls("cuLaunchKernel") >= first_digest, "the digests to begin")
    before, flag = calls("cuCtxSynchronize"), worker.spin(stream)
    wait_until(lambda: calls("cuCtxSynchronize") > before or commit.done(), "the next drain")
    worker.run(renew, address + 4 * CHUNK, handles[4])
    worker.poke(flag, 1)
    commit.result()
    assert worker.commit() == 4 * CHUNK
    worker.verify(address, other, [(0, 4 * CHUNK)])


def renew(gpu, address, handle):
    vmm.give_back(gpu, address, CHUNK, handle)
    vmm.grow(gpu, address, CHUNK)


def churn(gpu, address):
    """Maps, fills and gives back a chunk, again and again."""
    scratch = Weights(2 * PAGE, seed=8)
    for _ in range(40):
        (handle,) = vmm.grow(gpu, address, scratch.size)
        gpu.upload(address, scratch)
        gpu.verify(address, scratch)
        vmm.give_back(gpu, address, scratch.size, handle)


def make_in_segment(gpu):
    def allocate(size):
        address = vmm.reserve(gpu, SEGMENT)
        vmm.grow(gpu, address, size)
        return address

    gpu.allocate = allocate
    return made.make(gpu)


@pytest.mark.extra
def test_weights_that_kernels_made_in_a_segment_are_found(host):
    loads = [(worker, worker.run(make_in_segment)) for worker in host.workers(2)]
    made.serve_until(
        lambda: [worker.run(made.read, address) for worker, address in loads],
        lambda: all(worker.counters().shared_bytes == made.MADE.size for worker, _ in loads),
        "the weights to be shared",
    )
    host.wait_one_copy(made.MADE, *loads)
