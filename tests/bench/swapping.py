"""What it takes to swap a server out and in, beside a plain copy and beside a restart."""

import ctypes
import json
import time

from engines.host import EngineHost
from engines.paths import LLAMA_SERVER, OTHER_SHORT_GGUF, SHORT_GGUF
from harness import LIBRARY, MIB, Weights

from .loads import model_file
from .probes import PATIENCE, PROBE, SINK, best, machine, probe
from .table import Table

CACHE_PART = 4


def seconds_of(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def pinned_copy(gpu, size):
    """Into memory that is there, and into memory that has to be made first, as for a wake."""
    source, addresses = gpu.allocate_pinned(size), []
    ctypes.memset(source, 1, size)

    def copy():
        gpu.call("cuMemcpyHtoD_v2", addresses[0], source, size)
        gpu.synchronize()

    fresh = seconds_of(lambda: addresses.append(gpu.allocate(size)) or copy())
    seconds = seconds_of(copy)
    gpu.free(addresses[0])
    gpu.call("cuMemFreeHost", source)
    return {"seconds": seconds, "fresh": fresh}


def first_submission(gpu, address):
    return seconds_of(lambda: gpu.read(address, 8))


def start_server(host, options, seed=1, **settings):
    """Starts a worker with weights and a cache. Returns a function that times a request."""
    worker, cache_size = host.worker(swap="forever", **settings), options.size // CACHE_PART
    cache = worker.allocate(cache_size)
    worker.fill(cache, cache_size, 1)
    worker.start.share(Weights(options.size, seed=seed)).result(PATIENCE)
    return lambda: worker.start.run(first_submission, cache).result(PATIENCE)


def moves(options, table):
    cache_size = options.size // CACHE_PART
    with machine(options) as host:
        trace = host.root / "trace"
        bare, request = host.worker(preload=False), start_server(host, options, trace=trace)

        def wake():
            host.cli("sleep", timeout=PATIENCE)
            return {"seconds": request()}

        wake()
        size = options.size + cache_size
        times = best(options, ours=wake, bare=lambda: bare.run(pinned_copy, size))
        events = map(json.loads, trace.read_text().splitlines())
        first, second, *_ = (event for event in events if event["event"] == "swap_out")
    what = f"a pinned copy of {size // MIB} MiB, and a wake"
    table.ratio(what, times["bare"]["seconds"], times["ours"]["seconds"], limit=1.2)
    table.ratio(
        "the same, with the copy's allocation", times["bare"]["fresh"], times["ours"]["seconds"]
    )
    table.ratio(
        "the first swap-out, and the second", *(e["duration"] / 1e6 for e in (first, second))
    )
    copied = ((event["copied_bytes"] - cache_size) / MIB for event in (first, second))
    table.amount("weights that they copy", *copied, "MiB", limit=0)


def launches(options, table):
    with machine(options) as host:

        def measure(**settings):
            return probe(host, "launch", preloads=(LIBRARY, SINK), **settings)

        times = best(options, repeats=2, off=measure, on=lambda: measure(swap="1h"))
    figures = (times[setting]["launch"] for setting in ("off", "on"))
    table.added("a launch without SWAP, and with it", *figures, "ns", limit=1, digits=1)


def switch_loaders(options, table):
    """Needs no engine. A restart is the least that it can be: a context, and an upload."""
    with model_file(options) as path, machine(options) as host:
        requests = {}
        for seed, label in enumerate("ab"):
            requests[label] = start_server(host, options, seed, model=label)
            host.cli("sleep", timeout=PATIENCE)

        def restart():
            command = (PROBE, "load", path, "whole", "shared", "exit")
            host.run(*command, preload=False, timeout=PATIENCE)

        def turn(leaving, coming):
            host.cli("sleep", "--model", leaving, timeout=PATIENCE)
            requests[coming]()

        requests["b"]()
        times = best(
            options,
            bare=lambda: {"seconds": seconds_of(restart)},
            ours=lambda: {"seconds": min(seconds_of(lambda t=t: turn(*t)) for t in ("ba", "ab"))},
        )
    what = f"restarting a loader of {options.size // MIB} MiB, and swapping"
    table.ratio(what, times["bare"]["seconds"], times["ours"]["seconds"])


def switch_servers(options, table):
    what = "restarting llama-server, and swapping"
    models = (SHORT_GGUF, OTHER_SHORT_GGUF)
    if not all(path.exists() for path in (LLAMA_SERVER, *models)):
        table.absent(what, "needs llama-server")
        return
    with machine(options, EngineHost) as host:
        running = [host.llama_server(model=models[0], preload=False).wait_healthy()]

        def restart():
            running.pop().kill()
            running.append(host.llama_server(model=models[1], preload=False).wait_healthy())
            running[0].complete(8, 1)

        bare = min(seconds_of(restart) for _ in range(options.rounds))
    with machine(options, EngineHost) as host:
        servers = {}
        for label, model in zip("ab", models, strict=True):
            settings = {"WEIGHTPOOL_MODEL": label}
            servers[label] = host.llama_server(model=model, swap="forever", env=settings)
            servers[label].wait_healthy().complete(8, 1)
            host.wait_settled(servers[label])
            host.cli("sleep", timeout=PATIENCE)

        def turn(leaving, coming):
            host.cli("sleep", "--model", leaving, timeout=PATIENCE)
            servers[coming].complete(8, 1)

        turn("a", "b")
        turns = ["ba", "ab"] * options.rounds
        table.ratio(what, bare, min(seconds_of(lambda t=t: turn(*t)) for t in turns))


def swapping(options):
    table = Table("Swapping")
    moves(options, table)
    launches(options, table)


def switching(options):
    table = Table("Switching between models, up to the first answer")
    switch_loaders(options, table)
    switch_servers(options, table)
