"""Fails each mapping call of a load into small allocations, with a pause and a late upload.

FAULT=name:N:code runs that one case.
"""

import contextlib

import pytest
from harness import KIB, PAGE, CudaError, Weights, wait_until

from .fault_cases import SHARDS, cases_of, run_shard
from .faulty_load import Life

SMALL = [Weights(2304 * KIB, seed) for seed in range(2, 7)]
LATE = Weights(2 * PAGE)
FAILING = ("cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemImportFromShareableHandle")


def load_and_free(gpu, keeps=False):
    """A pause in each load, and a free in the middle of a slab. Each call may be tried twice."""
    attempt, loaded = Life(gpu).attempt, {}
    attempt(gpu.use, 0)
    late = attempt(gpu.allocate, LATE.size)
    for index, tensor in enumerate(SMALL):
        loaded[address := attempt(gpu.allocate, tensor.size)] = tensor
        attempt(gpu.upload, address, tensor)
        if index == 2:
            gpu.commit()
            assert attempt(gpu.checksum, address, tensor.size) == tensor.checksum()
    attempt(gpu.upload, late, LATE)
    gpu.commit()
    if keeps:
        return None
    for address in list(loaded)[2:4]:
        del loaded[address]
        attempt(gpu.free, address)
    gpu.commit()
    for address, tensor in {**loaded, late: LATE}.items():
        attempt(gpu.verify, address, tensor)
        with contextlib.suppress(CudaError):
            gpu.free(address)
    return gpu.counters()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_call_that_maps_may_fail(machine, shard):
    holder = machine.worker(None)
    holder.run(load_and_free, True)
    held = machine.used()

    def is_given_back():
        machine.cli("evict")
        return machine.used() <= held

    def survive(fault):
        worker = machine.worker(None, env={"CUSIM_FAIL": fault}, timeout=2)
        try:
            worker.run(load_and_free)
            wait_until(is_given_back, "the memory to go", 10)
            worker.exit()
        except Exception as error:
            return f"FAULT={fault}: {error!r}\n{worker.stderr}"
        finally:
            worker.kill()

    rehearsal = machine.worker(None)
    assert rehearsal.run(load_and_free).skipped_bytes >= LATE.size
    calls = machine.driver_statistics(rehearsal)["calls"]
    rehearsal.kill()
    cases = cases_of({name: calls[name] for name in FAILING})
    run_shard([case for case in cases if "+" not in case], shard, survive)
