"""A kernel's name, or the cuBLAS call that launches it, can say what a trial would only guess."""

import ctypes
import os

import pytest
from harness import MIB, Weights
from harness.driver import words

from .engine import (
    CPP_NAMES,
    HOOKED,
    REPORT,
    Work,
    cost,
    launch_cpp,
    launch_in_product,
    slots_in,
)

WEIGHTS = Weights(32 * MIB)
CLEARED = WEIGHTS.filled(0, 8, 0)
PRODUCTS = ["cublasSgemm_v2", "cublasLtMatmul", "cublasSgemm_v2_64"]
BATCHED = ["cublasSgemmBatched", "cublasSgemmBatched_64"]


def test_a_pointer_to_const_needs_no_trial_and_the_trace_says_why(host, neighbour):
    trace = host.root / "trace"
    worker = host.replica(WEIGHTS, trace=trace)
    total = worker.allocate_pinned(8)
    worker.run(launch_cpp, "checksum", worker.address, WEIGHTS.size // 8, total)
    assert worker.peek(total) == WEIGHTS.checksum()
    assert cost(worker) == (0, 0)
    assert slots_in(trace) == [(CPP_NAMES["checksum"], 0, "reads", "const")]


def test_a_bias_that_is_passed_twice_as_const_stays_shared(host, neighbour):
    worker = host.replica(WEIGHTS)
    for _ in range(3):
        worker.run(launch_cpp, "add_arrays", worker.address, worker.address, 0)
    assert cost(worker) == (0, 0)


def test_a_family_that_casts_const_away_is_not_trusted_after_an_update_by_zero(host, neighbour):
    first, second = host.replica(WEIGHTS), host.replica(WEIGHTS)
    first.run(launch_cpp, "add_value", first.address, 1, 0)
    for worker in (first, second):
        worker.commit()
        step = -int.from_bytes(WEIGHTS.read(0, 8), "little") % 2**64
        worker.run(launch_cpp, "add_value", worker.address, 1, step)
        worker.verify(worker.address, CLEARED)


def test_the_output_of_an_element_wise_kernel_is_not_trusted_after_equal_bytes(host, neighbour):
    worker = host.replica(WEIGHTS)
    source = worker.allocate_pinned(8)
    closure = bytes(608) + words(worker.address, source, 0, 0, 0)
    for value in (int.from_bytes(WEIGHTS.read(0, 8), "little"), 0):
        assert worker.commit() == WEIGHTS.size
        worker.poke(source, value)
        worker.run(launch_cpp, "copy_strided", 0, closure)
    worker.verify(worker.address, CLEARED)


def test_stale_words_of_an_element_wise_kernel_leave_the_weights_shared(host, neighbour):
    """As under vLLM, where a multiply carries a matrix product's weights three times over."""
    worker = host.replica(WEIGHTS)
    cell = worker.allocate_pinned(8)
    stale = {384: worker.address, 504: worker.address, 568: worker.address, 616: cell, 624: cell}
    closure = words(*(stale.get(offset, 0) for offset in range(8, 656, 8)))
    for _ in range(3):
        worker.run(launch_cpp, "copy_strided", 0, closure)
        assert worker.counters().shared_bytes == WEIGHTS.size
        worker.memory_info()  # settles
    assert worker.counters().trials == 1


def test_a_struct_that_has_gained_an_output_is_not_taken_for_the_old_one(host, neighbour):
    host.require_simulator("the kernel has no PTX")
    worker = host.replica(WEIGHTS)
    worker.run(launch_fused, words(worker.address, 0, 0, 0))
    assert cost(worker) == (0, 0)
    worker.run(launch_fused, words(*[0] * 8, worker.address, 0))
    worker.verify(worker.address, CLEARED)


def launch_fused(gpu, fusion):
    name = f"_Z7fused{len(fusion)}31ggml_cuda_mm_fusion_args_device"
    entry = f".visible .entry {name}(.param .align 8 .b8 fusion[{len(fusion)}]) {{ ret; }}"
    gpu.launch(name, fusion, ptx=f".version 7.0\n.target sm_70\n.address_size 64\n{entry}\n")
    gpu.synchronize()


def in_product(gpu, graph, *arguments, **keywords):
    stream = gpu.stream()
    if graph:
        gpu.begin_capture(stream)
    launch_in_product(gpu, *arguments, stream=stream, **keywords)
    if graph:
        gpu.replay(gpu.instantiate(gpu.end_capture(stream)), stream)
    gpu.synchronize()


each_way = pytest.mark.parametrize("graph", [False, True], ids=["eager", "in a graph"])


@each_way
@pytest.mark.parametrize("call", PRODUCTS + BATCHED)
def test_the_input_of_a_product_needs_no_trial_however_often_it_comes(host, neighbour, call, graph):
    worker = host.replica(WEIGHTS)
    at, cell = worker.address, worker.allocate_pinned(8)
    worker.run(in_product, graph, call, (at, cell, cell), "add_arrays", at, at, 0)
    assert cost(worker) == (0, 0)
    worker.launch("add_arrays", at, at + 8, 1)
    assert worker.counters().trials == 1, "the contract ends with its call"


@each_way
def test_a_stale_word_in_a_product_whose_outputs_are_all_known_is_ignored(host, neighbour, graph):
    worker = host.replica(WEIGHTS)
    cell = worker.allocate_pinned(8)
    worker.run(in_product, graph, PRODUCTS[0], (cell, cell, cell), "store", cell, 1, worker.address)
    assert cost(worker) == (0, 0)


@each_way
@pytest.mark.parametrize("written", ["output", "workspace"])
@pytest.mark.parametrize("call", PRODUCTS)
def test_what_a_product_writes_is_private_even_in_a_trusted_slot(
    host, neighbour, call, written, graph
):
    worker = host.replica(WEIGHTS)
    at, cell = worker.address, worker.allocate_pinned(8)
    worker.launch("store", at, 0, 0)
    assert worker.commit() == WEIGHTS.size
    operands = (at, cell, at) if written == "output" else (cell, cell, cell)
    workspace = (0, 0) if written == "output" else (at, MIB)
    worker.run(in_product, graph, call, operands, "store", at, 1, 0, workspace=workspace)
    worker.verify(at, CLEARED)


def call_two_versions(gpu, first_scope):
    called = []
    tell = Work(lambda path: called.append(os.path.basename(path).decode()) or 4)
    for version, scope in ((12, first_scope), (13, os.RTLD_LOCAL)):
        assert ctypes.CDLL(str(HOOKED / f"user-{version}.so"), scope).multiply(tell) == 5
    return called


@pytest.mark.parametrize("scope", [os.RTLD_LOCAL, os.RTLD_GLOBAL], ids=["local", "global"])
def test_each_caller_reaches_its_own_version_of_a_hooked_library(host, scope):
    bare, ours = (
        host.worker(None, preload=preload).run(call_two_versions, scope)
        for preload in (False, True)
    )
    assert ours == bare == ["libcublas.so.12", "libcublas.so.13"]


def report_to_libc10(gpu):
    ctypes.CDLL(str(HOOKED / "libc10.so"))
    called = []
    ctypes.CDLL(None)[REPORT](Work(lambda path: called.append(path) or 0), ctypes.c_int64(0))
    return called


def test_pytorchs_report_is_passed_on_outside_the_global_scope(host):
    assert host.worker(None).run(report_to_libc10) == [bytes(HOOKED / "libc10.so")]


def finds(gpu, name):
    return hasattr(ctypes.CDLL(None), name)


@pytest.mark.parametrize("name", ["cublasGemmEx", "cublasLtMatmul", REPORT])
def test_a_hook_does_not_make_its_library_seem_to_be_there(host, name):
    assert not host.worker(None).run(finds, name)
