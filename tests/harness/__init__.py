"""Black-box tests of weightpool with real processes.

    def test_two_replicas_hold_one_copy(host):
        weights = Weights(128 * MIB)
        first, second = host.worker(), host.worker(mode="read")
        first.share(weights)
        address = second.share(weights)
        assert second.mismatch(address, weights) is None
        host.wait_used(weights.size)

In the test's process:
    host.py      the `host` fixture: starts and ends processes, runs the command, measures memory
    card.py      the simulated or real GPU, as seen from outside
    process.py   one child and its output
    worker.py    the handle of a scriptable CUDA process
    steps.py     stops a worker at a chosen step of its load
    spares.py    memory that the simulated GPUs of a run use in turn
    wire.py      speaks to a keeper directly
In the worker:
    gpu.py       what a worker can be asked to do
    busy.py      keeps its GPU busy
    mappings.py  memory that it maps itself
    driver.py    the driver API through ctypes
    serve.py     its main loop
    launcher.py  the parent of workers that are ranks of one server
In both:
    folders.py   where things are, and paths.py for the same as Path objects
    weights.py   the description of a buffer's bytes

Workers import this package, so nothing that it exports may import pytest. Thousands of them start
in a run, so modules that few of them need are imported where they are used.
"""

from .driver import CudaError, Result, fails_with
from .waiting import DEADLINE, QUIET, assert_stays, wait_until
from .weights import EXTENT, GIB, KIB, MIB, PAGE, Weights

__all__ = [
    "BUILD",
    "COMMAND",
    "DEADLINE",
    "EXTENT",
    "GIB",
    "KIB",
    "LIBRARY",
    "MIB",
    "PAGE",
    "PROGRAMS",
    "QUIET",
    "ROOT",
    "CudaError",
    "Result",
    "Weights",
    "assert_stays",
    "fails_with",
    "wait_until",
]


def __getattr__(name):
    if name not in __all__:
        raise AttributeError(name)
    from . import paths

    return getattr(paths, name)
