"""A replica needs no room for a second copy, even while its other threads launch."""

import pytest
from harness import EXTENT, MIB, Weights
from harness.weights import spans

SERVED = Weights(32 * MIB)
MODELS = {
    "one allocation": [Weights(3 * EXTENT, seed=2)],
    "many": [Weights(24 * MIB, seed) for seed in range(2, 10)],
}


def load_between_requests(gpu, served, parts):
    """A request after every piece is the worst that another thread can do."""
    stream, addresses = gpu.stream(), []
    for part in parts:
        addresses.append(gpu.allocate(part.size))
        for piece in spans(0, part.size, 5 * MIB + 512):
            gpu.upload(addresses[-1], part, [piece], stream=stream)
            gpu.checksum(served, 4096)
    return addresses


@pytest.mark.parametrize("room", [16, 80, 150])
@pytest.mark.parametrize("model", MODELS)
def test_a_pooled_model_loads_while_the_process_serves(host, model, room):
    parts = MODELS[model]
    total = SERVED.size + sum(part.size for part in parts)
    host.configure(memory=total + room * MIB)
    holder = host.replica(SERVED)
    for part in parts:
        holder.share(part)
    worker = host.replica(SERVED)
    addresses = worker.run(load_between_requests, worker.address, parts)
    for address, part in zip(addresses, parts, strict=True):
        worker.verify(address, part)
    worker.wait_shared(total)
    host.wait_used(total)
