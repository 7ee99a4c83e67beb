"""Fails each driver call, system call and allocation of a load in turn.

After one failure the program gets right bytes, at the latest when it repeats the call, and its free
gives all device memory back. If a call keeps failing, an ordinary CUDA error is a result too.
FAULT=name:N[+]:code runs that one case.
"""

import pytest
from harness import BUILD, PAGE, CudaError, wait_until
from harness.mappings import load_segment

from .fault_cases import SHARDS, calls_of_kind, cases_of, parse_counts, run_shard
from .faulty_load import CHUNK, WEIGHTS, library_calls, live_and_free

FAULTY_LIBRARY = BUILD / "tests/stress/libweightpool.so"
# Memory cannot come back if the driver refuses to take it.
GIVING_BACK = ("cuMemRelease", "cuMemUnmap")
# While these keep failing, the guard has no room or no layout, and a kernel that writes faults.
BLINDING = ("cuMemCreate", "cuMemSetAccess", "cuFuncGetParamInfo")
# If these begin to fail for good inside a remap, the old memory cannot be put back either. The
# manual lists that, and the library must have said so.
MAPPING, HOLE = ("cuMemMap", "cuMemSetAccess"), "the driver will not map memory at"

# A writer detaches in place. The others detach by copy, and the last finds that its third page
# differs from the pool's after two have matched.
ROLES = {"writer": WEIGHTS, "replica": WEIGHTS, "variant": WEIGHTS.flipped(2 * PAGE + 1000)}
# These two map their memory themselves. The first has no pool to match.
ROLES |= {"first_mapper": WEIGHTS, "second_mapper": WEIGHTS}


class Trials:
    def __init__(self, host, role, kind):
        self.host, self.role, self.kind = host, role, kind
        self.mapped = role.endswith("mapper")
        self.holder = host.replica(WEIGHTS) if role in ("replica", "variant") else None
        if role == "second_mapper":
            self.holder = host.worker()
            self.holder.address, _ = self.holder.run(load_segment, WEIGHTS, None, CHUNK)
            assert self.holder.commit() == WEIGHTS.size

    def start(self, fault):
        switches = {"LD_PRELOAD": FAULTY_LIBRARY, "FAULT": None}
        switches["CUSIM_FAIL" if self.kind == "driver" else "FAULT"] = fault
        return self.host.worker(None, env=switches, timeout=2)

    def end(self, worker):
        worker.kill()
        if self.holder:
            self.host.cli("evict")
        else:
            for keeper in self.host.orphans():
                keeper.kill()

    def faults(self):
        """Rehearses the load, to see which calls it makes."""
        worker = self.start(None)
        counters = worker.run(live_and_free, ROLES[self.role], True, self.mapped)
        assert counters.detaches >= 2
        assert bool(counters.skipped_bytes) == bool(self.holder)
        if self.kind == "driver":
            calls = self.host.driver_statistics(worker)["calls"]
        else:
            calls = calls_of_kind(parse_counts(worker.run(library_calls)), self.kind)
        self.end(worker)
        return cases_of(calls)

    def wait_nothing_is_held(self):
        expected = WEIGHTS.size if self.holder else 0

        def is_given_back():
            self.host.cli("evict", check=False)
            return self.host.used() == expected and not self.host.pool()["saved_bytes"]

        wait_until(is_given_back, lambda: f"the memory of {self.host.used()} bytes to go", 10)

    def survive(self, fault):
        """Returns what went wrong, if anything."""
        worker = self.start(fault)
        lasting = "+" in fault
        try:
            kernel_writes = not (lasting and fault.startswith(BLINDING))
            outcome = worker.run(live_and_free, ROLES[self.role], kernel_writes, self.mapped)
            if not lasting:
                assert not isinstance(outcome, CudaError), f"twice, {outcome}"
                if not fault.startswith(GIVING_BACK):
                    self.wait_nothing_is_held()
            worker.exit()
        except Exception as error:
            left_a_hole = lasting and fault.startswith(MAPPING) and HOLE in worker.stderr
            if left_a_hole and isinstance(error.args[0], CudaError):
                return None
            return f"FAULT={fault}: {error!r}\n{worker.stderr}"
        finally:
            self.end(worker)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("kind", ["driver", "system", "malloc"])
@pytest.mark.parametrize("role", ROLES)
def test_each_call_may_fail(machine, role, kind, shard):
    trials = Trials(machine, role, kind)
    run_shard(trials.faults(), shard, trials.survive)
    if trials.holder:
        trials.holder.verify(trials.holder.address, WEIGHTS)
