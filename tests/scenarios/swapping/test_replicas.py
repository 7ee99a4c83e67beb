"""Replicas that swap hold one copy, whichever of them was alone or asleep when the other loaded."""

import pytest
from harness import Weights

from .servers import PART, SPARE, Server, card_for


@pytest.mark.parametrize(
    ("was_shared", "copies"),
    [(False, 1), (True, 1), pytest.param(False, 2, marks=pytest.mark.extra)],
    ids=["alone", "shared", "room"],
)
def test_a_waker_attaches_what_a_replica_has_on_offer(host, was_shared, copies):
    weights = Weights(6 * PART)
    host.configure(memory=copies * weights.size + SPARE)
    sleeper = host.worker(swap=0)
    address = sleeper.share(weights) if was_shared else sleeper.load(weights)
    host.wait_row(sleeper, state="ready")
    host.cli("sleep")
    replica = host.worker(swap=0)
    its_address = replica.load(weights)
    host.wait_row(replica, state="ready")
    sleeper.verify(address, weights)
    assert not any(gpu["swapped_bytes"] for gpu in host.row(replica)["gpus"])
    host.wait_one_copy(weights, (sleeper, address), (replica, its_address))
    assert not sleeper.lines("host memory")


def test_a_waker_keeps_what_a_kernel_has_written_unseen_and_attaches_the_rest(host):
    parts = [Weights(3 * PART, seed=seed) for seed in range(2)]
    host.configure(memory=9 * PART + SPARE)
    sleeper, replica = host.worker(swap=0), host.worker(swap=0)
    addresses = [sleeper.load(part) for part in parts]
    host.wait_row(sleeper, state="ready")
    sleeper.store_unseen(addresses[0] + 64, 1, 7)
    sleeper.synchronize()
    host.cli("sleep")
    its_addresses = [replica.load(part) for part in parts]
    host.wait_row(replica, state="ready")
    sleeper.verify(addresses[0], parts[0].patched(64, (7).to_bytes(8, "little")))
    sleeper.verify(addresses[1], parts[1])
    assert sleeper.counters().shared_bytes >= parts[1].size
    for address, part in zip(its_addresses, parts, strict=True):
        replica.verify(address, part)


def test_a_trial_after_a_wake_costs_no_neighbour_its_turn(host):
    card_for(host, 2 + 1 / 3)
    replicas = [Server(host, 1), Server(host, 1)]
    host.cli("sleep")
    neighbour = Server(host, 2)
    for replica in replicas:
        replica.serve()
    assert not any(gpu["swapped_bytes"] for gpu in neighbour.row()["gpus"])


@pytest.mark.parametrize("was_shared", [False, True], ids=["alone", "shared"])
def test_a_waker_takes_no_turn_for_what_a_replica_offers_while_it_waits(host, was_shared):
    weights, adapter = Weights(4 * PART), Weights(5 * PART, seed=2)
    host.configure(memory=2 * weights.size + adapter.size + SPARE)
    sleeper = host.worker(swap=0)
    address = sleeper.share(weights) if was_shared else sleeper.load(weights)
    host.wait_row(sleeper, state="ready")
    host.cli("sleep")
    replica, holder = host.worker(), host.worker(model="other", swap="8s")
    its_address = replica.allocate(weights.size)
    replica.load(adapter)
    host.wait_row(replica, state="ready")
    holder.fill(holder.allocate(weights.size), weights.size, 1)
    request = sleeper.start.verify(address, weights)
    assert not request.done(0.3)
    replica.upload(its_address, weights)
    request.result()
    assert not any(gpu["swapped_bytes"] for gpu in host.row(holder)["gpus"])
    assert not sleeper.lines("host memory")
    replica.verify(its_address, weights)
