"""What a graph writes is known when it is instantiated or updated, and enforced when it runs."""

import struct
from ctypes import byref, c_uint64

import pytest
from harness import MIB, Weights
from harness.driver import words

WEIGHTS = Weights(32 * MIB)
AT = 8 * MIB
CHANGED = WEIGHTS.filled(AT, 8, 0)
DEVICE, WRITE_64 = 2, 5  # CUmemorytype, CUstreamBatchMemOpType
CONDITIONAL = 13  # CUgraphNodeType


def kernel_parameters(gpu, target):
    arguments = gpu.keep(words(*(gpu.keep(words(value)) for value in (target, 1, 0))))
    return struct.pack("Q7I4Q", gpu.function("store"), *[1] * 6, 0, arguments, 0, 0, 0)


def copy_parameters(gpu, target):
    zeros = gpu.allocate(8)
    gpu.fill(zeros, 8, 0)
    gpu.synchronize()
    source, destination = ((0, 0, 0, 0, DEVICE, 0, at, 0, 0, 8, 1) for at in (zeros, target))
    return words(*source, *destination, 8, 1, 1)


def fill_parameters(gpu, target):
    return struct.pack("QQIIQQ", target, 8, 0, 1, 8, 1)


def batch_parameters(gpu, target):
    return words(gpu.context, 1, gpu.keep(words(WRITE_64, target, 0, 0, 0, 0)), 0)


# Kind of node: (its word in the calls' names, their suffix, CUgraphNodeType, its parameters).
KINDS = {
    "kernel": ("Kernel", "_v2", 0, kernel_parameters),
    "old kernel": ("Kernel", "", 0, kernel_parameters),
    "copy": ("Memcpy", "", 1, copy_parameters),
    "fill": ("Memset", "", 2, fill_parameters),
    "batch": ("BatchMemOp", "", 12, batch_parameters),
}


class Builder:
    """Makes graphs of one node, which clears the word at some address."""

    def __init__(self, gpu, kind):
        self.gpu, self.cuda = gpu, gpu.cuda
        self.word, self.suffix, self.type, self.make_parameters = KINDS[kind]
        self.elsewhere = gpu.allocate(8)

    def parameters(self, target):
        """A trailing context is ignored by the calls that take none."""
        return self.make_parameters(self.gpu, target), self.gpu.context

    def generic(self, target):
        """A CUgraphNodeParams."""
        body, context = self.parameters(target)
        body = {"Memcpy": words(0, context) + body, "Memset": body + words(context)}.get(
            self.word, body
        )
        return self.gpu.keep((words(self.type, 0) + body).ljust(256, b"\0"))

    def empty(self):
        return self.cuda.get("cuGraphCreate", 0)

    def graph(self, target):
        """(graph, node)"""
        graph, add = self.empty(), f"cuGraphAdd{self.word}Node{self.suffix}"
        return graph, self.cuda.get(add, graph, 0, 0, *self.parameters(target))

    def parent(self, target):
        graph = self.empty()
        return graph, self.cuda.get("cuGraphAddChildGraphNode", graph, 0, 0, self.graph(target)[0])

    def rehearsed(self, graph):
        """An executable graph that has run, so that whatever was learnt of it is out of date."""
        executable = self.gpu.instantiate(graph)
        self.gpu.replay(executable)
        return executable

    # The routes by which a write gets into an executable graph.

    def added(self, target):
        return self.gpu.instantiate(self.graph(target)[0])

    def added_generically(self, target):
        graph = self.empty()
        self.cuda.get("cuGraphAddNode_v2", graph, 0, 0, 0, self.generic(target))
        return self.gpu.instantiate(graph)

    def changed(self, target):
        graph, node = self.graph(self.elsewhere)
        change = f"cuGraph{self.word}NodeSetParams{self.suffix}"
        self.gpu.call(change, node, *self.parameters(target))
        return self.gpu.instantiate(graph)

    def cloned(self, target):
        return self.gpu.instantiate(self.cuda.get("cuGraphClone", self.graph(target)[0]))

    def in_a_child(self, target):
        return self.gpu.instantiate(self.parent(target)[0])

    def changed_in_the_executable(self, target):
        graph, node = self.graph(self.elsewhere)
        executable = self.rehearsed(graph)
        change = f"cuGraphExec{self.word}NodeSetParams{self.suffix}"
        self.gpu.call(change, executable, node, *self.parameters(target))
        return executable

    def changed_generically_in_the_executable(self, target):
        graph, node = self.graph(self.elsewhere)
        executable = self.rehearsed(graph)
        self.cuda.cuGraphExecNodeSetParams(executable, node, self.generic(target))
        return executable

    def in_a_replaced_child(self, target):
        graph, node = self.parent(self.elsewhere)
        executable = self.rehearsed(graph)
        self.cuda.cuGraphExecChildGraphNodeSetParams(executable, node, self.graph(target)[0])
        return executable

    def updated(self, target):
        executable = self.rehearsed(self.graph(self.elsewhere)[0])
        self.cuda.cuGraphExecUpdate_v2(executable, self.graph(target)[0], self.gpu.keep(bytes(24)))
        return executable

    def updated_the_old_way(self, target):
        executable = self.rehearsed(self.graph(self.elsewhere)[0])
        node, result = c_uint64(), c_uint64()
        self.cuda.cuGraphExecUpdate(executable, self.graph(target)[0], byref(node), byref(result))
        return executable

    def enabled_after_a_settle(self, target):
        """A node that did not run must not count as one that only read."""
        graph, node = self.graph(target)
        executable = self.gpu.instantiate(graph)
        self.cuda.cuGraphNodeSetEnabled(executable, node, 0)
        self.gpu.replay(executable)
        assert self.gpu.commit() == WEIGHTS.size
        self.cuda.cuGraphNodeSetEnabled(executable, node, 1)
        return executable

    def conditional(self, target, condition):
        graph = self.empty()
        handle = self.cuda.get(
            "cuGraphConditionalHandleCreate", graph, self.gpu.context, condition, 1
        )
        layout = words(CONDITIONAL, 0, handle) + struct.pack("IIQQ", 0, 1, 0, self.gpu.context)
        parameters = self.gpu.keep(layout.ljust(256, b"\0"))
        self.cuda.get("cuGraphAddNode_v2", graph, 0, 0, 0, parameters)
        body = self.gpu.peek(self.gpu.peek(parameters + 32))
        self.cuda.get("cuGraphAddNode_v2", body, 0, 0, 0, self.generic(target))
        return self.gpu.instantiate(graph)

    def under_a_condition(self, target):
        return self.conditional(target, True)

    def under_a_condition_that_was_false(self, target):
        """A body that did not run must not count as one that only read."""
        self.gpu.replay(self.conditional(target, False))
        assert self.gpu.commit() == WEIGHTS.size
        return self.conditional(target, True)

    def source_destroyed(self, target):
        graph, _ = self.graph(target)
        executable = self.gpu.instantiate(graph)
        self.cuda.cuGraphDestroy(graph)
        return executable


ROUTES_OF_EACH_KIND = ["added", "changed_in_the_executable"]
ROUTES_OF_NEW_KINDS = ["added_generically", "changed_generically_in_the_executable", "updated"]
OTHER_ROUTES = [
    "changed",
    "cloned",
    "in_a_child",
    "in_a_replaced_child",
    "updated_the_old_way",
    "enabled_after_a_settle",
    "under_a_condition",
    "under_a_condition_that_was_false",
    "source_destroyed",
]
CASES = [
    *((kind, route) for kind in KINDS for route in ROUTES_OF_EACH_KIND),
    *((kind, route) for kind in KINDS if kind != "old kernel" for route in ROUTES_OF_NEW_KINDS),
    *(("kernel", route) for route in OTHER_ROUTES),
]


def build(gpu, kind, route, target):
    return getattr(Builder(gpu, kind), route)(target)


def capture(worker, *launch):
    stream = worker.stream()
    worker.begin_capture(stream)
    worker.launch(*launch, stream=stream)
    return worker.end_capture(stream)


@pytest.fixture
def worker(host):
    """A replica beside another, whose bytes must outlast the test."""
    neighbour = host.replica(WEIGHTS)
    yield host.replica(WEIGHTS)
    neighbour.verify(neighbour.address, WEIGHTS)


@pytest.mark.parametrize(("kind", "route"), CASES)
def test_a_write_in_a_graph_changes_that_process_alone(worker, kind, route):
    executable = worker.run(build, kind, route, worker.address + AT)
    assert worker.counters().shared_bytes == WEIGHTS.size, "nothing has run on the weights yet"
    worker.replay(executable)
    worker.verify(worker.address, CHANGED)


INSTANTIATIONS = {
    "cuGraphInstantiate": (0, 0, 0),
    "cuGraphInstantiate_v2": (0, 0, 0),
    "cuGraphInstantiateWithFlags": (0,),
    "cuGraphInstantiateWithParams": (bytes(32),),
    "cuGraphInstantiateWithParams_ptsz": (bytes(32),),
}


@pytest.mark.parametrize("symbol", INSTANTIATIONS)
def test_a_captured_write_is_seen_by_any_instantiation(worker, symbol):
    graph = capture(worker, "store", worker.address + AT, 1, 0)
    executable = worker.get(symbol, graph, *INSTANTIATIONS[symbol])
    assert worker.counters().detaches == 0
    worker.call("cuGraphLaunch" + ("_ptsz" if symbol.endswith("_ptsz") else ""), executable, 0)
    worker.synchronize()
    worker.verify(worker.address, CHANGED)


@pytest.mark.parametrize("kind", ["kernel", "fill"])
def test_a_graph_that_is_older_than_the_weights_is_checked_at_every_replay(host, kind):
    neighbour, worker = host.replica(WEIGHTS), host.worker()
    address = worker.allocate(WEIGHTS.size)
    executable = worker.run(build, kind, "added", address + AT)
    worker.replay(executable)
    for _ in range(2):
        worker.upload(address, WEIGHTS)
        assert worker.commit() == WEIGHTS.size
        worker.replay(executable)
        worker.verify(address, CHANGED)
    neighbour.verify(neighbour.address, WEIGHTS)


def test_a_reading_graph_costs_one_trial(host, worker):
    total = worker.allocate_pinned(8)
    graph = capture(worker, "checksum", worker.address, WEIGHTS.size // 8, total)
    executable = worker.instantiate(graph)
    worker.wait_settle(lambda: worker.replay(executable))
    worker.wait_shared(WEIGHTS.size)
    for _ in range(4):
        worker.replay(executable)
    assert worker.peek(total) == 5 * WEIGHTS.checksum() % 2**64
    assert worker.checksum(worker.address, WEIGHTS.size) == WEIGHTS.checksum()
    assert (worker.counters().trials, worker.counters().detaches) == (1, 1)
    host.wait_used(WEIGHTS.size)


def test_a_launch_that_was_only_captured_proves_nothing(host):
    worker = host.worker()
    address = worker.load(WEIGHTS)
    executable = worker.instantiate(capture(worker, "store", address + AT, 1, 0))
    assert worker.commit() == WEIGHTS.size
    worker.replay(executable)
    worker.verify(address, CHANGED)


def test_a_graph_that_was_updated_away_from_the_weights_detaches_nothing(worker):
    executable = worker.instantiate(capture(worker, "store", worker.address, 1, 0))
    harmless = capture(worker, "store", worker.allocate(8), 1, 0)
    worker.call("cuGraphExecUpdate_v2", executable, harmless, bytes(24))
    worker.replay(executable)
    assert worker.counters().detaches == 0
