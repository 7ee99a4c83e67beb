"""For `worker.run`: a thread that keeps asking a Server, and writes down when it got answers."""

import ctypes
import itertools
import mmap
import os
import random
import threading
import time

from harness import DEADLINE, wait_until

from .servers import PART

MAPPED = 2
MOST_STEPS = 1 << 16


class Collective:
    """As an all-reduce of two ranks: each one's kernel spins until the other's has begun."""

    def __init__(self, gpu, path, rank):
        with open(path, "a+b") as file:
            file.truncate(2 * 8 * MOST_STEPS)
            self.memory = mmap.mmap(file.fileno(), 0)
        self.gpu, self.rank = gpu, rank
        self.flags = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        gpu.call("cuMemHostRegister_v2", self.flags, len(self.memory), MAPPED)

    def launch(self, step):
        self.gpu.launch("store", self.flags + 8 * (2 * step + 1 - self.rank), 1, 1)
        self.gpu.launch("spin", self.flags + 8 * (2 * step + self.rank))


def keep_asking(gpu, addresses, checksums, log, longest_pause=0, seed=0, collective=None):
    """Each line of the log has the times at which a request began and ended."""
    context, draw = gpu.context, random.Random(seed)
    collective = collective and Collective(gpu, *collective)

    def ask(file):
        gpu.call("cuCtxSetCurrent", context)
        for step in range(MOST_STEPS):
            start = time.monotonic()
            if collective:
                collective.launch(step)
            if [gpu.checksum(address, PART) for address in addresses] != checksums:
                os.abort()
            print(start, time.monotonic(), file=file, flush=True)
            if draw.random() < 0.2:
                time.sleep(draw.uniform(0, longest_pause))

    threading.Thread(target=ask, args=[open(log, "a")], daemon=True).start()


class Client:
    def __init__(self, server, name, **how):
        self.server, self.log = server, server.host.root / f"requests-{name}"
        checksums = [part.checksum() for part in server.parts]
        server.worker.run(keep_asking, server.addresses, checksums, self.log, **how)

    def requests(self):
        lines = self.log.read_text().split("\n")[:-1]
        return [tuple(map(float, line.split())) for line in lines]

    def last_answer(self):
        return max((end for _, end in self.requests()), default=0)


def turns_of(clients, since=0):
    """(client, first answer, last answer) for each run of answers that one client got."""
    answers = [(end, client) for client in clients for _, end in client.requests() if end > since]
    turns = []
    for end, client in sorted(answers, key=lambda answer: answer[0]):
        if turns and turns[-1][0] is client:
            turns[-1][2] = end
        else:
            turns.append([client, end, end])
    return turns


def wait_rounds(clients, rounds, timeout=DEADLINE):
    """Returns the turns of that many rounds, once all have had one."""
    wait_until(lambda: all(c.last_answer() for c in clients), "a first turn of each", timeout)
    start, count = time.monotonic(), rounds * len(clients)
    wait_until(lambda: len(turns_of(clients, start)) > count + 1, f"{count} turns", timeout)
    return turns_of(clients, start)[1 : count + 1]


def share_of_switching(turns):
    between = sum(later[1] - earlier[2] for earlier, later in itertools.pairwise(turns))
    return between / (turns[-1][1] - turns[0][1])
