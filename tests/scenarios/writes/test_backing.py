"""Memory that is being backed is not writable at its address before its contents are final."""

import pytest
from harness import EXTENT, PAGE, CudaError, Result, Weights, wait_until

WEIGHTS = Weights(EXTENT)


@pytest.mark.parametrize("matched", [0, 4 * PAGE], ids=["blank", "partly matched"])
def test_a_store_that_meets_the_backing_faults_or_lasts(host, matched):
    host.replica(WEIGHTS)
    worker = host.worker(sim={"delay": "cuMemsetD8Async:1+:300"})
    address, cell, stream = worker.allocate(EXTENT), worker.allocate_pinned(8), worker.stream()
    target = address + (PAGE if matched else EXTENT - PAGE)
    worker.poke(cell, target)
    flag = worker.spin(stream)
    worker.launch("store_indirect", cell, 1, 7, stream=stream)
    if matched:
        worker.upload(address, WEIGHTS, [(0, matched)])
    assert worker.counters().deferred_bytes == EXTENT

    backing = worker.on("other").start.read(address + EXTENT // 2, 8)
    wait_until(lambda: host.driver_statistics(worker)["calls"].get("cuMemsetD8Async"), "the fill")
    worker.poke(flag, 1)
    try:
        worker.synchronize(stream)
    except CudaError as error:
        assert error.code == Result.ILLEGAL_ADDRESS
    else:
        backing.result()
        assert worker.read(target, 1) == b"\7"
