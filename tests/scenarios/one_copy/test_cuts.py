"""Cutting weights out of an extent does not raise the card's peak."""

import pytest
from harness import MIB, PAGE, Result, Weights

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


def test_a_first_process_holds_no_more_than_it_has_allocated(host):
    worker = load(host)
    assert worker.commit() == WEIGHTS.size
    verify(worker)
    assert host.gpu_statistics()["peak"] == SIZE
    assert on_host(host) == {"used": 0, "peak": SIZE}
    assert not worker.lines("host memory")


@pytest.mark.parametrize(
    "options", [{"host_memory": 0}, {"sim": {"host_handles": 2}}], ids=["turned off", "refused"]
)
def test_without_host_memory_the_copy_is_made_on_the_gpu(host, options):
    worker = load(host, **options)
    assert worker.commit() == WEIGHTS.size
    verify(worker)
    assert not worker.lines("host memory")


def test_a_replica_that_has_saved_as_much_copies_on_the_gpu(host):
    shared = Weights(SIZE, seed=2)
    host.replica(shared)
    worker = host.replica(shared)
    worker.upload(worker.allocate(SIZE - PAGE), WEIGHTS)
    assert worker.commit() == SIZE + WEIGHTS.size
    assert on_host(host)["peak"] == 0


def test_what_finds_no_room_on_its_return_stays_right_and_moves_back(host):
    rehearsal = load(host)
    rehearsal.commit()
    last = host.driver_statistics(rehearsal)["calls"]["cuMemCreate"]
    rehearsal.kill()
    host.wait_pool(idle_bytes=WEIGHTS.size)
    host.cli("evict")
    worker = load(host, sim={"fail": f"cuMemCreate:{last}:{int(Result.UNKNOWN)}"})
    worker.commit()
    worker.wait_line("could not return at once")
    verify(worker)
    worker.wait_line("nothing is left in host memory")
    assert worker.commit() == WEIGHTS.size
    verify(worker)
