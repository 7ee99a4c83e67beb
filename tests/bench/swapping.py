"""What it takes to swap a server out and in, beside a plain copy and beside a restart."""

import ctypes
import functools
import json
import time
from types import SimpleNamespace

from engines.host import EngineHost
from engines.paths import LLAMA_SERVER, OTHER_SHORT_GGUF, SHORT_GGUF
from harness import LIBRARY, MIB, Weights
from scenarios.swapping.crowd import Client, share_of_switching, wait_rounds
from scenarios.swapping.servers import PART

from .loads import model_file
from .probes import PATIENCE, PROBE, SINK, best, machine, probe
from .table import Table

CACHE_PART = 4
# Left free beside the one server that fits.
MARGIN = 64 * MIB
LLAMA_BYTES = 512 * MIB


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


def start_server(host, options, seed=1, swap="forever", **settings):
    """Starts a worker with weights and a cache. Its `request` is timed."""
    worker, cache_size = host.worker(swap=swap, **settings), options.size // CACHE_PART
    cache = worker.allocate(cache_size)
    worker.fill(cache, cache_size, 1)
    address = worker.start.share(Weights(options.size, seed=seed)).result(PATIENCE)
    worker.checksum(address, PART)
    worker.commit()
    return SimpleNamespace(
        host=host,
        worker=worker,
        addresses=[address],
        parts=[Weights(PART, seed=seed)],
        request=lambda: worker.start.run(first_submission, cache).result(PATIENCE),
    )


def start_in_turns(host, size, starts):
    """Starts servers of at most `size`, and then fills the card until it fits one of them."""
    if not host.real_gpu:
        host.configure(memory=size + 4 * MARGIN)
    filler, servers = host.worker(preload=False), []
    for start in starts:
        servers.append(start())
        host.cli("sleep", timeout=PATIENCE)
    largest = max(row["gpus"][0]["swapped_bytes"] for row in host.status()["processes"])
    filler.allocate(filler.memory_info()[0] - largest - min(MARGIN, largest // 4))
    return servers


def workers_in_turns(host, options, count):
    starts = [
        functools.partial(start_server, host, options, seed, swap=0, model=seed)
        for seed in range(count)
    ]
    return start_in_turns(host, options.size + options.size // CACHE_PART, starts)


def best_switch(options, requests):
    """Each request comes when the other server has turned idle."""
    times = []
    for request in requests * (1 + options.rounds):
        time.sleep(0.4)
        times.append(seconds_of(request))
    return min(times[1:])


def moves(options, table):
    cache_size = options.size // CACHE_PART
    with machine(options) as host:
        trace = host.root / "trace"
        bare, request = host.worker(preload=False), start_server(host, options, trace=trace).request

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
    with machine(options) as host:
        servers = workers_in_turns(host, options, 2)
        ours = best_switch(options, [server.request for server in servers])
    with model_file(options) as path, machine(options) as host:

        def restart():
            command = (PROBE, "load", path, "whole", "shared", "exit")
            host.run(*command, preload=False, timeout=PATIENCE)

        bare = min(seconds_of(restart) for _ in range(options.rounds))
    table.ratio(f"restarting a loader of {options.size // MIB} MiB, and a switch", bare, ours)


def switch_servers(options, table):
    what = "llama-server's first token: restart, and switch"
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

        def start(model):
            server = host.llama_server("--fit-target", 0, model=model, swap=0).wait_healthy()
            server.complete(8, 1)
            host.wait_settled(server)
            return server

        starts = [functools.partial(start, model) for model in models]
        servers = start_in_turns(host, LLAMA_BYTES, starts)
        requests = [functools.partial(server.complete, 8, 1) for server in servers]
        table.ratio(what, bare, best_switch(options, requests))


def fairness(options):
    table = Table("Turns of three servers that always have work")
    with machine(options) as host:
        servers = workers_in_turns(host, options, 3)
        clients = [Client(server, number) for number, server in enumerate(servers)]
        turns = wait_rounds(clients, 2, PATIENCE)
    held = [sum(last - first for its, first, last in turns if its is each) for each in clients]
    for name, seconds in {"least": min(held), "most": max(held)}.items():
        share = 100 * seconds / sum(held)
        table.amount(f"an even share of the card, and the {name}", 100 / 3, share, "%")
    order = [client for client, *_ in turns]
    ahead = max(order.index(its, at + 1) - at - 1 for at, its in enumerate(order[:3]))
    table.amount("the most turns that one waited for", None, ahead, limit=2)
    table.amount("time in switches", None, 100 * share_of_switching(turns), "%", limit=25)


def swapping(options):
    table = Table("Swapping")
    moves(options, table)
    launches(options, table)


def switching(options):
    table = Table("Switching between models, up to the first answer")
    switch_loaders(options, table)
    switch_servers(options, table)
