"""Stops a worker at a chosen driver call of its load, so that a test can strike at that moment."""

import functools
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from .host import Host
from .weights import EXTENT, Weights

WEIGHTS = Weights(2 * EXTENT)


class Step(NamedTuple):
    role: str  # "writer" or "reader"
    phase: str  # "allocate", "upload" or "settle"
    call: str
    which: str  # its "first" or "last" use in that phase

    def __str__(self):
        return f"{self.role} {self.phase} {self.which} {self.call}"


WRITER_STEPS = [
    Step("writer", *step)
    for step in (
        ("allocate", "cuMemCreate", "last"),
        ("allocate", "cuMemSetAccess", "last"),
        ("upload", "cuMemcpyHtoD", "first"),
        ("upload", "cuMemcpyHtoD", "last"),
        ("settle", "cuCtxSynchronize", "first"),
        ("settle", "cuMemSetAccess", "first"),
        ("settle", "cuMemcpyDtoHAsync", "first"),
        ("settle", "cuMemcpyDtoHAsync", "last"),
        ("settle", "cuMemExportToShareableHandle", "first"),
        ("settle", "cuMemExportToShareableHandle", "last"),
    )
]
READER_STEPS = [
    Step("reader", "upload", call, which)
    for call in ("cuMemImportFromShareableHandle", "cuMemMap", "cuMemSetAccess")
    for which in ("first", "last")
]


def load_and_commit(gpu):
    address = gpu.load(WEIGHTS)
    gpu.commit()
    return address


@functools.cache
def _rehearsal(role):
    """For each phase, the driver's call counts before and after it."""
    with Host(real_gpu=False) as host:
        if role == "reader":
            host.replica(WEIGHTS)
        worker, counts = host.worker(), []

        def count():
            counts.append(Counter(host.driver_statistics(worker)["calls"]))

        count()
        address = worker.allocate(WEIGHTS.size)
        count()
        worker.upload(address, WEIGHTS)
        count()
        worker.commit()
        count()
    return dict(zip(("allocate", "upload", "settle"), pairwise(counts), strict=True))


def stop_at(host, step, **options):
    """Returns a stopped worker, and its call, which gives the address of WEIGHTS if it goes on."""
    host.require_simulator("stops a process inside the driver")
    before, after = (counts[step.call] for counts in _rehearsal(step.role)[step.phase])
    assert after > before, f"the product no longer has the step '{step}'"
    number = before + 1 if step.which == "first" else after
    worker = host.worker(sim={"signal": f"{step.call}:{number}:STOP"}, **options)
    call = worker.start.run(load_and_commit)
    worker.wait_stopped()
    return worker, call
