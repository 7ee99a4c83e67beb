"""Drivers from CUDA 11.8 on. A call that one lacks turns off only what needs it."""

import struct

import pytest
from harness import BUILD, MIB, Result, wait_until
from harness.driver import words
from harness.mappings import load_segment

from .compare import ATTRIBUTE, SMALL, code

VERSIONS = [11080, 12000, 12010, 12030, 12040, 12080, 13000, 13050]
FIRST_WITH_PARAMETER_LAYOUTS = 12040
# The simulator with calls from after CUDA 13.0.
NEWER = {
    "env": {"LD_LIBRARY_PATH": BUILD / "tests/loader/odd"},
    "sim": {"driver_version": 13050},
}


def use_everything(gpu):
    """Returns the address of weights, and what reading them in several ways gave."""
    stream, total = gpu.stream(), gpu.allocate_pinned(8)
    address = gpu.get("cuMemAllocAsync", SMALL.size, stream)
    gpu.upload(address, SMALL, stream=stream)
    gpu.commit()
    gpu.begin_capture(stream)
    gpu.launch("checksum", address, SMALL.size // 8, total, stream=stream)
    gpu.replay(gpu.instantiate(gpu.end_capture(stream)), stream)
    other = gpu.allocate(4 * MIB)
    gpu.call("cuPointerSetAttribute", struct.pack("i", 1), ATTRIBUTE["sync_memops"], other)
    gpu.call("cuIpcGetMemHandle", bytes(64), other)
    gpu.free(other)
    return address, [gpu.peek(total), gpu.checksum(address, SMALL.size)]


@pytest.mark.parametrize("version", VERSIONS)
def test_replicas_share_and_compute_on_every_driver(host, version):
    host.configure(driver_version=version)
    loads = []
    guard = "on" if version >= FIRST_WITH_PARAMETER_LAYOUTS else "off"
    for worker in host.workers(2, guard=guard):
        address, sums = worker.run(use_everything)
        assert sums == [SMALL.checksum()] * 2 and worker.commit() == SMALL.size
        assert not worker.lines("stays private")
        loads.append((worker, address))
    host.wait_one_copy(SMALL, *loads)
    worker.fill(address, 8, 0)
    if version >= FIRST_WITH_PARAMETER_LAYOUTS:
        loads[0][0].launch("store", loads[0][1] + 8, 1, 0)
        loads[0][0].verify(loads[0][1], SMALL.filled(8, 8, 0))
    worker.verify(address, SMALL.filled(0, 8, 0))


def test_by_default_nothing_is_shared_where_kernels_cannot_be_guarded(host):
    host.configure(driver_version=12030)
    for worker in host.workers(2):
        address = worker.share(SMALL)
        worker.launch("store", address + 8, 1, 0)
        worker.verify(address, SMALL.filled(8, 8, 0))
        assert len(worker.lines("before CUDA 12.4.*WEIGHTPOOL_GUARD=off.*stays private")) == 1
        wait_until(lambda w=worker: "12.4" in str(host.row(w)), "the reason in status")


def write_with_attributes(gpu, address, dimensions, suffix):
    source, stream, in_order, pointer = gpu.allocate_pinned(8), gpu.stream(), 1, 1
    if dimensions == 1:
        arguments = ("cuMemcpyWithAttributesAsync", address, source, 8, words(in_order, 0, 0))
    else:
        copy = words(pointer, source, 0, 0, 0, pointer, address, 0, 0, 0, 8, 1, 1, in_order)
        arguments = ("cuMemcpy3DWithAttributesAsync", copy, 0)
    gpu.call(arguments[0] + suffix, *arguments[1:], stream)
    gpu.synchronize()


@pytest.mark.parametrize(("dimensions", "suffix"), [(1, ""), (3, "_ptsz")])
def test_a_copy_with_attributes_changes_that_process_alone(host, dimensions, suffix):
    neighbour, worker = host.replica(SMALL, **NEWER), host.replica(SMALL, **NEWER)
    worker.run(write_with_attributes, worker.address, dimensions, suffix)
    worker.verify(worker.address, SMALL.filled(0, 8, 0))
    neighbour.verify(neighbour.address, SMALL)


def test_a_recapture_is_a_capture(host):
    worker = host.worker(**NEWER)
    stream, graph = worker.stream(), worker.get("cuGraphCreate", 0)
    worker.load(SMALL)
    worker.call("cuStreamBeginRecaptureToGraph", stream, 0, graph, None, None)
    assert worker.commit() < 0
    assert worker.end_capture(stream) == graph and worker.commit() == SMALL.size


UNSEEN_WRITERS = {
    "cuStreamBeginCaptureToCig": lambda address: (2, None),
    "cuFabricCpyBatchAsync": lambda address: (0, None, 0, 2),
    "cuMulticastBindAddr_v2": lambda address: (0, 0, 0, address, SMALL.size, 0),
    "cuLogicalEndpointBindAddr": lambda address: (0, 0, 0, address, SMALL.size, 0),
}


@pytest.mark.parametrize("call", UNSEEN_WRITERS)
def test_memory_is_private_before_a_call_whose_writes_no_hook_sees(host, call):
    worker = host.replica(SMALL, **NEWER)
    assert worker.run(code, call, *UNSEEN_WRITERS[call](worker.address)) == Result.NOT_SUPPORTED
    assert worker.counters().shared_bytes == 0 and worker.commit() == 0
    assert bool(worker.lines(call)) == ("Bind" not in call)
    worker.verify(worker.address, SMALL)


@pytest.mark.parametrize("call", ["cuMulticastBindMem_v2", "cuLogicalEndpointBindMem"])
def test_a_binding_gets_the_drivers_handle_and_private_memory(host, call):
    worker, half = host.worker(**NEWER), SMALL.size // 2
    address, handles = worker.run(load_segment, SMALL, None, half)
    assert worker.commit() == SMALL.size
    assert worker.run(code, call, 0, 0, 0, handles[0], 0, half, 0) == Result.NOT_SUPPORTED
    assert worker.commit() == half
    worker.verify(address, SMALL)


def test_the_target_of_an_atomic_reduction_is_made_private(host):
    host.require_simulator("it refuses the operation, after we have prepared for it")
    worker, atomic_reduction = host.replica(SMALL), 8
    operation = words(atomic_reduction, 0, worker.address, 1, 0, 0)
    worker.run(code, "cuStreamBatchMemOp_v2", worker.stream(), 1, operation, 0)
    assert worker.counters().detaches == 1
