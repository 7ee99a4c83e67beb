"""A kernel only rarely runs in the gap of a remap, so this looks at the calls instead."""

import pytest
from harness import MIB, Weights

WEIGHTS = Weights(8 * MIB)


@pytest.mark.parametrize("users", [1, 2], ids=["in place", "by copy"])
def test_a_write_does_not_remap_under_a_running_kernel(host, users):
    *_, worker = (host.replica(WEIGHTS) for _ in range(users))

    def remaps():
        calls = host.driver_statistics(worker)["calls"]
        return [calls.get(name, 0) for name in ("cuMemCreate", "cuMemUnmap", "cuMemSetAccess")]

    # A copy is made beforehand, at another address, and once however often the drain is tried.
    prepared = [count + users - 1 for count in remaps()]
    flag = worker.spin(worker.stream())
    write = worker.on("writer").start.write(worker.address, b"new")
    assert not write.done(timeout=1)
    assert remaps() == prepared
    worker.poke(flag, 1)
    write.result()
    assert remaps() == [prepared[0], prepared[1] + users - 1, prepared[2] + 1]
    worker.verify(worker.address, WEIGHTS.patched(0, b"new"))
