"""Loading a file of noise from a warm page cache, cut into the tensors of real models."""

import contextlib
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import BUILD, GIB, LIBRARY, MIB, Weights, wait_until

from .probes import SINK, best, machine, probe, start
from .table import Table

LAYOUTS = {
    "whole": "one copy",
    "large": "the tensors of an 8B model in bf16",
    "small": "the tensors of a 1.1B model in Q8_0",
}
AT_REST = 3.1  # seconds after its last change, from which VERIFY=file trusts a file


@contextlib.contextmanager
def model_file(options):
    """Not in the usual temporary folder: a file on a tmpfs is never trusted."""
    with tempfile.TemporaryDirectory(dir=BUILD / "tests/bench") as folder:
        path = Path(folder) / "model"
        with machine(options) as host:
            probe(host, "write", path, options.size // MIB, preloads=())
        wait_until(lambda: time.time() - path.stat().st_ctime > AT_REST, "the file to be at rest")
        yield path


def first_load(options, path, layout, preloads, mapping="shared"):
    with machine(options) as host:
        host.start_keeper()
        return probe(host, "load", path, layout, mapping, "exit", preloads=preloads)


def replica(options, host, path, layout, mapping="shared", **settings):
    figures = probe(host, "load", path, layout, mapping, "exit", **settings)
    assert figures["skipped"] == options.size, "a replica uploaded weights"
    return figures


def time_layout(options, host, path, layout):
    first = best(
        options,
        plain=lambda: first_load(options, path, layout, ()),
        ours=lambda: first_load(options, path, layout, (LIBRARY,)),
    )
    later = best(
        options,
        repeats=3,  # they are short, and so easily disturbed
        read=lambda: probe(host, "read", path, preloads=()),
        content=lambda: replica(options, host, path, layout),
        file=lambda: replica(options, host, path, layout, verify="file"),
        private=lambda: replica(options, host, path, layout, "private", verify="file"),
    )
    plain, ours = first["plain"], first["ours"]
    read, content, file, private = (figures["seconds"] for figures in later.values())
    table = Table(f"Loading {options.size / GIB:g} GiB as {LAYOUTS[layout]}")
    table.ratio("first process, against a plain load", plain["seconds"], ours["seconds"], 1.05)
    table.ratio("  its uploads alone", plain["upload_seconds"], ours["upload_seconds"])
    table.ratio("replica, against a plain load's uploads", plain["upload_seconds"], content, 0.4)
    table.ratio("replica, against one thread reading", read, content, 0.7)
    table.ratio("VERIFY=file, against one thread reading", read, file, 0.1)
    table.ratio("  from a private mapping", read, private, 0.1)
    return table


def driver_calls(host, path, layout, preloads):
    """Those that come after the allocation."""
    counts = []
    for uploads in (layout, "none"):
        process, _ = start(host, "load", path, uploads, "shared", "exit", preloads=preloads)
        counts.append(Counter(host.driver_statistics(process)["calls"]))
    return counts[0] - counts[1]


def count_calls(options, host, path, layout, table):
    per_gib = GIB / options.size
    figures = replica(options, host, path, layout, preloads=(LIBRARY, SINK))
    if options.real_gpu:
        table.absent("driver calls to attach a GiB", "needs the simulator")
    else:
        plain, ours = (driver_calls(host, path, layout, p) for p in ((), (LIBRARY,)))
        attaching = ("cuMemImportFromShareableHandle", "cuMemMap", "cuMemSetAccess")
        attach_calls = per_gib * sum(ours[name] for name in attaching)
        table.amount("driver calls to attach a GiB", None, attach_calls, limit=80)
        totals = (per_gib * calls.total() for calls in (plain, ours))
        table.amount("all driver calls of a replica's uploads, a GiB", *totals)
        # The program synchronises after each upload.
        added = ours.total() - sum(ours[name] for name in attaching) - ours["cuStreamSynchronize"]
        table.amount(
            "  of ours, but for attaching, an upload",
            None,
            added / figures["uploads"],
            limit=3,
            digits=1,
        )
    table.amount("a replica's requests to the keeper, a GiB", None, per_gib * figures["requests"])


def cold_load(options, path, preloads):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return first_load(options, path, "large", preloads, "lazy")


def load_after(options, earlier, path):
    """The weights of the earlier file lie idle in the pool."""
    with machine(options) as host:
        host.start_keeper()
        probe(host, "load", earlier, "large", "shared", "exit")
        host.wait_pool(idle_bytes=options.size)
        return probe(host, "load", path, "large", "shared", "exit")


def plain_load_beside(options, earlier, path):
    """The simulator is much slower to get host memory that nobody has just freed."""
    with machine(options) as host:
        start(host, "load", earlier, "large", "shared", "stay")
        return probe(host, "load", path, "large", "shared", "exit", preloads=())


def restarts(options, path, table):
    other = path.with_name("other")
    other.write_bytes(os.urandom(options.size))
    same = best(
        options,
        plain=lambda: first_load(options, path, "large", ()),
        ours=lambda: load_after(options, path, path),
    )
    table.ratio("a restart, against a plain load", *(f["seconds"] for f in same.values()), 1)
    different = best(
        options,
        plain=lambda: plain_load_beside(options, other, path),
        ours=lambda: load_after(options, other, path),
    )
    table.ratio(
        "a load beside another model of its size", *(f["seconds"] for f in different.values()), 1.05
    )


def time_until_ready(host, weights):
    """It includes one run of `weightpool status`, whose own time is the baseline."""
    worker = host.worker()
    worker.load(weights)
    loaded = time.monotonic()
    while host.row(worker)["state"] != "ready":
        pass
    ready = time.monotonic()
    host.row(worker)
    return {"ready": 1000 * (ready - loaded), "status": 1000 * (time.monotonic() - ready)}


def starts(options, path):
    table = Table("Starting")
    cold = best(
        options,
        plain=lambda: cold_load(options, path, ()),
        ours=lambda: cold_load(options, path, (LIBRARY,)),
    )
    table.ratio(
        "a lone load of a file that is not cached", *(f["seconds"] for f in cold.values()), 0.6
    )
    restarts(options, path, table)
    weights = Weights(256 * MIB)
    with machine(options) as host:
        workers = host.workers(8)
        for call in [worker.start.load(weights) for worker in workers]:
            call.result()
        copies = sum(worker.counters().uploaded_bytes for worker in workers) / weights.size
        table.amount("copies uploaded by eight that start together", 8, copies, limit=1, digits=2)
        times = best(options, replica=lambda: time_until_ready(host, weights))["replica"]
        table.added(
            "from a replica's last upload to ready", times["status"], times["ready"], "ms", 50
        )


def loads(options):
    with model_file(options) as path:
        for layout in LAYOUTS:
            with machine(options) as host:
                start(host, "load", path, layout, "shared", "stay", verify="file")
                count_calls(options, host, path, layout, time_layout(options, host, path, layout))
        starts(options, path)
