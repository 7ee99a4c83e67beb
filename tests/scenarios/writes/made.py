"""A worker's tensors that a kernel made, and the requests that show which of them are weights."""

import json
import time

from harness import DEADLINE, MIB, Weights
from harness.weights import spans

from .engine import CPP_MODULE, CPP_NAMES, launch_cpp, make_tensors

# Most of its tensors start or end inside a page.
MADE, TENSOR = Weights(40 * MIB), 5 * MIB
TENSORS = spans(0, MADE.size, TENSOR)
BETWEEN_REQUESTS = 0.3


def make(gpu, weights=MADE, tensors=TENSORS):
    """Has a kernel add the bytes to zeros in a new allocation. Returns its address."""
    address, source = gpu.allocate(weights.size), gpu.allocate_pinned(weights.size)
    gpu.fill(address, weights.size, 0)
    weights.write_to(source, 0, weights.size)
    make_tensors(gpu, address, tensors)
    for offset, size in tensors:
        gpu.launch("add_arrays", address + offset, source + offset, size // 8)
    gpu.synchronize()
    gpu.call("cuMemFreeHost", source)
    return address


def read(gpu, address, tensors=TENSORS, stream=0):
    """Launches a kernel with a pointer to const for each tensor, which reads its first word."""
    if not hasattr(gpu, "sink"):
        gpu.sink = gpu.allocate_pinned(8)
    for offset, _ in tensors:
        reader = CPP_NAMES["checksum"]
        gpu.launch(reader, address + offset, 1, gpu.sink, stream=stream, ptx=CPP_MODULE)


def write_zero(gpu, address):
    """Adds nothing to a word, by a kernel whose name says that it writes."""
    launch_cpp(gpu, "add_value", address, 1, 0)


def serve_until(request, condition, what):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, f"served for {DEADLINE} s, and waited for {what}"
        request()
        time.sleep(BETWEEN_REQUESTS)


def events(trace, kind):
    lines = trace.read_text().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def has_stopped_listening(trace):
    looks = events(trace, "look")
    return bool(looks) and not looks[-1]["listening"]
