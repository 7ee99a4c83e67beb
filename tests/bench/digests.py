"""How fast weights are checked on the GPU, and how soon after its last upload a model is shared."""

from harness import EXTENT, GIB, LIBRARY, MIB

from .probes import best, machine, probe, start
from .table import Table

LARGE_MODEL = 40 * GIB


def speeds(options, size):
    with machine(options) as host:
        return probe(host, "digests", size // MIB, preloads=())


def settle(options, size):
    with machine(options) as host:
        host.start_keeper()
        process, figures = start(host, "settle", size // MIB, preloads=(LIBRARY,))
        if not options.real_gpu:
            statistics = host.driver_statistics(process)
            figures["read_back"] = statistics["dtoh_bytes"]
            # A closing synchronises to find its moment, and again inside. The free does once.
            figures["closings"] = (statistics["calls"]["cuCtxSynchronize"] - 1) / 2
        return figures


def digests(options):
    size = options.size
    quarter = max(EXTENT, size // 4 // EXTENT * EXTENT)
    runs = best(
        options,
        speeds=lambda: speeds(options, size),
        small=lambda: settle(options, quarter),
        large=lambda: settle(options, size),
    )
    times, small, large = runs.values()
    # These are the GPU's own speeds, so the simulator's meet or miss no target.
    copy_ratio, ready = (1.43, 1000) if options.real_gpu else (None, None)
    table = Table(f"Checking {size / GIB:g} GiB of weights")
    table.ratio("the kernel, against a copy on the GPU", times["copy"], times["kernel"], copy_ratio)
    table.ratio("the kernel, against reading back", times["read_back"], times["kernel"])
    table.amount("loading and testing the kernel", None, 1000 * times["load"], "ms", digits=1)
    table.ratio("the settle, against the uploads", large["uploads"], large["settle"])
    what = f"the settle, against one of {quarter / GIB:g} GiB"
    table.ratio(what, small["settle"], large["settle"])
    scaled = 1000 * large["settle"] * LARGE_MODEL / size
    table.amount("the settle, scaled to 40 GiB", None, scaled, "ms", ready)
    if options.real_gpu:
        table.absent("read back by a first load", "needs the simulator")
    else:
        percent = 100 * large["read_back"] / size
        table.amount("read back by a first load", None, percent, "%", 0.1, digits=4)
        limit = -(-size // (4 * GIB)) + 2
        table.amount("closings of the gate", None, large["closings"], limit=limit)
