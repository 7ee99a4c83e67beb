"""Tensor-parallel replicas, whose ranks wait for each other as well as for a writer."""

import pytest
from harness import MIB, Weights

SHARDS = [Weights(32 * MIB, seed=gpu) for gpu in (0, 1)]


def start_ranks(host):
    """Two replicas of two ranks, each of which has won one GPU: (winners, losers) by replica."""
    host.configure(gpus=2)
    winners = [host.worker(gpu) for gpu in (0, 1)]
    losers = [host.worker(gpu) for gpu in (1, 0)]
    return winners, losers


def assert_one_copy_on_each_gpu(host, ranks, size):
    for rank in ranks:
        rank.wait_shared(size)
    for gpu in (0, 1):
        host.wait_used(size, gpu=gpu)


@pytest.mark.parametrize("layers", [1, 2], ids=["after the load", "after each layer"])
def test_ranks_that_won_one_gpu_each_and_wait_for_each_other_do_not_stall(host, layers):
    winners, losers = start_ranks(host)
    for layer in range(layers):
        shards = [Weights(32 * MIB, seed=2 * layer + gpu) for gpu in (0, 1)]
        for rank, shard in zip(winners, shards, strict=True):
            rank.load(shard)
        # The barrier: no winner goes on before its replica's other rank has loaded this layer.
        calls = [rank.start.load(shard) for rank, shard in zip(losers, shards[::-1], strict=True)]
        for rank, call, shard in zip(losers, calls, shards[::-1], strict=True):
            rank.verify(call.result(), shard)
    assert not any(rank.lines("no progress") for rank in losers)
    assert_one_copy_on_each_gpu(host, winners + losers, layers * 32 * MIB)


@pytest.mark.slow
@pytest.mark.parametrize("barrier", ["before the upload", "inside a kernel"])
def test_ranks_whose_barrier_prevents_a_settle_start_after_the_stall_limit(host, barrier):
    winners, losers = start_ranks(host)
    addresses, flags = [rank.allocate(32 * MIB) for rank in winners], []
    loads = list(zip(winners, addresses, SHARDS, strict=True))
    if barrier == "inside a kernel":
        for rank, address, shard in loads:
            stream = rank.stream()
            rank.upload(address, shard)
            flags.append((rank, rank.spin(stream)))
    calls = [rank.start.load(shard) for rank, shard in zip(losers, SHARDS[::-1], strict=True)]
    for call in calls:
        call.result()
    for rank, flag in flags:
        rank.poke(flag, 1)
    if barrier == "before the upload":
        for rank, address, shard in loads:
            rank.upload(address, shard)
    assert_one_copy_on_each_gpu(host, winners + losers, 32 * MIB)
    for rank, address, shard in loads:
        rank.verify(address, shard)
