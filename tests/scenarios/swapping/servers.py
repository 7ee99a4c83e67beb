"""A worker that stands for a server: shared weights, and a cache that kernels write."""

from harness import MIB, Weights, wait_until
from harness.busy import work_in_steps

PART = 8 * MIB
WEIGHT_BYTES = 2 * PART
SIZE = WEIGHT_BYTES + PART
# A card for that many servers, and too little for another part.
SPARE = PART // 2


def card_for(host, servers):
    host.configure(memory=int(servers * SIZE) + SPARE)


def load(gpu, parts):
    addresses = [gpu.load(part) for part in parts]
    cache = gpu.allocate(PART)
    gpu.fill(cache, PART, 0)
    gpu.commit()
    return addresses, cache


def answer(gpu, addresses, cache, number):
    """Adds to the cache, and returns what kernels read in the weights and in the cache."""
    gpu.launch("store", cache + 8 * number, 1, number)
    return [gpu.checksum(address, PART) for address in (*addresses, cache)]


class Server:
    def __init__(self, host, seed, swap=0, worker=None, **options):
        self.host, self.requests = host, 0
        self.parts = [Weights(PART, seed=2 * seed + i) for i in range(2)]
        self.cache = Weights(PART).filled(0, PART, 0)
        self.worker = worker or host.worker(**{"model": f"model-{seed}", "swap": swap} | options)
        self.addresses, self.cache_address = self.worker.run(load, self.parts)

    def begin(self):
        self.requests += 1
        self.cache = self.cache.patched(8 * self.requests, self.requests.to_bytes(8, "little"))
        return self.worker.start.run(answer, self.addresses, self.cache_address, self.requests)

    def finish(self, call):
        assert call.result() == [part.checksum() for part in (*self.parts, self.cache)]

    def serve(self):
        self.finish(self.begin())

    def row(self):
        return self.host.row(self.worker)

    def wait_swapped(self, size):
        def swapped():
            return sum(gpu["swapped_bytes"] for gpu in self.row()["gpus"])

        wait_until(lambda: swapped() == size, lambda: f"{size} to be swapped: {self.row()}")

    def calls(self, name):
        return self.host.driver_statistics(self.worker)["calls"].get(name, 0)


LAYOUTS = ("one gpu", "one process on two", "a rank on each of two")


def start_shards(host, layout, seed, **options):
    """Returns a server's first process, and a worker's thread for each GPU. They hold nothing."""
    options = {"model": f"model-{seed}"} | options
    if layout == LAYOUTS[2]:
        launcher = host.launcher([0, 1], **options)
        return launcher, launcher.ranks
    worker = host.worker(0, **options)
    shards = [worker.on(f"gpu {gpu}") for gpu in range(1 + LAYOUTS.index(layout))]
    for gpu, shard in enumerate(shards):
        shard.use(gpu)
    return worker, shards


class SplitServer:
    """A Server on each GPU of that layout."""

    def __init__(self, host, layout, seed, swap=0, **options):
        self.process, shards = start_shards(host, layout, seed, swap=swap, **options)
        self.shards = [Server(host, 10 * seed + i, worker=w) for i, w in enumerate(shards)]

    def begin(self):
        return [shard.begin() for shard in self.shards]

    def finish(self, calls):
        for shard, call in zip(self.shards, calls, strict=True):
            shard.finish(call)

    def serve(self):
        self.finish(self.begin())

    def keep_busy(self):
        for shard in self.shards:
            shard.worker.run(work_in_steps, 0.02)

    def has_run_from_host(self):
        return bool(self.process.lines("host memory"))


def on_host(host):
    return host.card.statistics()["host_backed"]["used"]


def wait_on_host(host, size):
    wait_until(lambda: on_host(host) == size, lambda: f"{size} on the host, not {on_host(host)}")
