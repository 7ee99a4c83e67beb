"""Equal pages are shared whatever the size of their allocations, and wherever they lie in them."""

from harness import EXTENT, MIB, Weights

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
