"""WEIGHTPOOL_VERIFY=file skips reading a file that is unchanged, and only such a file."""

import ctypes
import mmap
import os
import shutil
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import BUILD, EXTENT, KIB, MIB, PAGE, Weights, wait_until
from harness.weights import spans

WEIGHTS = Weights(EXTENT)
SPOT = 21 * MIB + 5
CHANGED = WEIGHTS.flipped(SPOT)
HEADER = 4 * KIB + 96  # no model's weights start on a page of its file
AT_REST = 3.1  # seconds after its last change, from which a file is trusted
TRUSTED_FILE_SYSTEMS = ("ext2/ext3", "xfs", "btrfs", "f2fs", "overlayfs")
MAPPINGS = {
    "shared": (mmap.MAP_SHARED, mmap.PROT_READ),  # llama.cpp
    "private": (mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE),  # safetensors
    "writing": (mmap.MAP_SHARED, mmap.PROT_READ | mmap.PROT_WRITE),
}


# In the worker


def map_file(gpu, path, kind, offset=0, size=HEADER + WEIGHTS.size, at=0):
    """Returns the mapping's address."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_int64
    libc.mmap.argtypes = [ctypes.c_int64] * 6
    flags, protection = MAPPINGS[kind]
    fixed = 0x10 if at else 0
    with open(path, "r+b" if kind == "writing" else "rb") as file:
        address = libc.mmap(at, size, protection, flags | fixed, file.fileno(), offset)
    assert address > 0
    return address


def change(gpu, source):
    ctypes.memmove(source + SPOT, CHANGED.read(SPOT, 1), 1)


def touch(gpu, source):
    ctypes.string_at(source, WEIGHTS.size)


def touched_pages(gpu, source):
    """The pages of the weights whose middle the process has touched, by its page tables."""
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        middles = range(source + PAGE // 2, source + WEIGHTS.size, PAGE)
        entries = [os.pread(pagemap.fileno(), 8, at // mmap.PAGESIZE * 8) for at in middles]
    return {page for page, entry in enumerate(entries) if struct.unpack("Q", entry)[0] >> 63}


# In the test


def write(path, weights):
    with path.open("wb") as file:
        file.write(bytes(HEADER))
        file.writelines(weights.read(*piece) for piece in spans(0, weights.size, 512 * KIB))
    return path


def wait_at_rest(path):
    wait_until(lambda: time.time() - path.stat().st_ctime > AT_REST, f"{path} to be at rest")
    return path


@pytest.fixture
def folder():
    """Not in the usual temporary folder, which may be a tmpfs."""
    path = Path(tempfile.mkdtemp(prefix="verify-file-", dir=BUILD / "tests"))
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", path], text=True, timeout=10).strip()
    try:
        if kind not in TRUSTED_FILE_SYSTEMS:
            pytest.skip(f"files on {kind} are always read")
        yield path
    finally:
        shutil.rmtree(path)


@pytest.fixture
def model(folder):
    return wait_at_rest(write(folder / "model of a name with spaces", WEIGHTS))


def opener(host, path, kind="shared", verify="file"):
    """A worker that has the file's weights mapped at its `source`."""
    worker = host.worker(verify=verify, log="debug")
    worker.source = worker.run(map_file, path, kind) + HEADER
    return worker


def load(worker, expected, pieces=None):
    address = worker.allocate(expected.size)
    for offset, size in pieces or [(0, expected.size)]:
        worker.call("cuMemcpyHtoD_v2", address + offset, worker.source + offset, size)
    worker.commit()
    worker.verify(address, expected)
    return worker


def was_read(worker):
    return bool(worker.run(touched_pages, worker.source))


def assert_unread(worker, expected=WEIGHTS):
    load(worker, expected)
    assert worker.counters().skipped_bytes == worker.counters().shared_bytes == expected.size
    assert not was_read(worker), worker.lines("VERIFY")


@pytest.mark.parametrize("kind", ["shared", "private"])
def test_a_replica_and_a_restart_read_nothing(host, model, kind):
    first = load(opener(host, model, kind), WEIGHTS)
    assert len(first.run(touched_pages, first.source)) == WEIGHTS.size // PAGE
    replica = opener(host, model, kind)
    assert_unread(replica)
    first.kill()
    replica.kill()
    assert_unread(opener(host, model, kind))


def test_pages_where_uploads_meet_are_not_read(host, model):
    pieces = spans(0, WEIGHTS.size, 20 * MIB + 300 * KIB + 3)
    load(opener(host, model), WEIGHTS, pieces)
    replica = load(opener(host, model), WEIGHTS, pieces)
    assert replica.counters().skipped_bytes == WEIGHTS.size
    assert not was_read(replica)


def load_with_middle(worker, middle):
    """Two uploads from the file, and between them in one page 8 bytes from elsewhere."""
    address, resume = worker.allocate(WEIGHTS.size), SPOT + 8
    worker.call("cuMemcpyHtoD_v2", address, worker.source, SPOT)
    expected = middle(worker, address + SPOT)
    worker.call("cuMemcpyHtoD_v2", address + resume, worker.source + resume, WEIGHTS.size - resume)
    worker.was_read = was_read(worker)
    worker.commit()
    worker.verify(address, expected)
    return worker


def padding(byte):
    return lambda worker, at: worker.fill(at, 8, byte) or WEIGHTS.filled(SPOT, 8, byte)


def tensor(data):
    return lambda worker, at: worker.write(at, data) or WEIGHTS.patched(SPOT, data)


@pytest.mark.parametrize(
    "middles",
    [(padding(0), padding(1)), (tensor(b"the same"), tensor(b"an other"))],
    ids=["a fill", "a small tensor"],
)
def test_what_else_is_in_such_a_page_has_to_be_the_same_too(host, model, middles):
    same, other = middles
    load_with_middle(opener(host, model), same)
    replica = load_with_middle(opener(host, model), same)
    assert not replica.was_read and replica.counters().skipped_bytes == WEIGHTS.size
    load_with_middle(opener(host, model), other)


def test_a_piece_that_was_not_read_outlasts_its_file(host, model):
    pieces = [(0, SPOT), (SPOT, WEIGHTS.size - SPOT)]
    load(opener(host, model), WEIGHTS, pieces)
    replica = opener(host, model)
    address = replica.allocate(WEIGHTS.size)
    replica.call("cuMemcpyHtoD_v2", address, replica.source, SPOT)
    assert not was_read(replica)
    write(model, Weights(WEIGHTS.size, seed=5))
    replica.verify(address, WEIGHTS, pieces[:1])


def test_a_private_mapping_that_was_only_read_is_trusted(host, model):
    load(opener(host, model), WEIGHTS)
    replica = opener(host, model, "private")
    replica.run(touch, replica.source)
    load(replica, WEIGHTS)
    assert replica.counters().skipped_bytes == WEIGHTS.size and not replica.lines("VERIFY")


@pytest.mark.parametrize("settings", [("content", "file"), ("file", "content")])
def test_both_processes_need_the_setting(host, model, settings):
    _, replica = (load(opener(host, model, verify=verify), WEIGHTS) for verify in settings)
    assert was_read(replica) and replica.counters().skipped_bytes == WEIGHTS.size


def test_a_replica_that_had_to_read_spares_the_next(host, model):
    load(opener(host, model, verify="content"), WEIGHTS)
    load(opener(host, model), WEIGHTS)
    assert_unread(opener(host, model))


def test_weights_that_have_left_the_pool_are_copied_and_shared_again(host, model):
    host.start_keeper()
    load(opener(host, model), WEIGHTS).kill()
    host.wait_pool(idle_bytes=WEIGHTS.size)
    host.cli("evict")
    again = load(opener(host, model), WEIGHTS)
    assert again.counters().uploaded_bytes == again.counters().shared_bytes == WEIGHTS.size


def replace(path):
    other = write(path.with_name("other"), CHANGED)
    shutil.copystat(path, other)
    other.rename(path)


def rewrite(path):
    before = path.stat()
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), CHANGED.read(SPOT, 1), HEADER + SPOT)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("alter", [replace, rewrite])
def test_a_changed_file_with_its_old_size_and_mtime_is_read(host, model, alter):
    load(opener(host, model), WEIGHTS)
    mtime = model.stat().st_mtime_ns
    alter(model)
    assert model.stat().st_mtime_ns == mtime
    load(opener(host, model), CHANGED)
    load(opener(host, wait_at_rest(model)), CHANGED)
    assert_unread(opener(host, model), CHANGED)


def test_an_old_mapping_teaches_nothing_about_the_file_that_took_its_name(host, model):
    old = opener(host, model)
    replace(model)
    # The name that the kernel now gives the old mapping.
    decoy = wait_at_rest(write(Path(f"{model} (deleted)"), CHANGED))
    assert load(old, WEIGHTS).lines("deleted or replaced")
    for path in (model, decoy):
        load(opener(host, path), CHANGED)


def test_a_deleted_file_is_read(host, model):
    load(opener(host, model), WEIGHTS)
    replica = opener(host, model)
    model.unlink()
    load(replica, WEIGHTS)
    assert was_read(replica) and replica.counters().skipped_bytes == WEIGHTS.size


@pytest.mark.parametrize("changer", ["first", "replica"])
def test_a_change_through_a_private_mapping_stays_with_its_process(host, model, changer):
    for role in ("first", "replica", "third"):
        worker = opener(host, model, "private")
        if role == changer:
            worker.run(change, worker.source)
        load(worker, CHANGED if role == changer else WEIGHTS)


def test_a_process_that_writes_through_its_own_shared_mapping_is_read(host, model):
    load(opener(host, model), WEIGHTS)
    replica = opener(host, model, "writing")
    replica.run(change, replica.source)
    assert load(replica, CHANGED).lines("writes to the file")


def assert_sees_a_write_through_a_mapping(host, path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        # The kernel dates only the first write to a page, until the page is written back.
        mapping[HEADER + SPOT] = WEIGHTS.read(SPOT, 1)[0]
        load(opener(host, wait_at_rest(path)), WEIGHTS)
        mapping[HEADER + SPOT] = CHANGED.read(SPOT, 1)[0]
        return load(opener(host, wait_at_rest(path)), CHANGED)


def test_a_write_through_another_process_s_shared_mapping_is_seen(host, folder):
    assert_sees_a_write_through_a_mapping(host, write(folder / "model", WEIGHTS))


def test_a_file_in_memory_is_always_read(host):
    if shutil.disk_usage("/dev/shm").free < 2 * WEIGHTS.size:
        pytest.skip("/dev/shm is too small")
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        replica = assert_sees_a_write_through_a_mapping(host, write(Path(file.name), WEIGHTS))
    assert replica.lines("file system")


def test_a_file_that_has_just_changed_is_not_remembered(host, model):
    first = opener(host, model)
    ahead = first.allocate(WEIGHTS.size)
    os.utime(model)
    first.call("cuMemcpyHtoD_v2", ahead, first.source, WEIGHTS.size)
    assert first.lines("has just changed")
    first.commit()
    assert was_read(load(opener(host, wait_at_rest(model)), WEIGHTS))


def test_a_window_that_moves_over_the_file_is_followed(host, model):
    """Each part is mapped at the same address, and the replica puts them in the other order."""
    half = WEIGHTS.size // 2
    for order in ((0, half), (half, 0)):
        worker, window = host.worker(verify="file"), 0
        address = worker.allocate(WEIGHTS.size)
        for to, start in zip((address, address + half), order, strict=True):
            window = worker.run(map_file, model, "shared", start, HEADER + half, window)
            worker.call("cuMemcpyHtoD_v2", to, window + HEADER, half)
            assert worker.read(to + MIB, KIB) == WEIGHTS.read(start + MIB, KIB)
        worker.commit()
