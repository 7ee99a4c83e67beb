"""Replicas that upload side by side merge their copies before any runs out of memory."""

import pytest
from harness import MIB, Weights


def load_segments_and_serve(gpu, segments):
    addresses = [gpu.load(segment) for segment in segments]
    return [gpu.checksum(at, part.size) for at, part in zip(addresses, segments, strict=True)]


@pytest.mark.parametrize(
    ("in_pool", "mode"),
    [(0, "auto"), (2, "auto"), (0, "write")],
    ids=["an empty pool", "its start is ready", "nobody waits"],
)
def test_eight_workers_start_together_on_a_card_that_fits_two_copies(host, in_pool, mode):
    segments = [Weights(20 * MIB, seed) for seed in range(5)] + [Weights(50 * MIB, seed=9)]
    size = sum(segment.size for segment in segments)
    host.configure(memory=2 * size + 16 * MIB)
    workers = host.workers(8, mode=mode)
    if in_pool:
        first = host.worker()
        first.run(load_segments_and_serve, segments[:in_pool])
        host.wait_row(first, state="ready")
    for call in [worker.start.run(load_segments_and_serve, segments) for worker in workers]:
        assert call.result() == [segment.checksum() for segment in segments]
    for worker in workers:
        worker.wait_shared(size)
    host.wait_used(size)
