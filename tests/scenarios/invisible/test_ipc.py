"""Legacy IPC, which the driver refuses for the memory that we hand out."""

import ctypes
import os
import signal
import time

import pytest
from harness import DEADLINE, EXTENT, MIB, Result, wait_until
from harness.driver import words
from harness.process import descriptors

from .compare import (
    AROUND_THE_BOUNDARY,
    INVALID_CONTEXT,
    INVALID_HANDLE,
    MAPPED_SIZE,
    SMALL,
    STATES,
    WEIGHTS,
    attempt,
    attribute,
    bare_twin,
    code,
    in_state,
    output,
)

LAZY_PEER_ACCESS = 1
IMPORT = "cuMemImportFromShareableHandle"


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def export(gpu, address):
    handle = Handle()
    gpu.call("cuIpcGetMemHandle", ctypes.byref(handle), address)
    return bytes(handle)


def open_handle(gpu, handle, flags=LAZY_PEER_ACCESS, symbol="cuIpcOpenMemHandle_v2"):
    return attempt(gpu.get, symbol, Handle.from_buffer_copy(handle), flags)


def converse(exporter, importer):
    """Each side changes the memory, by copy and by kernel, and the other sees it."""
    address = exporter.address
    handle = exporter.run(export, address + EXTENT)
    opened = importer.run(open_handle, handle)
    exporter.upload(address, WEIGHTS, AROUND_THE_BOUNDARY)
    exporter.synchronize()
    importer.verify(opened, WEIGHTS, AROUND_THE_BOUNDARY)
    importer.launch("store", opened + EXTENT - 8, 2, 0)
    importer.write(opened + EXTENT + 8, bytes(8))
    importer.synchronize()
    exporter.launch("store", address + EXTENT + 16, 1, 0)
    exporter.synchronize()
    for worker, base in ((exporter, address), (importer, opened)):
        worker.verify(base, WEIGHTS.filled(EXTENT - 8, 32, 0), AROUND_THE_BOUNDARY)
    names = ("range_size", "memory_type", "device_ordinal", "is_legacy_ipc_capable")
    return {
        "same handle": exporter.run(export, address) == handle,
        "start": importer.run(attribute, "range_start", opened + EXTENT) - opened,
        "attributes": [importer.run(attribute, name, opened + EXTENT) for name in names],
        "opened by the exporter": exporter.run(open_handle, handle),
        "opened again": importer.run(open_handle, handle, 1, "cuIpcOpenMemHandle") == opened,
        "bad flags": importer.run(open_handle, handle, 8),
        "exported again": importer.run(code, "cuIpcGetMemHandle", bytes(64), opened),
        "freed": importer.run(code, "cuMemFree_v2", opened),
        "closed inside": importer.run(code, "cuIpcCloseMemHandle", opened + 8),
        "closed": [importer.run(code, "cuIpcCloseMemHandle", opened) for _ in range(3)],
    }


@pytest.mark.parametrize("state", [*STATES, "without a keeper"])
def test_two_processes_use_one_allocation(host, state):
    bare = bare_twin(host, "deferred"), host.worker(preload=False)
    expected = converse(*bare)
    assert expected["closed"] == [0, 0, 1]
    assert expected["opened by the exporter"] == f"error {INVALID_CONTEXT}"
    bare[0].kill()
    options = {"keeper": "external"} if state == "without a keeper" else {}
    neighbour = None if options else in_state(host, "shared")
    exporter = in_state(host, state, **options)
    assert converse(exporter, host.worker(**options)) == expected
    assert exporter.commit() == 0 and exporter.counters().private_bytes == MAPPED_SIZE
    if neighbour:
        neighbour.verify(neighbour.address, WEIGHTS, AROUND_THE_BOUNDARY)
    else:
        assert host.keeper() is None


def test_exported_weights_stay_out_of_the_pool_and_the_importer_stays_connected(host):
    exporter, importer = host.worker(), host.worker()
    address = exporter.allocate(SMALL.size)
    opened = importer.run(open_handle, exporter.run(export, address))
    importer.upload(opened, SMALL)
    importer.synchronize()
    exporter.mark_weights(address, SMALL.size)
    assert (exporter.commit(), importer.commit(), host.pool()["pool_bytes"]) == (0, 0, 0)
    exporter.fill(address, 8, 0)
    exporter.synchronize()
    importer.verify(opened, SMALL.filled(0, 8, 0))
    host.wait_used(SMALL.size)


def test_weights_that_only_the_exporter_still_maps_can_be_exported(host):
    writer, exporter = host.replica(SMALL), host.replica(SMALL)
    writer.kill()
    host.wait_pool(saved_bytes=0)
    importer = host.worker()
    importer.verify(importer.run(open_handle, exporter.run(export, exporter.address)), SMALL)


@pytest.mark.parametrize("preload", [False, True], ids=["bare", "preloaded"])
@pytest.mark.parametrize("end", ["freed", "killed"])
def test_a_handle_dies_with_its_allocation_and_the_memory_with_its_last_user(host, preload, end):
    host.require_simulator("NVIDIA leaves this undefined")
    exporter, importer, late = host.workers(3, preload=preload)
    address = exporter.load(SMALL)
    exporter.synchronize()
    handle = exporter.run(export, address)
    opened = importer.run(open_handle, handle)
    exporter.free(address) if end == "freed" else exporter.kill()
    assert late.run(open_handle, handle) == f"error {INVALID_HANDLE}"
    importer.verify(opened, SMALL)
    importer.call("cuIpcCloseMemHandle", opened)
    host.wait_used(0)


def test_ranks_open_each_others_buffers_at_once(host):
    """As vLLM's all-reduce does, with a buffer of each rank's on every GPU."""
    host.configure(gpus=2)
    ranks = [host.worker(index % 2, model=f"rank {index}") for index in range(4)]
    buffers = [rank.allocate(SMALL.size + 2 * MIB * index) for index, rank in enumerate(ranks)]
    handles = [rank.run(export, buffer) for rank, buffer in zip(ranks, buffers, strict=True)]
    calls = [
        (index, rank, rank.start.run(open_handle, handle))
        for index, rank in enumerate(ranks)
        for handle in handles[index + 1 :] + handles[:index]
    ]
    for index, rank, call in calls:
        rank.launch("store", call.result() + 8 * index, 1, index + 1)
        rank.synchronize()
    for owner, (rank, buffer) in enumerate(zip(ranks, buffers, strict=True)):
        assert rank.read(buffer, 32) == words(*(0 if i == owner else i + 1 for i in range(4)))


def test_the_drivers_own_handles_pass_in_both_directions(host):
    bare, worker = host.worker(preload=False), host.worker()
    theirs, small = bare.load(SMALL), worker.allocate(MIB)
    worker.write(small, b"weights")
    bare.synchronize()
    worker.synchronize()
    opened = worker.run(open_handle, bare.run(export, theirs))
    worker.verify(opened, SMALL)
    worker.call("cuIpcCloseMemHandle", opened)
    assert bare.read(bare.run(open_handle, worker.run(export, small)), 7) == b"weights"


def test_a_process_without_the_preload_cannot_open_our_handle(host):
    worker = host.worker()
    handle = worker.run(export, worker.allocate(SMALL.size))
    assert host.worker(preload=False).run(open_handle, handle).startswith("error")


def test_a_damaged_handle_is_refused_and_leaves_nothing(host):
    exporter, importer = host.workers(2)
    address = exporter.load(SMALL)
    exporter.synchronize()
    handle = exporter.run(export, address)
    for index in range(0, 64, 3):
        damaged = bytearray(handle)
        damaged[index] ^= 0x40
        assert str(importer.run(open_handle, bytes(damaged))).startswith("error"), index
    importer.call("cuCtxSetCurrent", None)
    assert importer.run(open_handle, handle) == f"error {INVALID_CONTEXT}"
    importer.join_context()
    importer.verify(importer.run(open_handle, handle), SMALL)


def open_into_nothing(gpu, handle):
    wrong = Handle.from_buffer_copy(handle)
    return [code(gpu, "cuIpcOpenMemHandle_v2", target, wrong, 1) for target in (None, output())]


def test_opening_and_closing_leaves_no_descriptor_and_a_reset_closes(host):
    exporter, importer = host.workers(2)
    address = exporter.allocate(WEIGHTS.size)
    handle = exporter.run(export, address)

    def cycle():
        importer.call("cuIpcCloseMemHandle", importer.run(open_handle, handle))
        return [len(descriptors(worker.pid)) for worker in (exporter, importer)]

    first = cycle()
    for _ in range(20):
        cycle()
    wait_until(lambda: all(a <= b for a, b in zip(cycle(), first, strict=True)), "no growth")
    assert importer.run(open_into_nothing, handle) == [Result.INVALID_VALUE, Result.SUCCESS]
    importer.call("cuDevicePrimaryCtxReset_v2", 0)
    exporter.free(address)
    host.wait_used(0)


def test_another_network_namespace_is_told_why_it_cannot_open(host):
    exporter = host.worker()
    handle = exporter.run(export, exporter.allocate(SMALL.size))
    importer = host.worker(prefix=host.require_namespaces("--net"))
    assert importer.run(open_handle, handle) == f"error {INVALID_HANDLE}"
    assert importer.lines("IPC handle.*network namespace")


def change_user(gpu, user):
    os.seteuid(user)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be two users")
def test_another_user_may_not_open(host):
    host.require_simulator("changes user after cuInit")
    exporter, importer = host.workers(2)
    handle = exporter.run(export, exporter.allocate(SMALL.size))
    importer.call("cuIpcCloseMemHandle", importer.run(open_handle, handle))
    exporter.run(change_user, 1001)
    importer.run(change_user, 1002)
    assert importer.run(open_handle, handle) == f"error {INVALID_HANDLE}"
    assert importer.lines("IPC handle.*same user")


def test_a_stale_word_does_not_back_the_range_that_an_open_is_about_to_map(host):
    exporter, importer = host.worker(), host.worker()
    handle = exporter.run(export, exporter.load(SMALL))
    importer.allocate(SMALL.size)
    stale, cell = importer.allocate(SMALL.size), importer.allocate_pinned(8)
    importer.free(stale)
    importer.launch("store", cell, 1, stale)
    exporter.signal(signal.SIGSTOP)
    exporter.wait_stopped()
    opening = importer.on("opener").start.run(open_handle, handle)
    assert not opening.done(timeout=0.5)
    importer.launch("store", cell, 1, stale)
    exporter.signal(signal.SIGCONT)
    assert opening.result() == stale, "the test needs the open to reuse those addresses"
    importer.verify(stale, SMALL)
    host.wait_used(2 * SMALL.size)


def fork_a_child_that_stays(_):
    if not os.fork():
        os.closerange(0, 3)
        time.sleep(10 * DEADLINE)
        os._exit(0)


def test_a_child_that_is_forked_during_an_open_keeps_no_memory(host):
    exporter, importer = host.worker(), host.worker(sim={"delay": f"{IMPORT}:2:1000"})
    address = exporter.allocate(2 * EXTENT)
    opening = importer.on("opener").start.run(open_handle, exporter.run(export, address))
    wait_until(lambda: host.driver_statistics(importer)["calls"].get(IMPORT, 0) >= 2, "the import")
    importer.run(fork_a_child_that_stays)
    importer.call("cuIpcCloseMemHandle", opening.result())
    exporter.free(address)
    host.wait_used(0)
