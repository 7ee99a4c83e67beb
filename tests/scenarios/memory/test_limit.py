"""WEIGHTPOOL_MEMORY_LIMIT"""

import struct

import pytest
from harness import EXTENT, GIB, MIB, PAGE, CudaError, Result, Weights, fails_with
from harness.driver import words

LIMIT = 64 * MIB
WEIGHTS = Weights(3 * LIMIT)
PINNED, ON_DEVICE, ATTACH_GLOBAL = 1, 1, 1


def limited(host, **options):
    return host.worker(**{"memory_limit": "64MiB"} | options)


def serving(host, **options):
    """A worker under the limit whose loading is over."""
    worker = limited(host, **options)
    worker.address = worker.load(WEIGHTS)
    worker.wait_shared(WEIGHTS.size)
    host.wait_row(worker, state="ready")
    return worker


def assert_free(worker, expected):
    assert worker.memory_info()[0] == expected


def take_plain(gpu, size):
    return gpu.allocate(size)


def take_pitched(gpu, size):
    pitch = gpu.keep(bytes(8))
    return gpu.get("cuMemAllocPitch_v2", pitch, 4096, size // 4096, 4)


def take_managed(gpu, size):
    return gpu.get("cuMemAllocManaged", size, ATTACH_GLOBAL)


def take_in_stream(gpu, size):
    return gpu.get("cuMemAllocAsync", size, 0)


def take_from_pool(gpu, size):
    return gpu.get("cuMemAllocFromPoolAsync", size, gpu.get("cuDeviceGetDefaultMemPool", 0), 0)


def take_physical(gpu, size):
    properties = struct.pack("4i", PINNED, 0, ON_DEVICE, 0) + words(0, 0)
    return gpu.get("cuMemCreate", size, properties, 0)


def give_plain(gpu, address):
    gpu.free(address)


def give_in_stream(gpu, address):
    gpu.call("cuMemFreeAsync", address, 0)
    gpu.synchronize()


def give_physical(gpu, handle):
    gpu.call("cuMemRelease", handle)


ALLOCATORS = {
    "cuMemAlloc": (take_plain, give_plain),
    "cuMemAllocPitch": (take_pitched, give_plain),
    "cuMemAllocManaged": (take_managed, give_plain),
    "cuMemAllocAsync": (take_in_stream, give_in_stream),
    "cuMemAllocFromPoolAsync": (take_from_pool, give_in_stream),
    "cuMemCreate": (take_physical, give_physical),
}


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_every_allocator_stops_at_the_limit_and_gets_back_what_it_frees(host, allocator):
    take, give = ALLOCATORS[allocator]
    worker = serving(host)
    first, _ = (worker.run(take, LIMIT // 2) for _ in range(2))
    assert_free(worker, 0)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.run(take, LIMIT // 2)
    worker.run(give, first)
    assert_free(worker, LIMIT // 2)
    worker.run(take, LIMIT // 2)
    worker.verify(worker.address, WEIGHTS)


def test_the_allocators_have_one_limit_between_them(host):
    worker = serving(host)
    for take, _ in ALLOCATORS.values():
        worker.run(take, 8 * MIB)
    assert_free(worker, LIMIT - len(ALLOCATORS) * 8 * MIB)
    for take, _ in ALLOCATORS.values():
        with fails_with(Result.OUT_OF_MEMORY):
            worker.run(take, LIMIT // 2)


@pytest.mark.parametrize("allocator", ["cuMemAllocPitch", "cuMemAllocManaged", "cuMemCreate"])
def test_allocators_that_are_never_shared_fail_at_once_even_while_loading(host, allocator):
    with fails_with(Result.OUT_OF_MEMORY):
        limited(host).run(ALLOCATORS[allocator][0], 2 * LIMIT)


def count_allocations(gpu, size):
    for count in range(2 * LIMIT // size):
        try:
            gpu.allocate(size)
        except CudaError as error:
            assert error.code == Result.OUT_OF_MEMORY
            return count
    raise AssertionError("no allocation failed")


def test_small_allocations_count_too(host):
    assert limited(host).run(count_allocations, PAGE) == LIMIT // PAGE


def test_threads_cannot_pass_the_limit_together(host):
    worker = serving(host)
    calls = [worker.on(f"thread {n}").start.run(count_allocations, 4 * MIB) for n in range(4)]
    assert sum(call.result() for call in calls) == LIMIT // (4 * MIB)


def map_and_release(gpu, size):
    handle = take_physical(gpu, size)
    address = gpu.get("cuMemAddressReserve", size, 0, 0, 0)
    gpu.call("cuMemMap", address, size, 0, handle, 0)
    give_physical(gpu, handle)
    return address


def test_a_released_handle_counts_while_it_is_mapped(host):
    """llama.cpp's scratch pool grows this way."""
    worker = serving(host)
    address = worker.run(map_and_release, LIMIT // 4)
    assert_free(worker, LIMIT - LIMIT // 4)
    worker.call("cuMemUnmap", address, LIMIT // 4)
    assert_free(worker, LIMIT)


def test_resetting_the_context_gives_the_whole_limit_back(host):
    worker = limited(host)
    worker.allocate(PAGE)
    worker.fill(worker.allocate(LIMIT // 2), LIMIT // 2, 1)
    worker.call("cuDevicePrimaryCtxReset_v2", 0)
    worker.use(0)
    assert_free(worker, LIMIT)


def test_weights_far_above_the_limit_load_and_are_shared(host):
    writer, reader = serving(host), serving(host)
    host.wait_one_copy(WEIGHTS, (writer, writer.address), (reader, reader.address))
    assert reader.counters().uploaded_bytes == 0
    assert_free(writer, LIMIT)
    assert_free(reader, LIMIT)


def test_a_writer_has_its_whole_limit_before_its_weights_are_shared(host):
    worker = limited(host)
    address = worker.load(WEIGHTS)
    worker.fill(worker.allocate(LIMIT), LIMIT, 0)
    worker.wait_shared(WEIGHTS.size)
    worker.verify(address, WEIGHTS)


@pytest.mark.parametrize("use", ["fill", "kernel"])
@pytest.mark.parametrize("take", [take_plain, take_in_stream])
def test_while_loading_what_is_not_weights_fails_at_its_first_use(host, take, use):
    worker = limited(host)
    address = worker.run(take, 2 * LIMIT)
    with fails_with(Result.OUT_OF_MEMORY):
        if use == "fill":
            worker.fill(address, 2 * LIMIT, 0)
        else:
            worker.checksum(address, 2 * LIMIT)
    assert host.used() <= LIMIT + host.card.tolerance
    worker.free(address)
    worker.verify(worker.share(WEIGHTS), WEIGHTS)


@pytest.mark.parametrize("take_second", [take_plain, take_managed])
def test_while_loading_two_caches_cannot_each_have_the_whole_limit(host, take_second):
    worker = limited(host)
    first = worker.allocate(LIMIT)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.fill(worker.run(take_second, LIMIT), LIMIT, 0)
        worker.fill(first, LIMIT, 0)


def test_a_process_that_uploads_nothing_stops_loading_too(host):
    worker = limited(host)
    worker.fill(worker.allocate(LIMIT), LIMIT, 0)
    host.wait_row(worker, state="private")
    with fails_with(Result.OUT_OF_MEMORY):
        worker.allocate(LIMIT)


def test_the_guards_copies_stay_within_the_limit(host):
    _, worker = serving(host), serving(host)
    host.reset_peak()
    for offset in range(0, WEIGHTS.size, EXTENT):
        worker.checksum(worker.address + offset, PAGE)
    assert worker.checksum(worker.address, WEIGHTS.size) == WEIGHTS.checksum()
    assert host.gpu_statistics()["peak"] <= WEIGHTS.size + LIMIT + host.card.tolerance


def test_overwriting_weights_that_others_use_stops_at_the_limit(host):
    neighbour, worker = serving(host), serving(host)
    worker.fill(worker.address, LIMIT, 0)
    assert_free(worker, 0)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.fill(worker.address, WEIGHTS.size, 0)
    host.wait_used(WEIGHTS.size + LIMIT)
    neighbour.verify(neighbour.address, WEIGHTS)


def test_uploads_that_turn_out_to_be_no_weights_count(host):
    worker = serving(host)
    address = worker.load(Weights(LIMIT // 2, seed=2))
    worker.fill(address, LIMIT // 2, 1)
    assert_free(worker, LIMIT // 2)


def test_reaching_the_limit_is_explained_and_evicts_nothing(host):
    host.leave_idle(Weights(2 * LIMIT, seed=2), model="idle")
    worker = serving(host)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.allocate(LIMIT + PAGE)
    assert worker.lines("(?i)limit")
    assert host.pool()["idle_bytes"] == 2 * LIMIT


@pytest.mark.parametrize("limit", ["512MiB", "0.125", "12.5%"])
def test_a_limit_is_a_size_or_a_share_of_the_card_and_the_total_stays_true(host, limit):
    host.configure(memory=4 * GIB)
    assert host.worker(memory_limit=limit).memory_info() == (512 * MIB, 4 * GIB)


def test_free_memory_is_never_more_than_the_card_has(host):
    host.configure(memory=4 * LIMIT)
    host.worker(preload=False).allocate(4 * LIMIT - 16 * MIB)
    assert_free(limited(host), 16 * MIB)


def test_a_starting_process_sees_its_models_weights_on_top_of_the_limit(host):
    serving(host)
    worker = limited(host)
    assert_free(worker, LIMIT + WEIGHTS.size)
    address = worker.allocate(WEIGHTS.size)
    assert_free(worker, LIMIT)
    worker.upload(address, WEIGHTS)
    assert_free(worker, LIMIT)


def test_the_first_process_sees_the_size_of_its_model_file_on_top(host):
    with open(host.root / "model.gguf", "wb") as file:
        file.truncate(WEIGHTS.size)
    worker = limited(host, arguments=["model.gguf"])
    assert_free(worker, LIMIT + WEIGHTS.size)
    worker.load(WEIGHTS)
    assert_free(worker, LIMIT)


def test_engines_that_take_all_free_memory_leave_room_for_each_other(host):
    host.configure(memory=WEIGHTS.size + 3 * LIMIT)
    for _ in range(3):
        worker = limited(host)
        worker.load(WEIGHTS)
        free, _ = worker.memory_info()
        assert free == LIMIT
        worker.fill(worker.allocate(free), free, 0)
    host.wait_used(WEIGHTS.size + 3 * LIMIT)


def test_each_gpu_has_the_whole_limit(host):
    host.configure(gpus=2)
    worker = limited(host)
    for device in range(2):
        worker.use(device)
        assert worker.run(count_allocations, PAGE) == LIMIT // PAGE


@pytest.mark.parametrize(
    "obstacle",
    [{"sim": {"no_vmm": 1}}, {"keeper": "external"}, {"dir": "/dev/null/pool"}],
    ids=["no VMM", "no keeper", "no directory"],
)
def test_the_limit_holds_where_nothing_can_be_shared(host, obstacle):
    worker = limited(host, **obstacle)
    worker.fill(worker.allocate(LIMIT), LIMIT, 0)
    with fails_with(Result.OUT_OF_MEMORY):
        worker.fill(worker.allocate(LIMIT // 2), LIMIT // 2, 0)


@pytest.mark.parametrize("mode", ["off", "trace"])
def test_modes_that_change_nothing_have_no_limit(host, mode):
    worker = limited(host, mode=mode)
    worker.fill(worker.allocate(2 * LIMIT), 2 * LIMIT, 0)
    assert worker.memory_info()[0] > LIMIT
