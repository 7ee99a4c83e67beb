"""A worker that stands for a server: shared weights, and a cache that kernels write."""

from harness import MIB, Weights, wait_until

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
    def __init__(self, host, seed, swap=0, **options):
        self.host, self.requests = host, 0
        self.parts = [Weights(PART, seed=2 * seed + i) for i in range(2)]
        self.cache = Weights(PART).filled(0, PART, 0)
        self.worker = host.worker(**{"model": f"model-{seed}", "swap": swap} | options)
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


def on_host(host):
    return host.card.statistics()["host_backed"]["used"]


def wait_on_host(host, size):
    wait_until(lambda: on_host(host) == size, lambda: f"{size} on the host, not {on_host(host)}")
