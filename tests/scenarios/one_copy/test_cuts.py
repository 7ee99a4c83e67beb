"""Cutting weights out of an extent takes one extent more for a moment, if that is there."""

import pytest
from harness import MIB, PAGE, Weights

SIZE, WEIGHTS = 16 * MIB, Weights(10 * MIB)


@pytest.fixture(autouse=True)
def simulator(host):
    host.require_simulator("reads the card's peak")


def load(host, **options):
    """Weights, and behind them in the same extent a word that a kernel has written."""
    worker = host.worker(**options)
    worker.address = worker.allocate(SIZE)
    worker.upload(worker.address, WEIGHTS)
    worker.launch("store", worker.address + SIZE - PAGE, 1, 7)
    worker.synchronize()
    return worker


def verify(worker):
    worker.verify(worker.address, WEIGHTS)
    assert worker.read(worker.address + SIZE - PAGE, 1) == b"\7"


def on_host(host):
    return host.card.statistics()["host_backed"]


def test_a_cut_is_made_on_the_card_and_never_in_host_memory(host):
    worker = load(host)
    assert worker.commit() == WEIGHTS.size
    verify(worker)
    assert host.gpu_statistics()["peak"] <= 2 * SIZE
    assert on_host(host)["peak"] == 0
    assert not worker.lines("host memory")


def test_a_card_without_room_for_the_cut_is_left_as_it_is(host):
    host.configure(memory=SIZE + 4 * PAGE)
    worker = load(host)
    worker.commit()
    verify(worker)
    assert host.gpu_statistics()["peak"] <= SIZE + PAGE
    assert on_host(host)["peak"] == 0
    assert not host.wait_row(worker, settles=1)["trouble"]
