"""However the bytes arrive, a process reads what it wrote. Most cases run in a first process, whose
memory is real, and in a replica, whose memory is deferred."""

import ctypes
import random
import threading

import pytest
from harness import EXTENT, KIB, MIB, PAGE, Weights
from harness.weights import spans

WEIGHTS = Weights(128 * MIB)
OTHER = Weights(WEIGHTS.size, seed=2)
WHOLE = (0, WEIGHTS.size)


def shuffled(pieces):
    return random.Random(0).sample(pieces, len(pieces))


@pytest.fixture(params=["first", "replica"])
def loader(request, host):
    """A worker with an unwritten allocation at `address`."""
    neighbour = host.replica(WEIGHTS) if request.param == "replica" else None
    worker = host.worker()
    worker.address = worker.allocate(WEIGHTS.size)
    assert worker.counters().deferred_bytes == (WEIGHTS.size if neighbour else 0)
    yield worker
    if neighbour:
        neighbour.verify(neighbour.address, WEIGHTS)


PATTERNS = {
    "whole": [WHOLE],
    "pages backwards": spans(*WHOLE, PAGE)[::-1],
    "1 MiB": spans(*WHOLE, MIB),
    "odd sizes": spans(*WHOLE, 3 * MIB + 4099),
    "128 KiB, locally shuffled": [
        piece
        for start, size in spans(*WHOLE, 4 * PAGE)
        for piece in shuffled(spans(start, start + size, 128 * KIB))
    ],
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_pieces_match_however_the_first_process_cut_them(host, pattern):
    for pieces in (PATTERNS[pattern], None, PATTERNS[pattern]):
        worker = host.worker()
        address = worker.share(WEIGHTS, pieces)
        assert worker.counters().shared_bytes == WEIGHTS.size
        worker.verify(address, WEIGHTS)
    assert worker.counters().uploaded_bytes == 0
    host.wait_used(WEIGHTS.size)


@pytest.mark.parametrize("pinned", [False, True], ids=["pageable", "pinned"])
@pytest.mark.parametrize("stream", ["legacy", "per-thread", "own"])
def test_asynchronous_uploads_are_skipped_too(host, pinned, stream):
    for _ in range(2):
        worker = host.worker()
        handle = {"legacy": 0, "per-thread": 2, "own": worker.stream()}[stream]
        address = worker.share(WEIGHTS, spans(*WHOLE, MIB), pinned=pinned, stream=handle)
        worker.verify(address, WEIGHTS)
    assert worker.counters().uploaded_bytes <= WEIGHTS.size / 100
    host.wait_used(WEIGHTS.size)


def test_more_open_pages_than_there_are_buffers(host):
    weights = Weights(512 * MIB)
    halves = spans(0, weights.size, MIB)
    host.replica(weights)
    worker = host.worker()
    worker.verify(worker.share(weights, halves[::2] + halves[1::2]), weights)
    host.wait_used(weights.size)


def test_threads_upload_side_by_side(loader):
    pieces = spans(*WHOLE, 768 * KIB)
    uploads = [
        loader.on(f"loader {n}").start.upload(loader.address, WEIGHTS, pieces[n::4])
        for n in range(4)
    ]
    for upload in uploads:
        upload.result()
    loader.wait_shared(WEIGHTS.size)
    loader.verify(loader.address, WEIGHTS)


def test_alignment_gaps_do_not_stop_sharing_and_can_be_written_later(host):
    tensors = [(offset, size - 100) for offset, size in spans(*WHOLE, 5 * MIB + 128)]
    first, second = host.workers(2)
    original, address = (worker.share(WEIGHTS, tensors) for worker in (first, second))
    assert second.counters().skipped_bytes >= WEIGHTS.size * 0.99
    host.wait_used(WEIGHTS.size)
    gap = sum(tensors[0])
    before = first.read(original + gap, 100)
    second.write(address + gap, b"late" * 25)
    second.verify(address, WEIGHTS.patched(gap, b"late" * 25), [*tensors, (gap, 100)])
    assert first.read(original + gap, 100) == before


def test_a_gap_that_is_written_before_the_extent_is_complete(loader):
    expected = WEIGHTS.patched(MIB, b"late" * 16)
    loader.upload(loader.address, WEIGHTS, [(0, MIB), (MIB + 64, 7 * MIB - 64)])
    loader.upload(loader.address, expected, [(MIB, 64), (8 * MIB, 120 * MIB)])
    loader.commit()
    loader.verify(loader.address, expected)


def test_a_large_hole_stays_writable(loader):
    hole = (EXTENT + 3 * MIB, 10 * MIB)
    loader.upload(loader.address, WEIGHTS, [(0, hole[0]), (sum(hole), WEIGHTS.size - sum(hole))])
    assert loader.commit() >= EXTENT
    loader.launch("store", loader.address + hole[0], hole[1] // 8, 0)
    loader.verify(loader.address, WEIGHTS.filled(*hole, 0))


@pytest.mark.parametrize("last", ["known", "new"])
@pytest.mark.parametrize("overlap", [(MIB // 2, 4096), (0, 3 * PAGE)], ids=["piece", "pages"])
def test_the_later_of_two_overlapping_writes_wins(loader, overlap, last):
    earlier, later = (OTHER, WEIGHTS) if last == "known" else (WEIGHTS, OTHER)
    head = max(MIB, sum(overlap))
    loader.upload(loader.address, WEIGHTS, [(0, head)])
    loader.upload(loader.address, earlier, [overlap])
    loader.upload(loader.address, later, [overlap])
    loader.upload(loader.address, WEIGHTS, [(head, WEIGHTS.size - head)])
    expected = WEIGHTS.patched(overlap[0], later.read(*overlap))
    loader.wait_line("shared ")
    loader.verify(loader.address, expected)


@pytest.mark.parametrize("fills_first", [True, False], ids=["before", "after"])
def test_small_fills_count_as_upload(host, fills_first):
    """ggml clears the padding of each quantised tensor."""
    pads = [(offset + size - 8 * KIB, 8 * KIB) for offset, size in spans(*WHOLE, 9 * MIB)]
    tensors = [(offset, size - 8 * KIB) for offset, size in spans(*WHOLE, 9 * MIB)]
    expected = WEIGHTS
    for pad in pads:
        expected = expected.filled(*pad, 7)
    for _ in range(2):
        worker = host.worker()
        address = worker.allocate(WEIGHTS.size)
        if not fills_first:
            worker.upload(address, WEIGHTS, tensors)
        for offset, size in pads:
            worker.fill(address + offset, size, 7)
        if fills_first:
            worker.upload(address, WEIGHTS, tensors)
        worker.wait_shared(WEIGHTS.size)
        worker.verify(address, expected)
    assert worker.counters().uploaded_bytes <= WEIGHTS.size / 100
    host.wait_used(WEIGHTS.size)


def test_a_small_fill_over_uploaded_bytes_is_kept(loader):
    loader.upload(loader.address, WEIGHTS, [(0, 5 * MIB)])
    for offset in (MIB, 4 * MIB + 1):  # in a whole page, and in an open one
        loader.fill(loader.address + offset, 99, 7)
    loader.upload(loader.address, WEIGHTS, [(5 * MIB, 123 * MIB)])
    loader.commit()
    loader.verify(loader.address, WEIGHTS.filled(MIB, 99, 7).filled(4 * MIB + 1, 99, 7))


def test_memory_that_was_filled_in_bulk_is_shared_only_on_request(host):
    worker = host.worker()
    address = worker.allocate(WEIGHTS.size)
    worker.fill(address, EXTENT, 0)
    worker.upload(address, WEIGHTS)
    worker.wait_shared(WEIGHTS.size - EXTENT)
    assert worker.commit() == WEIGHTS.size
    worker.verify(address, WEIGHTS)


def read_by_copy(gpu, address, size):
    return gpu.read(address, size)


def read_by_stream(gpu, address, size):
    target, stream = gpu.allocate_pinned(size), gpu.stream()
    gpu.cuda.cuMemcpyAsync(target, address, size, stream)
    gpu.synchronize(stream)
    return ctypes.string_at(target, size)


def read_by_device_copy(gpu, address, size):
    target = gpu.allocate(size)
    gpu.copy(target, address, size)
    data = gpu.read(target, size)
    gpu.free(target)
    return data


def read_by_kernel(gpu, address, size):
    target = gpu.allocate_pinned(size)
    gpu.launch("add_arrays", target, address, size // 8)
    gpu.synchronize()
    return ctypes.string_at(target, size)


@pytest.mark.parametrize(
    "reader", [read_by_copy, read_by_stream, read_by_device_copy, read_by_kernel]
)
def test_half_loaded_memory_can_be_read(loader, reader):
    """The read covers a whole page, part of an open one, and bytes that were never written."""
    loader.upload(loader.address, WEIGHTS, [(0, 5 * MIB)])
    loader.synchronize(0)
    assert loader.run(reader, loader.address + 3 * MIB, 4 * MIB)[: 2 * MIB] == WEIGHTS.read(
        3 * MIB, 2 * MIB
    )
    loader.upload(loader.address, WEIGHTS, [(5 * MIB, 123 * MIB)])
    assert loader.commit() == WEIGHTS.size
    loader.verify(loader.address, WEIGHTS)


def test_unwritten_memory_does_not_show_a_neighbours_weights(host):
    host.replica(WEIGHTS)
    worker = host.worker()
    address = worker.load(WEIGHTS, [(0, PAGE)])
    assert worker.read(address + PAGE, PAGE) == bytes(PAGE)


@pytest.mark.parametrize("guard", ["on", "off"])
def test_scratch_memory_of_a_models_size_works(host, guard):
    neighbour = host.replica(WEIGHTS)
    worker = host.worker(guard=guard)
    address = worker.allocate(WEIGHTS.size)
    worker.launch("store", address, WEIGHTS.size // 8, 3)
    assert worker.checksum(address, WEIGHTS.size) == 3 * WEIGHTS.size // 8
    neighbour.verify(neighbour.address, WEIGHTS)


def upload_before_the_source_is_filled(gpu, address, stale, final):
    """The stream fills the source, but not before the copy has been queued."""
    source, stream = gpu.allocate_pinned(final.size), gpu.stream()
    stale.write_to(source, 0, stale.size)
    queued = threading.Event()

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def fill(_):
        queued.wait()
        final.write_to(source, 0, final.size)

    gpu.cuda.cuLaunchHostFunc(stream, fill, None)
    gpu.cuda.cuMemcpyHtoDAsync_v2(address, source, final.size, stream)
    queued.set()
    gpu.synchronize(stream)


@pytest.mark.parametrize(
    ("stale", "final"), [(WEIGHTS, OTHER), (OTHER, WEIGHTS)], ids=["looks known", "looks new"]
)
def test_an_asynchronous_source_counts_when_the_copy_runs(host, loader, stale, final):
    loader.run(upload_before_the_source_is_filled, loader.address, stale, final)
    loader.commit()
    loader.verify(loader.address, final)
    # Nor may the pool hold the final bytes under the digests of the stale ones.
    later = host.replica(stale)
    later.verify(later.address, stale)


def capture_upload(gpu, address, size):
    source, stream = gpu.allocate_pinned(size), gpu.stream()
    WEIGHTS.write_to(source, 0, size)
    gpu.begin_capture(stream)
    gpu.cuda.cuMemcpyHtoDAsync_v2(address, source, size, stream)
    executable = gpu.instantiate(gpu.end_capture(stream))
    OTHER.write_to(source, 0, size)
    return executable


def test_a_captured_upload_happens_at_replay(loader):
    executable = loader.run(capture_upload, loader.address, EXTENT)
    loader.upload(loader.address, WEIGHTS, [(EXTENT, EXTENT)])
    loader.wait_shared(EXTENT)
    loader.replay(executable)
    loader.verify(loader.address, OTHER, [(0, EXTENT)])
    loader.verify(loader.address, WEIGHTS, [(EXTENT, EXTENT)])


def test_a_kernel_that_changed_the_upload_is_not_undone(host, loader):
    loader.upload(loader.address, WEIGHTS)
    loader.launch("store", loader.address + EXTENT, 1, 0)
    loader.commit()
    loader.verify(loader.address, WEIGHTS.filled(EXTENT, 8, 0))
    later = host.replica(WEIGHTS)
    later.verify(later.address, WEIGHTS)


def upload_behind_the_legacy_stream(gpu, weights):
    """The source holds the pool's bytes until work on the legacy stream changes its first word."""
    address, source = gpu.allocate(weights.size), gpu.allocate_pinned(weights.size)
    weights.write_to(source, 0, weights.size)
    flag = gpu.spin()
    gpu.launch("store", source, 1, 0)
    gpu.call("cuMemcpyHtoDAsync_v2", address, source, weights.size, gpu.stream(flags=0))
    gpu.poke(flag, 1)
    gpu.synchronize()
    return address


def test_an_idle_stream_may_still_have_to_wait_for_the_legacy_stream(host):
    weights = Weights(8 * MIB)
    host.replica(weights)
    worker = host.worker()
    worker.launch("store", worker.allocate_pinned(8), 1, 0)
    worker.verify(worker.run(upload_behind_the_legacy_stream, weights), weights.filled(0, 8, 0))
