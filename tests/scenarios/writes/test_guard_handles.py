"""What is known of a kernel follows it under each of its handles, and no handle that is reused."""

import ctypes

import pytest
from harness import MIB, Weights
from harness.driver import invoke, words
from harness.paths import KERNELS

from .engine import cost, launch_in_product

WEIGHTS = Weights(32 * MIB)
CHANGED = WEIGHTS.filled(0, 8, 0)


def reload_module(gpu, path):
    """Puts the module in that file in the place of the harness's own."""
    gpu.function("checksum")
    key = (gpu.context, None)
    gpu.cuda.cuModuleUnload(gpu.modules[key])
    gpu.modules[key] = gpu.cuda.get("cuModuleLoad", bytes(path))


def read_and_settle(worker):
    assert worker.checksum(worker.address, WEIGHTS.size) == WEIGHTS.checksum()
    assert worker.commit() == WEIGHTS.size
    return worker.counters().trials


def test_a_module_from_a_file_is_known_by_its_contents(host):
    worker = host.replica(WEIGHTS)
    assert read_and_settle(worker) == 1
    path = host.root / "module.ptx"
    for trials, text in ((1, KERNELS.read_text()), (2, KERNELS.read_text() + "// another\n")):
        path.write_text(text)
        worker.run(reload_module, path)
        assert read_and_settle(worker) == trials


def test_a_writer_loaded_after_a_proven_reader_is_tried(host):
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    read_and_settle(worker)
    worker.run(reload_module, KERNELS)
    worker.launch("store", worker.address, 1, 0)
    worker.verify(worker.address, CHANGED)
    neighbour.verify(neighbour.address, WEIGHTS)


def use_library(gpu, text, way):
    """Makes the harness's kernels those of a library, by one of the ways that runtimes take."""
    gpu.function("checksum")
    library = gpu.get("cuLibraryLoadData", text.encode(), None, None, 0, None, None, 0)

    def function(name, ptx=None):
        if way == "module":
            module = gpu.get("cuLibraryGetModule", library)
            return gpu.get("cuModuleGetFunction", module, name.encode())
        kernel = gpu.get("cuLibraryGetKernel", library, name.encode())
        return gpu.get("cuKernelGetFunction", kernel) if way == "function" else kernel

    gpu.function = function


@pytest.mark.parametrize("way", ["kernel", "function", "module"])
def test_a_proof_passes_between_equal_libraries_only(host, way):
    host.replica(WEIGHTS)
    for trials, comment in ((1, ""), (0, ""), (1, "// another\n")):
        worker = host.replica(WEIGHTS)
        worker.run(use_library, KERNELS.read_text() + comment, way)
        assert read_and_settle(worker) == trials


def captured(gpu, launch):
    stream = gpu.stream()
    gpu.begin_capture(stream)
    launch(stream)
    return gpu.end_capture(stream)


def replay_a_reader(gpu, address, edit):
    total = gpu.allocate_pinned(8)
    graph = captured(gpu, lambda s: gpu.launch("checksum", address, 1, total, stream=s))
    executable = gpu.instantiate(graph)
    if edit is not None:
        node, read = ctypes.c_uint64(), ctypes.create_string_buffer(128)
        gpu.call("cuGraphGetNodes", graph, ctypes.byref(node), gpu.keep(words(1)))
        gpu.call(f"cuGraphKernelNodeGetParams{edit}", node, read)
        gpu.call(f"cuGraphExecKernelNodeSetParams{edit}", executable, node, read)
    gpu.replay(executable)
    return gpu.peek(total)


@pytest.mark.parametrize("edit", [None, "", "_v2"], ids=["captured", "old edit", "edit"])
@pytest.mark.parametrize("way", ["kernel", "function"])
def test_a_graphs_node_is_the_kernel_that_the_warm_up_proved(host, way, edit):
    """The driver names the node's kernel by two handles, and the program has used only one."""
    _, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    worker.run(use_library, KERNELS.read_text(), way)
    read_and_settle(worker)
    warm = cost(worker)
    first = int.from_bytes(WEIGHTS.read(0, 8), "little")
    assert worker.run(replay_a_reader, worker.address, edit) == first
    assert cost(worker) == warm


def replay_a_product(gpu, address, route):
    cell = gpu.allocate_pinned(8)
    product = ("cublasSgemm_v2", (address, cell, cell), "checksum", address, 1, cell)
    graph = first = captured(gpu, lambda s: launch_in_product(gpu, *product, stream=s))
    if route == "cloned":
        graph = gpu.get("cuGraphClone", first)
    elif route == "a child":
        graph = gpu.get("cuGraphCreate", 0)
        gpu.get("cuGraphAddChildGraphNode", graph, 0, 0, first)
    elif route == "captured twice":
        graph = captured(gpu, lambda s: launch_in_product(gpu, *product, stream=s))
    if graph != first:
        gpu.call("cuGraphDestroy", first)
    executable = gpu.instantiate(graph)
    gpu.call("cuGraphDestroy", graph)
    gpu.replay(executable)


@pytest.mark.parametrize("route", ["captured", "cloned", "a child", "captured twice"])
def test_what_cublas_said_of_a_librarys_kernel_holds_in_every_graph_of_it(host, route):
    _, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    worker.run(use_library, KERNELS.read_text(), "kernel")
    worker.run(replay_a_product, worker.address, route)
    assert cost(worker) == (0, 0)


class HeapFigures(ctypes.Structure):
    _fields_ = [("words", ctypes.c_size_t * 10)]


def heap_after_captures(gpu, address, count, fail):
    """Each capture has a product with hundreds of addresses that no earlier one had."""
    stream, cell = gpu.stream(), gpu.allocate_pinned(8)
    for start in range(address, address + count * 4000, 4000):
        gpu.begin_capture(stream)
        packed = ("store_packed", 0, words(*range(start, start + 4000, 8)))
        launch_in_product(gpu, "cublasSgemm_v2", (cell, cell, cell), *packed, stream=stream)
        if fail:
            assert invoke(gpu.cuda.library.cuStreamSynchronize, stream)
            assert invoke(gpu.cuda.library.cuStreamEndCapture, stream, gpu.keep(bytes(8)))
        else:
            gpu.call("cuGraphDestroy", gpu.end_capture(stream))
    measure = ctypes.CDLL(None).mallinfo2
    measure.restype = HeapFigures
    return measure().words[7]  # bytes in use


@pytest.mark.parametrize("fail", [False, True], ids=["destroyed", "failed"])
def test_what_cublas_said_is_freed_with_the_graph(host, fail):
    worker = host.replica(WEIGHTS)
    before = worker.run(heap_after_captures, worker.address, 5, fail)
    after = worker.run(heap_after_captures, worker.address + MIB, 200, fail)
    assert after - before < MIB  # they would take 10 MiB


def replay_once(gpu, *launch):
    stream = gpu.stream()
    gpu.begin_capture(stream)
    gpu.launch(*launch, stream=stream)
    executable = gpu.instantiate(gpu.end_capture(stream))
    gpu.replay(executable, stream)
    gpu.synchronize(stream)
    gpu.cuda.cuGraphExecDestroy(executable)


def test_a_writing_graph_made_after_a_reading_one_is_tried(host):
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    read_and_settle(worker)
    worker.run(replay_once, "checksum", worker.address, 1, worker.allocate_pinned(8))
    assert worker.counters().shared_bytes == WEIGHTS.size
    worker.run(replay_once, "store", worker.address, 1, 0)
    worker.verify(worker.address, CHANGED)
    neighbour.verify(neighbour.address, WEIGHTS)
