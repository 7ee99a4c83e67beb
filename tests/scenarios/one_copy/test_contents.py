"""Equal pages are shared whatever the size of their allocations, and wherever they lie in them."""

import signal

import pytest
from harness import EXTENT, MIB, PAGE, Weights

from ..counted import stopped_at_next
from ..writes.engine import load_tensors

BACKBONE = Weights(2 * EXTENT)


def load_parts(gpu, parts):
    """Uploads them one behind the other, into one allocation. Returns their addresses."""
    addresses = [gpu.allocate(sum(part.size for part in parts))]
    for part in parts:
        gpu.upload(addresses[-1], part)
        addresses.append(addresses[-1] + part.size)
    return addresses[:-1]


def share_parts(host, *parts):
    worker = host.worker()
    addresses = worker.run(load_parts, parts)
    worker.commit()
    for address, part in zip(addresses, parts, strict=True):
        worker.verify(address, part)
    return worker


def test_allocations_of_different_sizes_share_their_equal_pages(host):
    share_parts(host, BACKBONE, Weights(6 * MIB, seed=2))
    share_parts(host, BACKBONE, Weights(10 * MIB, seed=3))
    host.wait_used(BACKBONE.size + 16 * MIB)


def test_a_size_whose_pages_were_all_in_the_pool_is_deferred_the_next_time(host):
    share_parts(host, BACKBONE, Weights(6 * MIB, seed=2))
    share_parts(host, BACKBONE)
    assert share_parts(host, BACKBONE).counters().uploaded_bytes == 0
    host.wait_used(BACKBONE.size + 6 * MIB)


def test_pages_that_lie_shifted_are_merged_and_then_attached_across_cells(host):
    parts = Weights(3 * PAGE, seed=2), BACKBONE
    first = share_parts(host, BACKBONE)
    share_parts(host, *parts)
    host.wait_used(BACKBONE.size + 3 * PAGE)
    third = host.worker()
    addresses = third.run(load_parts, parts)
    assert third.counters().uploaded_bytes == 0
    third.write(addresses[1] + EXTENT - 2, b"edge")
    third.verify(addresses[1], BACKBONE.patched(EXTENT - 2, b"edge"))
    assert first.counters().shared_bytes == BACKBONE.size


def test_two_that_commit_the_same_pages_at_once_but_shifted_hold_one_copy(host):
    parts, export = (Weights(3 * PAGE, seed=2), BACKBONE), "cuMemExportToShareableHandle"

    def load(worker):
        addresses = worker.run(load_parts, parts)
        host.wait_row(worker, state="ready")
        return worker, addresses[1]

    # After a probe and three offers, it next exports between its look at the pool and a commit.
    late, address = stopped_at_next(host, load, export, 4)
    commit = late.start.commit()
    late.wait_stopped()
    early = host.replica(BACKBONE, model="other", timeout=0)
    late.signal(signal.SIGCONT)
    assert commit.result() == BACKBONE.size + 3 * PAGE
    host.wait_used(BACKBONE.size + 3 * PAGE)
    late.verify(address, BACKBONE)
    early.verify(early.address, BACKBONE)


def test_pages_that_lie_shifted_have_to_be_in_the_same_order(host):
    head, a, b, c, d = (Weights(4 * PAGE, seed) for seed in range(5))
    share_parts(host, a, b, c, d)
    share_parts(host, head, a, c, b, d)
    host.wait_used(9 * head.size)


def test_a_deferred_model_that_is_shifted_matches_again_after_one_extent(host):
    head = Weights(3 * PAGE, seed=2)
    share_parts(host, BACKBONE, head)
    shifted = share_parts(host, Weights(head.size, seed=3), BACKBONE)
    assert shifted.counters().skipped_bytes == EXTENT
    host.wait_used(BACKBONE.size + 2 * head.size)


@pytest.mark.parametrize("start", [12 * MIB, 13 * MIB + 512], ids=["aligned", "unaligned"])
def test_a_fine_tune_loses_the_large_tensor_that_differs_and_no_more(host, start):
    base = Weights(EXTENT)
    tensors = [(0, 6 * MIB), (6 * MIB, start - 6 * MIB), (start, 16 * MIB)]
    tensors += [(start + 16 * MIB, EXTENT - start - 16 * MIB)]
    tuned = base.flipped(start).flipped(start + 8 * MIB).flipped(start + 16 * MIB - 1)
    for weights in (base, tuned):
        worker = host.worker()
        address = worker.run(load_tensors, weights, tensors)
        assert worker.commit() == EXTENT
        worker.verify(address, weights)
    lost = 16 * MIB + (PAGE if start % PAGE else 0)
    assert worker.counters().uploaded_bytes <= lost
    host.wait_pool(pool_bytes=EXTENT + lost)
