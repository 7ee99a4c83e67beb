"""Token ids, sizes and quantised weights can equal an address, and must not pass for one."""

import struct

import pytest
from harness import EXTENT, GIB, PAGE, Weights, mappings

WEIGHTS = Weights(2 * EXTENT)
WORD = struct.pack("Q", 7)


def allocate_across_4_gib(gpu, offset):
    """A multiple of 4 GiB lies that far into it. A model of over 4 GiB always holds one."""
    # An unused page follows each reservation.
    free = mappings.reserve(gpu, EXTENT) + EXTENT + PAGE
    mappings.reserve(gpu, 4 * GIB + -(free + PAGE + offset) % (4 * GIB))
    address = gpu.allocate(WEIGHTS.size)
    assert (address + offset) % (4 * GIB) == 0
    return address


def replica(host, offset):
    host.replica(WEIGHTS)
    worker = host.worker()
    worker.address = worker.run(allocate_across_4_gib, offset)
    worker.upload(worker.address, WEIGHTS)
    worker.commit()
    worker.wait_shared(WEIGHTS.size)
    return worker


@pytest.mark.parametrize("size", [4096, 4 * PAGE], ids=["the driver's", "ours"])
def test_a_prompt_is_no_table_of_addresses(host, size):
    worker = replica(host, EXTENT)
    upper = (worker.address + EXTENT) >> 32
    tokens, positions, biases = (
        [0, upper, 128000, upper],
        range(upper - 9, upper + 9),
        [-300, upper - 1],
    )
    for integers in tokens, positions, biases:
        worker.write(worker.allocate(size), struct.pack(f"{len(integers)}i", *integers))
    assert (worker.counters().shared_bytes, worker.counters().detaches) == (WEIGHTS.size, 0)


@pytest.mark.parametrize("start", [0, EXTENT], ids=["an allocation's start", "beside another"])
def test_an_address_that_looks_like_two_integers_is_still_one(host, start):
    worker = replica(host, start)
    table = worker.allocate(4096)
    entries = [start, start + EXTENT // 2] if start else [start]
    worker.write(table, b"".join(struct.pack("Q", worker.address + at) for at in entries))
    worker.launch("store_indirect", table, 1, 7)
    worker.verify(worker.address, WEIGHTS.patched(start, WORD))


def test_one_word_of_a_large_upload_is_chance_and_two_are_a_table(host):
    worker = replica(host, EXTENT)
    word = struct.pack("Q", worker.address + EXTENT + EXTENT // 2)
    worker.load(Weights(PAGE, seed=2).patched(64, word))
    assert worker.counters().shared_bytes == WEIGHTS.size
    worker.load(Weights(PAGE, seed=2).patched(64, word, 2))
    assert worker.counters().shared_bytes <= WEIGHTS.size - EXTENT // 2


def test_addresses_lie_above_those_that_a_pair_of_sizes_could_equal(host):
    host.require_simulator("only its first reservation is known to lie low")
    assert host.worker().allocate(EXTENT) >> 32 > 16384
