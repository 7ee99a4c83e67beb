"""Fails each system call and allocation of the keeper in turn, while it serves two loads.

The keeper may refuse a request, drop a client, or stop and say why. It never crashes, its clients
read right bytes, and all device memory comes back. FAULT=name:N[+]:errno runs that one case.
"""

import signal

import pytest
from harness import BUILD, wait_until

from .fault_cases import SHARDS, calls_of_kind, cases_of, parse_counts, run_shard
from .faulty_load import WEIGHTS, live_and_free

FAULTY_KEEPER = BUILD / "tests/stress/faulty-keeper"


class Trials:
    def __init__(self, host):
        self.host = host

    def serve(self, **switches):
        """Returns the keeper, which has ended, and the counters of the second load."""
        host = self.host
        keeper = host.spawn(FAULTY_KEEPER, "keep", preload=False, env=switches)
        first, second = (host.worker(None, keeper="external", timeout=2) for _ in range(2))
        try:
            wait_until(lambda: "ready" in keeper.stderr or not keeper.alive, f"{keeper} to serve")
            first.use(0)
            address = first.share(WEIGHTS)
            counters = second.run(live_and_free, WEIGHTS)
            assert not isinstance(counters, Exception), counters
            first.verify(address, WEIGHTS)
            first.free(address)
            if "+" not in switches.get("FAULT", ""):
                self.wait_nothing_is_held()
            keeper.signal(signal.SIGTERM)
            assert keeper.wait() == 0 or (keeper.returncode == 1 and "cannot" in keeper.stderr)
            self.wait_nothing_is_held()
        except Exception as error:
            raise AssertionError(f"{error!r}\n{keeper.stderr}{second.stderr}") from error
        finally:
            for process in (first, second, keeper):
                process.kill()
        return keeper, counters

    def wait_nothing_is_held(self):
        def is_given_back():
            self.host.cli("evict", check=False)
            return self.host.used() == 0

        wait_until(is_given_back, lambda: f"the memory of {self.host.used()} bytes to go", 10)

    def survive(self, fault):
        try:
            self.serve(FAULT=fault)
        except AssertionError as error:
            return f"FAULT={fault}: {error}"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("kind", ["system", "malloc"])
def test_each_call_of_the_keeper_may_fail(machine, kind, shard):
    trials = Trials(machine)
    keeper, counters = trials.serve(FAULT_COUNTS=1)
    assert counters.skipped_bytes and counters.detaches >= 2
    calls = parse_counts(keeper.stdout.splitlines())
    del calls["write"]  # of its log, in which the test reads that it is ready
    run_shard(cases_of(calls_of_kind(calls, kind)), shard, trials.survive)
