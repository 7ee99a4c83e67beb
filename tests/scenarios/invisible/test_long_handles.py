"""A handle of the program that is longer than an extent, as vLLM makes for its KV cache."""

import ctypes

import pytest
from harness import EXTENT, MIB, Weights, mappings, wait_until

SIZE = 3 * EXTENT


def map_one_handle(gpu):
    address = mappings.reserve(gpu, 2 * SIZE)
    handle = gpu.get("cuMemCreate", SIZE, mappings.properties(mappings.DESCRIPTOR, rdma=True), 0)
    mappings.map_handle(gpu, address, SIZE, handle)
    return address, handle


def export_range(gpu, address, _):
    gpu.call("cuMemGetHandleForAddressRange", ctypes.byref(ctypes.c_int()), address, SIZE, 1, 0)


def export_handle(gpu, _, handle):
    mappings.export(gpu, handle)


@pytest.fixture(autouse=True)
def tight_card(host):
    host.configure(memory=SIZE + 16 * MIB, rdma=1)


@pytest.mark.parametrize("export", [export_range, export_handle])
def test_a_cache_that_fills_the_card_is_exported_without_a_copy(host, export):
    worker = host.worker()
    address, handle = worker.run(map_one_handle)
    worker.launch("store", address + EXTENT, 1, 7)
    worker.synchronize()
    worker.run(export, address, handle)
    assert worker.read(address + EXTENT, 1) == b"\7"
    assert host.card.statistics()["host_backed"]["peak"] == 0
    assert host.gpu_statistics()["peak"] <= SIZE + host.card.tolerance


def test_weights_in_one_are_shared_on_a_card_that_fits_them_once(host):
    weights = Weights(SIZE)
    for worker in host.workers(2):
        address, _ = worker.run(map_one_handle)
        worker.upload(address, weights)
        assert worker.commit() == SIZE
        worker.verify(address, weights)
    host.wait_used(SIZE)


def test_what_a_kernel_has_written_there_outlasts_a_later_upload(host):
    worker = host.worker()
    address, _ = worker.run(map_one_handle)
    worker.launch("store", address + SIZE - 8, 1, 7)
    worker.upload(address, Weights(EXTENT))
    worker.verify(address, Weights(EXTENT))
    assert worker.read(address + SIZE - 8, 1) == b"\7"


def test_a_small_upload_gives_none_of_its_room_away(host):
    worker = host.worker()
    address, _ = worker.run(map_one_handle)
    worker.upload(address, Weights(MIB))
    assert worker.counters().deferred_bytes == 0
    host.wait_used(SIZE)


def upload_after_a_swap(host):
    worker = host.worker(swap="forever")
    address, _ = worker.run(map_one_handle)
    worker.commit()
    host.cli("sleep")
    host.cli("wake")
    weights = Weights(SIZE)
    worker.upload(address, weights)
    return worker, address, weights


def test_weights_that_come_after_a_swap_are_offered(host):
    host.configure(memory=3 * SIZE, rdma=1)
    worker, address, weights = upload_after_a_swap(host)
    wait_until(lambda: worker.counters().shared_bytes == SIZE, lambda: host.row(worker))
    worker.verify(address, weights)
    assert host.row(worker)["trouble"] is None


def test_weights_that_come_after_a_swap_are_committed_on_a_card_that_fits_them_once(host):
    worker, address, weights = upload_after_a_swap(host)
    assert worker.commit() == SIZE
    worker.verify(address, weights)
