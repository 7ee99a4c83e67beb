"""Many servers that all want the card. SOAK_SECONDS=N makes each run for about that long."""

import itertools
import os
import random
import signal
import time

import pytest
from harness import DEADLINE, wait_until

from .crowd import Client, share_of_switching, wait_rounds
from .servers import LAYOUTS, Server, SplitServer, card_for, wait_on_host

SECONDS = float(os.environ.get("SOAK_SECONDS", 4))
SEED = int(os.environ.get("SEED", 1))
CROWD = 6
ROUNDS = max(2, int(SECONDS / 4))

pytestmark = pytest.mark.timeout(SECONDS + 3 * DEADLINE)


def test_six_busy_servers_go_round_and_switching_takes_under_a_quarter(host):
    card_for(host, 1)
    servers = [Server(host, seed) for seed in range(CROWD)]
    clients = [Client(server, number) for number, server in enumerate(servers)]
    turns = wait_rounds(clients, ROUNDS, SECONDS + DEADLINE)
    assert {client for client, *_ in turns} == set(clients)
    print(f"switching took {share_of_switching(turns):.1%}")
    assert share_of_switching(turns) < 1 / 4
    assert not any(server.worker.lines("host memory") for server in servers)


def test_ranks_that_meet_in_collectives_take_turns_as_one_server(host):
    host.configure(gpus=2)
    card_for(host, 1)
    servers = [SplitServer(host, LAYOUTS[2], seed, swap="100ms") for seed in range(3)]
    clients = [
        Client(shard, f"{number}-{rank}", collective=(host.root / f"flags-{number}", rank))
        for number, server in enumerate(servers)
        for rank, shard in enumerate(server.shards)
    ]
    turns = wait_rounds(clients[::2], ROUNDS, SECONDS + DEADLINE)
    assert {client for client, *_ in turns} == set(clients[::2])
    assert not any(server.has_run_from_host() for server in servers)


def test_under_kills_and_stops_nobody_starves_and_nothing_leaks(host):
    card_for(host, 2)
    draw, numbers = random.Random(SEED), itertools.count()

    def start():
        """Some are replicas of each other."""
        number = next(numbers)
        server = Server(host, draw.randrange(CROWD), swap=f"{draw.choice([0, 50, 300])}ms")
        return Client(server, number, longest_pause=draw.choice([0, 0.1, 1]), seed=number)

    def wait_for_all():
        now = time.monotonic()
        wait_until(
            lambda: all(client.last_answer() > now for client in clients),
            lambda: "an answer of each: " + host.cli("status").stdout,
        )

    clients = [start() for _ in range(CROWD)]
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        victim = draw.choice(clients)
        if draw.random() < 0.5:
            victim.server.worker.kill()
            clients[clients.index(victim)] = start()
        else:
            victim.server.worker.signal(signal.SIGSTOP)
            time.sleep(draw.uniform(0, min(SECONDS / 4, 6)))
            victim.server.worker.signal(signal.SIGCONT)
        wait_for_all()
    for client in clients:
        client.server.serve()
        client.server.worker.kill()
    wait_on_host(host, 0)
    wait_until(lambda: host.cli("evict") and not host.used(), "an empty card")
