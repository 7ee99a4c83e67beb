"""include/weightpool.h, from C and through ctypes."""

import ctypes
import errno
import json
import sys

import pytest
from harness import EXTENT, LIBRARY, MIB, PAGE, PROGRAMS, ROOT, Weights

WEIGHTS = Weights(2 * EXTENT)


def test_from_c(host):
    assert json.loads(host.run(PROGRAMS / "api").stdout) == {
        "present": 1,
        "results": [0, 0, EXTENT, 0],
        "shared": EXTENT,
        "private": EXTENT,
    }


def test_from_c_without_the_preload(host):
    output = json.loads(host.run(PROGRAMS / "api", preload=False).stdout)
    assert output == {"present": 0, "results": [0, 0, 0, 0], "shared": 7, "private": 7}


def call_through_a_late_library(gpu, address):
    library = ctypes.CDLL(str(LIBRARY))
    library.weightpool_commit.restype = ctypes.c_int64
    extent = (ctypes.c_uint64(address), ctypes.c_size_t(EXTENT))
    return (
        library.weightpool_exclude(*extent),
        library.weightpool_mark_weights(*extent),
        library.weightpool_commit(),
    )


def test_loading_the_library_with_ctypes_is_harmless_without_the_preload(host):
    worker = host.worker(preload=False)
    address = worker.load(WEIGHTS)
    assert worker.run(call_through_a_late_library, address) == (0, -errno.ENOENT, 0)
    worker.verify(address, WEIGHTS)
    assert worker.stderr == "" and not host.directory.exists()


def test_a_process_that_has_not_used_cuda_may_call_it(host):
    script = "import ctypes; print(ctypes.CDLL(None).weightpool_commit())"
    process = host.run(sys.executable, "-c", script)
    assert (process.stdout, process.stderr) == ("0\n", "")
    assert not host.directory.exists()


def test_commit_returns_the_bytes_shared_and_makes_the_model_ready(host):
    worker = host.worker(model="mine")
    worker.load(WEIGHTS)
    assert [worker.commit(), worker.commit()] == [WEIGHTS.size] * 2
    host.cli("wait", "--model", "mine", "--timeout", "20")


def test_commit_shares_rewritten_pages_again(host):
    changed = WEIGHTS.filled(EXTENT, 99, 1)
    for worker in (host.replica(WEIGHTS, linger=0), host.replica(WEIGHTS, linger=0)):
        worker.fill(worker.address + EXTENT, 99, 1)
        assert worker.commit() == WEIGHTS.size
        worker.verify(worker.address, changed)
    host.wait_used(WEIGHTS.size)


def test_commit_leaves_a_capture_alone(host):
    worker = host.worker()
    stream, cell = worker.stream(), worker.allocate_pinned(8)
    worker.load(WEIGHTS)
    worker.begin_capture(stream)
    worker.launch("store", cell, 1, 5, stream=stream)
    assert worker.on("other").commit() == -errno.EBUSY
    worker.replay(worker.instantiate(worker.end_capture(stream)))
    assert worker.peek(cell) == 5
    assert worker.commit() == WEIGHTS.size


@pytest.mark.parametrize("when", ["before the upload", "once shared"])
def test_an_excluded_range_can_be_written_through_a_stored_pointer(host, when):
    neighbour, worker = host.replica(WEIGHTS), host.worker()
    address, cell = worker.allocate(WEIGHTS.size), worker.allocate_pinned(8)
    start = EXTENT + PAGE - 8  # touches two pages
    if when == "before the upload":
        assert worker.exclude(address + start, 16) == 0
    worker.upload(address, WEIGHTS)
    worker.commit()
    if when == "once shared":
        assert worker.exclude(address + start, 16) == 0
    assert EXTENT <= worker.commit() <= WEIGHTS.size - 2 * PAGE
    worker.poke(cell, address + EXTENT)
    worker.launch("store_indirect", cell, 2 * PAGE // 8, 0)
    worker.verify(address, WEIGHTS.filled(EXTENT, 2 * PAGE, 0))
    neighbour.verify(neighbour.address, WEIGHTS)


def test_no_settle_moves_an_excluded_range_to_other_memory(host):
    """A device that writes by DMA holds the physical memory, and not the address."""
    host.require_simulator("counts the driver's calls")
    worker = host.worker()
    address = worker.load(WEIGHTS)
    assert worker.exclude(address + PAGE, PAGE) == 0
    assert worker.commit() == WEIGHTS.size - EXTENT
    assert "cuMemcpyDtoDAsync" not in host.driver_statistics(worker)["calls"]
    worker.verify(address, WEIGHTS)


def test_an_exclusion_ends_with_its_allocation(host):
    worker = host.replica(WEIGHTS)
    assert worker.exclude(worker.address, WEIGHTS.size) == 0
    worker.free(worker.address)
    worker.share(WEIGHTS)
    assert worker.counters().shared_bytes == WEIGHTS.size


def test_excluding_shared_memory_on_a_full_card_says_so(host):
    host.configure(memory=WEIGHTS.size + 16 * MIB)
    host.replica(WEIGHTS)
    worker = host.replica(WEIGHTS)
    assert worker.exclude(worker.address, EXTENT) == -errno.ENOMEM
    worker.verify(worker.address, WEIGHTS)


def repack(gpu, weights):
    """Weights that only a kernel has written."""
    source, address = gpu.allocate_pinned(weights.size), gpu.allocate(weights.size)
    weights.write_to(source, 0, weights.size)
    gpu.launch("store", address, weights.size // 8, 0)
    gpu.launch("add_arrays", address, source, weights.size // 8)
    return address


def test_marked_weights_are_shared_by_what_they_hold(host):
    models = [Weights(EXTENT), Weights(EXTENT), Weights(EXTENT).flipped(5)]
    for weights in models:
        worker = host.worker()
        address = worker.run(repack, weights)
        assert worker.mark_weights(address, EXTENT) == 0
        worker.wait_shared(EXTENT)
        worker.verify(address, weights)
    host.wait_used(2 * EXTENT)


def test_only_the_pages_wholly_inside_a_mark_are_shared_and_they_are_still_guarded(host):
    weights, worker = Weights(EXTENT), host.worker()
    address = worker.run(repack, weights)
    assert worker.mark_weights(address + 1, EXTENT - 2) == 0
    assert worker.commit() == EXTENT - 2 * PAGE
    worker.launch("store", address, EXTENT // 8, 0)
    worker.verify(address, weights.filled(0, EXTENT, 0))


def test_ranges_that_are_wrong_or_not_ours(host):
    worker = host.worker()
    address, small = worker.allocate(EXTENT), worker.allocate(MIB)
    for size in (EXTENT, 2**64 - 1):
        assert worker.exclude(address + 1, size) == -errno.EINVAL
        assert worker.mark_weights(address + 1, size) == -errno.EINVAL
    for foreign in (small, 0):
        assert worker.exclude(foreign, 8) == 0
        assert worker.mark_weights(foreign, 8) == -errno.ENOENT


def test_the_counters_follow_a_replicas_life(host):
    def counted(**expected):
        actual = vars(worker.counters())
        assert actual == dict.fromkeys(actual, 0) | {"settles": actual["settles"]} | expected

    host.replica(WEIGHTS)
    worker = host.worker()
    counted()
    address = worker.allocate(WEIGHTS.size)
    counted(deferred_bytes=WEIGHTS.size)
    worker.upload(address, WEIGHTS)
    counted(shared_bytes=WEIGHTS.size, skipped_bytes=WEIGHTS.size, mappings=2)
    worker.fill(address, EXTENT, 0)
    counted(
        shared_bytes=EXTENT,
        private_bytes=EXTENT,
        skipped_bytes=WEIGHTS.size,
        mappings=1,
        detaches=1,
    )


def read_counters_into(gpu, size):
    buffer, read = (ctypes.c_uint64 * 16)(*[7] * 16), ctypes.CDLL(None).weightpool_read_counters
    return read(None, ctypes.c_size_t(size)), read(buffer, ctypes.c_size_t(size)), list(buffer)


def test_a_caller_with_a_shorter_struct_gets_only_that_much(host):
    worker = host.replica(Weights(EXTENT))
    assert worker.run(read_counters_into, 16) == (-errno.EINVAL, 0, [EXTENT, 0] + [7] * 14)


@pytest.mark.parametrize("flags", ["-fPIE -pie", "-fPIC -no-pie", "-fno-pie -no-pie"])
def test_the_macros_find_the_preload_however_the_program_is_linked(host, flags):
    source, program = host.root / "present.c", host.root / "present"
    source.write_text(
        "#include <weightpool.h>\n"
        "struct weightpool_counters *none;\n"
        "int main(void) { return WEIGHTPOOL_READ_COUNTERS(none) != 0; }\n"
    )
    strict = ["-std=c11", "-Wall", "-Wpedantic", "-Werror", f"-I{ROOT}/include", *flags.split()]
    host.run("cc", *strict, source, "-ldl", "-o", program, preload=False)
    assert host.run(program, check=False).returncode == 1
    assert host.run(program, preload=False).returncode == 0
