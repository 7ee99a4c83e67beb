"""Host memory and swapping in a process whose model is split over two GPUs."""

import pytest
from harness import MIB, Weights, wait_until

HALVES = [Weights(16 * MIB, seed=seed) for seed in (1, 2)]
SIZE = HALVES[0].size
SPARE = 4 * MIB
WORD = (7).to_bytes(8, "little")

pytestmark = pytest.mark.parametrize("no_peers", [0, 1], ids=["peers", "no peers"])


def split_replica(host, **options):
    worker, addresses = host.worker(**options), []
    for device, half in enumerate(HALVES):
        worker.use(device)
        addresses.append(worker.share(half))
    worker.wait_shared(2 * SIZE)
    return worker, addresses


def assert_reads(worker, addresses, halves):
    for device, half in enumerate(halves):
        worker.use(device)
        assert worker.checksum(addresses[device], SIZE) == half.checksum()


def fill_both_cards(host):
    hog = host.worker(preload=False)
    for device in (0, 1):
        hog.use(device)
        hog.allocate(hog.memory_info()[0])
    return hog


def on_host(host):
    return host.card.statistics()["host_backed"]["used"]


def test_writes_on_two_full_cards_run_from_host_memory_and_move_back(host, no_peers):
    host.configure(gpus=2, memory=2 * SIZE + SPARE, no_peers=no_peers)
    (neighbour, theirs), (worker, addresses) = split_replica(host), split_replica(host)
    hog = fill_both_cards(host)
    worker.use(0)
    worker.launch("store", addresses[0], 1, 7)
    worker.copy(addresses[1], addresses[0], 8)
    worker.synchronize()
    written = [half.patched(0, WORD) for half in HALVES]
    assert_reads(worker, addresses, written)
    assert on_host(host) >= 2 * SIZE
    hog.kill()
    wait_until(lambda: not on_host(host), "both halves to move back")
    assert_reads(worker, addresses, written)
    assert_reads(neighbour, theirs, HALVES)


def test_a_sleep_empties_both_cards_and_a_request_brings_both_halves_back(host, no_peers):
    host.configure(gpus=2, no_peers=no_peers)
    worker, addresses = split_replica(host, swap="forever")
    host.cli("sleep")
    for device in (0, 1):
        host.wait_used(0, device)
    assert_reads(worker, addresses, HALVES)
    for device in (0, 1):
        host.wait_used(SIZE, device)
