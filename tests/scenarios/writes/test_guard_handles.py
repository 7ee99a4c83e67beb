"""The driver reuses the handles of unloaded kernels and destroyed graphs. Proofs do not follow."""

import pytest
from harness import MIB, Weights
from harness.paths import KERNELS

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
