"""Kernels that get their operands as tensor maps, as CUTLASS's do from Hopper on."""

import ctypes

import pytest
from harness import MIB, Weights
from harness.driver import words

from .engine import cost, load_tensors

WEIGHTS = Weights(32 * MIB)
HALF = WEIGHTS.size // 2
TENSORS = [(0, HALF), (HALF, HALF)]
MODULE = """.version 8.0
.target sm_90
.address_size 64
.visible .entry store_mapped(.param .align 64 .b8 params[192]) { ret; }
.visible .entry gemm(.param .align 64 .b8 params[512]) { ret; }
"""

each_format = pytest.mark.parametrize("hidden", [0, 1], ids=["plain", "hidden"])
each_way = pytest.mark.parametrize("graph", [False, True], ids=["eager", "in a graph"])


def replica(host, hidden):
    worker = host.worker(sim={"hidden_maps": hidden})
    worker.address = worker.run(load_tensors, WEIGHTS, TENSORS)
    assert worker.commit() == WEIGHTS.size
    return worker


def tensor_map(gpu, address, tile=64, replaced=False):
    at = -(-gpu.keep(bytes(192)) // 64) * 64
    first = gpu.allocate(256) if replaced else address
    shape = (words(HALF), words(0), words(tile), words(1))
    gpu.call("cuTensorMapEncodeTiled", at, 0, 1, first, *shape, 0, 0, 0, 0)
    if replaced:
        gpu.call("cuTensorMapReplaceAddress", at, address)
    return ctypes.string_at(at, 128)


def launch(gpu, graph, kernel, parameter):
    stream = gpu.stream()
    gpu.function(kernel, MODULE)
    if graph:
        gpu.begin_capture(stream)
    gpu.launch(kernel, parameter, stream=stream, ptx=MODULE)
    if graph:
        gpu.replay(gpu.instantiate(gpu.end_capture(stream)), stream)
    gpu.synchronize()


@each_way
@each_format
def test_an_operand_in_two_maps_stays_shared_for_one_trial(host, hidden, graph):
    _, worker = replica(host, hidden), replica(host, hidden)
    for offset, _ in TENSORS:
        at = worker.address + offset
        maps = [worker.run(tensor_map, at, tile) for tile in (64, 128)]
        # Some kernels get the plain address as well.
        worker.run(launch, graph, "gemm", b"".join(maps).ljust(504, b"\0") + words(at))
    assert worker.counters().shared_bytes == WEIGHTS.size
    assert cost(worker)[0] == 1
    host.wait_used(WEIGHTS.size)


def test_a_plain_pointer_that_comes_twice_is_doubted_though_it_has_a_map(host):
    _, worker = replica(host, 0), replica(host, 0)
    worker.run(tensor_map, worker.address)
    worker.launch("add_arrays", worker.address, worker.address, 0)
    assert worker.counters().shared_bytes == HALF


@each_way
@each_format
@pytest.mark.parametrize("replaced", [False, True], ids=["encoded", "replaced"])
def test_a_store_through_a_map_changes_that_process_alone(host, hidden, graph, replaced):
    neighbour, worker = replica(host, hidden), replica(host, hidden)
    expected = WEIGHTS
    for offset, _ in TENSORS:
        target = worker.run(tensor_map, worker.address + offset, 64, replaced)
        worker.run(launch, graph, "store_mapped", target.ljust(192, b"\0"))
        expected = expected.filled(offset, 8, 0)
        worker.verify(worker.address, expected)
    neighbour.verify(neighbour.address, WEIGHTS)
