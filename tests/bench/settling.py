"""What sharing costs a process besides the time of its calls: stalls, and host memory."""

import signal

from harness import EXTENT, GIB, KIB, LIBRARY, MIB
from harness.process import process_status

from .loads import model_file
from .probes import best, figures, machine, probe, spawn, start
from .table import Table

STALL_MIB = 256
HUGE = 70 * GIB


def stall(options, written_mib, *preloads):
    with machine(options) as host:
        owner = spawn(host, "stall", STALL_MIB, written_mib, preloads=preloads)
        figures(owner, until="serving")
        replica = probe(host, "join", STALL_MIB, written_mib, preloads=preloads)
        assert replica["uploaded"] < STALL_MIB * MIB / 2, "the replica did not share"
        owner.signal(signal.SIGUSR1)
        return figures(owner)


def stalls(options):
    longest = best(
        options,
        bare=lambda: stall(options, 0),
        whole=lambda: stall(options, 0, LIBRARY),
        cut=lambda: stall(options, 2, LIBRARY),
    )
    bare, whole, cut = (1000 * found["stall"] for found in longest.values())
    table = Table(f"The longest launch while a replica of {STALL_MIB} MiB joins")
    table.amount("extents that hold only weights", bare, whole, "ms", 20, digits=2)
    table.amount("extents that must be cut around a cache", bare, cut, "ms", 20, digits=2)


def own_memory(process):
    return int(process_status(process.pid, "RssAnon")[0]) * KIB


def memory(options):
    table = Table("Host memory that a load adds")

    def row(what, baseline, size, limit):
        table.amount(what, baseline / MIB, size / MIB, "MiB", limit, digits=1)

    with model_file(options) as path, machine(options) as host:
        bare, ours = (
            probe(host, "load", path, "small", "shared", "exit", preloads=preloads)["memory"]
            for preloads in ((), (LIBRARY,))
        )
        row(f"first process, {options.size / GIB:g} GiB, at its last upload", bare, ours, 64)
    with machine(options) as host:
        size = min(HUGE, host.worker(preload=False).memory_info()[1] // EXTENT * EXTENT)
        keeper = host.start_keeper()
        empty = own_memory(keeper)
        start(host, "stock", size // MIB, preloads=())
        replica = probe(host, "reload", size // MIB)
        row(f"replica, {size / GIB:.0f} GiB, the most while loading", 0, replica["loading"], 64)
        row(f"replica, {size / GIB:.0f} GiB, afterwards", 0, replica["after"], 8)
        row("the keeper of that pool, empty and full", empty, own_memory(keeper), 16)
