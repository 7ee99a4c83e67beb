"""A load with an allocation for each tensor shares its small ones too. They keep their meaning."""

import signal

import pytest
from harness import KIB, MIB, PAGE, QUIET, Result, Weights, assert_stays, wait_until

from ..invisible.compare import attribute, code
from ..invisible.test_ipc import export, open_handle
from ..writes.engine import free_tensors, make_tensors, store_through_a_cell

SIZE = 2304 * KIB
# The first of a size stays the driver's, and the rest fill nine pages.
TENSORS = [Weights(SIZE, seed) for seed in range(9)]
SHARED = 8 * SIZE
ALLOCATORS = {"plain": ("cuMemAlloc_v2",), "stream-ordered": ("cuMemAllocAsync", 0)}


def load_each(gpu, tensors, allocator="plain"):
    symbol, *stream = ALLOCATORS[allocator]
    addresses = []
    for tensor in tensors:
        addresses.append(gpu.get(symbol, tensor.size, *stream))
        gpu.upload(addresses[-1], tensor)
    return addresses


def verify_each(gpu, addresses, tensors):
    for address, tensor in zip(addresses, tensors, strict=True):
        gpu.verify(address, tensor)


def replica(host, tensors=TENSORS, allocator="plain", **options):
    worker = host.worker(**options)
    worker.addresses = worker.run(load_each, tensors, allocator)
    worker.commit()
    return worker


def ours(worker):
    counters = worker.counters()
    return counters.private_bytes + counters.deferred_bytes + counters.shared_bytes


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_replica_of_interleaved_sizes_uploads_only_the_first_few_of_each(host, allocator):
    sizes = [SIZE, 576 * KIB + 4, 3 * KIB, 576 * KIB + 4] * 17
    tensors = [Weights(size, seed) for seed, size in enumerate(sizes)]
    first = replica(host, tensors, allocator)
    alone = host.used()
    second = replica(host, tensors, allocator)
    for worker in (first, second):
        worker.run(verify_each, worker.addresses, tensors)
    assert second.counters().skipped_bytes == 16 * SIZE + 30 * sizes[1]
    assert second.counters().shared_bytes == ours(second) == 27 * PAGE
    assert host.used() - alone <= 4 * PAGE + host.card.tolerance


@pytest.mark.parametrize("in_pool", [False, True], ids=["first", "replica"])
def test_a_settle_and_a_launch_in_the_middle_of_the_load_move_nothing(host, in_pool):
    if in_pool:
        replica(host)
    worker = host.worker()
    addresses = worker.run(load_each, TENSORS[:4])
    worker.commit()
    addresses += worker.run(load_each, TENSORS[4:6])
    assert worker.checksum(addresses[5], SIZE) == TENSORS[5].checksum()
    addresses += worker.run(load_each, TENSORS[6:])
    assert worker.commit() == SHARED
    worker.run(verify_each, addresses, TENSORS)
    assert replica(host).counters().uploaded_bytes == 0
    host.cli("evict")
    host.wait_pool(pool_bytes=SHARED)


def test_a_write_to_one_changes_neither_its_neighbours_nor_the_replica(host):
    first, second = replica(host), replica(host)
    second.launch("store", second.addresses[3], SIZE // 8, 0)
    second.write(second.addresses[5] + SIZE - 3, b"end")
    second.synchronize()
    changed = list(TENSORS)
    changed[3], changed[5] = TENSORS[3].filled(0, SIZE, 0), TENSORS[5].patched(SIZE - 3, b"end")
    second.run(verify_each, second.addresses, changed)
    first.run(verify_each, first.addresses, TENSORS)


def test_a_new_one_that_starts_in_a_shared_page_takes_a_hidden_write(host):
    worker = replica(host, TENSORS[:4])
    address = worker.allocate(SIZE)
    assert address == worker.addresses[-1] + SIZE
    worker.run(store_through_a_cell, address, 7)
    assert worker.read(address, 8) == bytes([7, *[0] * 7])


def describe(gpu, allocator):
    addresses = load_each(gpu, TENSORS, allocator)
    address = addresses[4]
    seen = [attribute(gpu, name, address + 5) for name in ("range_size", "is_legacy_ipc_capable")]
    seen.append(attribute(gpu, "range_start", address + SIZE - 1) - address)
    seen.append(len({attribute(gpu, "buffer_id", each) for each in addresses}))
    seen.append(code(gpu, "cuMemsetD8_v2", address + SIZE - 1, 0, 2))
    seen += [code(gpu, "cuMemFree_v2", each) for each in (address + 512, address, address)]
    del addresses[4]
    verify_each(gpu, addresses, TENSORS[:4] + TENSORS[5:])
    return seen + [code(gpu, "cuMemFree_v2", each) for each in addresses]


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_each_looks_like_an_allocation_of_the_driver(host, allocator):
    host.require_simulator("a real driver need not notice a fill that overruns")
    worker = host.worker(linger=0)
    seen = worker.run(describe, allocator)
    assert seen == host.worker(preload=False).run(describe, allocator)
    assert seen[4:8] == [Result.INVALID_VALUE] * 2 + [0, Result.INVALID_VALUE]
    assert worker.counters().uploaded_bytes == SHARED
    wait_until(lambda: ours(worker) == 0, "the slab to go")


def test_one_can_be_sent_to_another_process(host):
    holder, exporter, importer = replica(host), replica(host), host.worker()
    handles = [exporter.run(export, exporter.addresses[index] + 9) for index in (3, 4)]
    opened = [importer.run(open_handle, handle) for handle in handles]
    importer.run(verify_each, opened, TENSORS[3:5])
    assert importer.run(attribute, "range_start", opened[1] + 9) == opened[1]
    assert importer.run(attribute, "range_size", opened[1]) == SIZE
    importer.write(opened[1], b"changed")
    importer.synchronize()
    for address in opened:
        importer.call("cuIpcCloseMemHandle", address)
    exporter.verify(exporter.addresses[4], TENSORS[4].patched(0, b"changed"))
    holder.run(verify_each, holder.addresses, TENSORS)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_the_memory_of_freed_ones_comes_back_while_the_rest_live(host, allocator):
    worker = replica(host, allocator=allocator, linger=0)
    before = host.used()
    for address in worker.addresses[2:8]:
        worker.free(address)
    worker.wait_shared(4 * PAGE)
    host.wait_used(before - 5 * PAGE)
    for index in (1, 8):
        assert worker.checksum(worker.addresses[index], SIZE) == TENSORS[index].checksum()
    if allocator == "plain":
        importer = host.worker()
        handle = worker.run(export, worker.addresses[8])
        importer.verify(importer.run(open_handle, handle), TENSORS[8])


def serve(gpu, requests):
    for _ in range(requests):
        inputs = load_each(gpu, [Weights(MIB)] * 6, "stream-ordered")
        outputs = [gpu.get("cuMemAllocAsync", size, 0) for size in (MIB, MIB, 6 * MIB, 9 * MIB)]
        gpu.launch("store", outputs[0], 1, 0)
        for address in inputs + outputs:
            gpu.call("cuMemFreeAsync", address, 0)
        gpu.synchronize()


def test_requests_that_look_like_a_load_are_soon_left_to_the_driver(host):
    host.require_simulator("counts what reaches the driver")
    worker = replica(host, allocator="stream-ordered")
    worker.run(serve, 3)
    before = host.driver_statistics(worker)["calls"]
    worker.run(serve, 5)
    after = host.driver_statistics(worker)["calls"]
    assert after["cuMemAllocAsync"] - before["cuMemAllocAsync"] == 5 * 10
    assert after["cuMemCreate"] == before["cuMemCreate"]


def fill_blocks(gpu):
    for _ in range(6):
        gpu.upload(gpu.allocate(PAGE), Weights(PAGE), [(0, MIB), (MIB, MIB)])


def test_blocks_that_pytorch_fills_with_small_tensors_stay_the_drivers(host):
    worker = host.worker()
    worker.run(fill_blocks)
    assert ours(worker) == 0


def test_they_may_be_freed_while_a_seal_waits_for_another_gpu(host):
    host.configure(gpus=2)
    owner, tensors = host.worker(), [Weights(SIZE, seed) for seed in range(18)]
    addresses = owner.run(load_each, tensors)
    host.wait_row(owner, state="ready")
    owner.use(1)
    flag = owner.spin(owner.stream())
    owner.use(0)
    taker = host.worker()
    load = taker.start.run(load_each, tensors)
    wait_until(
        lambda: "cuCtxSynchronize" in host.driver_statistics(owner)["calls"],
        "the owner to wait for its GPUs",
    )
    for address in addresses[:-1]:
        owner.free(address)
    owner.poke(flag, 1)
    taker.run(verify_each, load.result(), tensors)
    owner.commit()
    owner.verify(addresses[-1], tensors[-1])


def test_a_freed_one_is_not_given_out_again_while_a_peer_may_use_it(host):
    host.configure(gpus=2)
    worker = host.worker()
    addresses, home = worker.run(load_each, TENSORS), worker.run(current_context)
    worker.use(1)
    worker.call("cuCtxEnablePeerAccess", home, 0)
    stream = worker.stream()
    worker.function("store")
    flag = worker.spin(stream)
    worker.launch("store", addresses[4], SIZE // 8, 0, stream=stream)
    worker.use(0)
    worker.free(addresses[4])
    (new,) = worker.run(load_each, TENSORS[:1])
    worker.poke(flag, 1)
    worker.synchronize(stream)
    worker.verify(new, TENSORS[0])


def replace_every_other(gpu, way):
    tensors = [Weights(MIB, seed) for seed in range(20)]
    addresses = load_each(gpu, tensors, "plain" if way == "beside a peer" else "stream-ordered")
    streams = [gpu.stream(), gpu.stream()]
    gpu.allocate(gpu.memory_info()[0] // PAGE * PAGE)
    freed = addresses[2::2]
    for index, address in enumerate(freed):
        if way == "in two streams":
            gpu.call("cuMemFreeAsync", address, streams[index % 2])
        else:
            gpu.free(address)
    gpu.synchronize()
    symbol, *stream = ALLOCATORS["plain" if way == "beside a peer" else "stream-ordered"]
    for _ in freed:
        gpu.fill(gpu.get(symbol, MIB, *stream), MIB, 0)
    verify_each(gpu, addresses[1::2], tensors[1::2])


@pytest.mark.parametrize("preload", [False, True], ids=["bare", "preloaded"])
@pytest.mark.parametrize("way", ["beside a peer", "in two streams", "outside its stream"])
def test_a_freed_one_serves_again_once_the_gpus_are_done_with_it(host, way, preload):
    host.configure(gpus=2, memory=32 * MIB)
    worker = host.worker(preload=preload)
    if way == "beside a peer":
        worker.use(1)
        worker.use(0)
    worker.run(replace_every_other, way)


@pytest.mark.parametrize("freed", [1, 9], ids=["little waste", "much waste"])
def test_with_room_on_the_card_only_much_waste_is_worth_a_synchronise(host, freed):
    worker = host.worker()
    addresses = worker.run(load_each, [Weights(MIB, seed) for seed in range(40)], "stream-ordered")
    for address in addresses[2::2][:freed]:
        worker.free(address)

    def is_reused():
        return worker.get("cuMemAllocAsync", MIB, 0) in addresses

    if freed > 1:
        wait_until(is_reused, "a freed one to serve again")
    else:
        is_reused()
        assert_stays(lambda: host.driver_statistics(worker)["calls"].get("cuCtxSynchronize"), 0.1)
        assert "cuCtxSynchronize" not in host.driver_statistics(worker)["calls"]


@pytest.mark.slow
def test_those_freed_behind_a_long_queue_are_room_for_a_larger_allocation(host):
    host.configure(memory=28 * PAGE)
    worker = host.worker()
    addresses = worker.run(load_each, [Weights(PAGE, seed) for seed in range(24)], "stream-ordered")
    stream = worker.stream()
    flag = worker.spin(stream)
    for address in addresses[1:-1]:
        worker.call("cuMemFreeAsync", address, stream)
    larger = worker.start.get("cuMemAllocAsync", 16 * PAGE, stream)
    worker.wait_line("an allocation waits")
    worker.on("other").poke(flag, 1)
    assert larger.result()
    assert not host.card.statistics()["host_backed"]["used"]


def current_context(gpu):
    return gpu.context


def keep_a_cache(gpu, allocator):
    entries = load_each(gpu, [Weights(256 * KIB, seed) for seed in range(160)], allocator)
    for turn in range(400):
        index = turn * 37 % len(entries)
        if allocator == "plain":
            gpu.free(entries[index])
        else:
            gpu.call("cuMemFreeAsync", entries[index], 0)
        (entries[index],) = load_each(gpu, [Weights(256 * KIB, 1000 + index)], allocator)
    for index, address in enumerate(entries):
        gpu.verify(address, Weights(256 * KIB, 1000 + index))


def convert_one_by_one(gpu, allocator):
    for address in load_each(gpu, [Weights(2 * MIB, seed) for seed in range(30)], allocator):
        gpu.allocate(MIB)
        gpu.free(address)


def load_many_sizes(gpu, allocator):
    sizes = [(128 + 16 * step) * KIB for step in range(14)]
    tensors = [Weights(size, seed) for size in sizes for seed in range(2 * MIB // size + 2)]
    load_each(gpu, tensors, allocator)


BLOCKS = [Weights(128 * KIB, seed) for seed in range(200)]


def export_each(gpu, allocator):
    for block in BLOCKS:
        export(gpu, *load_each(gpu, [block], allocator))


def free_something_else_in_between(gpu, allocator):
    for _ in range(20):
        load_each(gpu, BLOCKS[:17], allocator)
        gpu.free(gpu.allocate(KIB))


def alternate_between_gpus(gpu, allocator):
    for block in BLOCKS:
        for device in (0, 1):
            gpu.use(device)
            load_each(gpu, [block], allocator)


@pytest.mark.parametrize(
    ("pattern", "allocator"),
    [
        (keep_a_cache, "plain"),
        (keep_a_cache, "stream-ordered"),
        (convert_one_by_one, "plain"),
        (load_many_sizes, "plain"),
        (export_each, "plain"),
        (free_something_else_in_between, "plain"),
        (alternate_between_gpus, "plain"),
    ],
)
def test_small_allocations_take_little_more_than_without_us(host, pattern, allocator):
    host.configure(gpus=2)
    peaks = []
    for preload in (False, True):
        worker = host.worker(preload=preload)
        worker.run(pattern, allocator)
        peaks.append(host.gpu_statistics()["peak"])
        worker.kill()
        if not preload:
            host.wait_used(0)
            host.reset_peak()
    assert peaks[1] <= 1.05 * peaks[0] + PAGE


@pytest.mark.parametrize("neighbour", ["lives", "has gone"])
def test_the_start_of_a_neighbours_slab_does_not_cost_all_of_it(host, neighbour):
    tensors = [Weights(SIZE, seed) for seed in range(28)]
    first = replica(host, tensors)
    if neighbour == "has gone":
        first.kill()
        wait_until(lambda: host.pool()["idle_bytes"], "its weights to be idle")
    worker = host.worker()
    addresses = worker.run(load_each, tensors[:5])
    assert worker.checksum(addresses[4], SIZE) == tensors[4].checksum()
    if neighbour == "lives":
        assert ours(worker) == 5 * PAGE
    worker.commit()
    wait_until(lambda: ours(worker) == 5 * PAGE, lambda: f"five pages: {worker.counters()}")
    addresses += worker.run(load_each, tensors[5:9])
    worker.run(verify_each, addresses, tensors[:9])


def test_a_block_stays_when_a_tensor_that_was_cut_out_of_it_goes(host):
    tensors, worker = [Weights(PAGE, seed) for seed in range(5)], host.worker()
    addresses = worker.run(load_each, tensors)
    worker.run(make_tensors, addresses[4], [(0, MIB)])
    worker.run(free_tensors, addresses[4], [(0, MIB)])
    worker.free(addresses[2])
    worker.commit()
    worker.verify(addresses[4], tensors[4])


def test_the_last_page_of_a_slab_waits_for_an_owner_that_is_slow_to_seal_it(host):
    """Only the end of the load shows that no other block will come into that page."""
    tensors = [Weights(32 * MIB), *(Weights(1536 * KIB, seed) for seed in range(2, 5))]
    owner, replica = host.workers(2)
    owner.run(load_each, tensors)
    host.wait_row(owner, state="ready")
    addresses = replica.run(load_each, tensors[:-1])
    owner.signal(signal.SIGSTOP)
    addresses += replica.run(load_each, tensors[-1:])
    assert_stays(lambda: replica.counters().private_bytes, QUIET)
    owner.signal(signal.SIGCONT)
    replica.wait_shared(32 * MIB + PAGE)
    replica.run(verify_each, addresses, tensors)
