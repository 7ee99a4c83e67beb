"""Fails each call of one of two loads that race or cross over, or whose other dies halfway.

The process gets right bytes, at the latest when it repeats the call, and its frees give all device
memory back. If a call keeps failing, an ordinary CUDA error is a result too. Its neighbour gets
right bytes and no error in any case. FAULT=name:N[+]:code runs that one case.
"""

import contextlib
import signal

import pytest
from harness import MIB, CudaError, Result, Weights, wait_until

from .fault_cases import SHARDS, calls_of_kind, cases_of, parse_counts, run_cases, run_shard
from .faulty_load import library_calls
from .test_faults import FAULTY_LIBRARY, GIVING_BACK, HOLE, MAPPING

# X and Y are each just enough for a load. Their sizes tell whose offer the pool has.
X, Y, REST = Weights(32 * MIB), Weights(34 * MIB, seed=2), Weights(4 * MIB, seed=3)
SAMPLED = ("cuMemCreate", "cuMemMap", "cuMemExportToShareableHandle")
SAMPLED += ("cuMemImportFromShareableHandle",)
TIMEOUT = 10  # seconds, for which one process waits for the other


class Program:
    """In a worker. It tries a failed call once more, and after that only reads and frees."""

    def __init__(self, gpu):
        self.gpu, self.addresses, self.loaded = gpu, {}, []
        self.errors, self.gave_up = [], False

    def attempt(self, action, *arguments):
        for is_last in (False, True):
            try:
                return action(*arguments)
            except CudaError as error:
                self.errors.append(error)
                if is_last or error.code == Result.ILLEGAL_ADDRESS:
                    raise

    def begin(self):
        self.attempt(self.gpu.use, 0)

    def allocate(self, *tensors):
        for tensor in tensors:
            if tensor not in self.addresses:
                self.addresses[tensor] = self.attempt(self.gpu.allocate, tensor.size)

    def load(self, *tensors):
        for tensor in tensors:
            self.allocate(tensor)
            self.attempt(self.gpu.upload, self.addresses[tensor], tensor, [(0, tensor.size)])
            self.loaded.append(tensor)

    def commit(self):
        self.gpu.commit()

    def verify(self):
        for tensor in self.loaded:
            self.attempt(self.gpu.verify, self.addresses[tensor], tensor)

    def free(self):
        for address in self.addresses.values():
            # A free may report an error and count all the same. The test sees what is left.
            with contextlib.suppress(CudaError):
                self.attempt(self.gpu.free, address)


def do(gpu, step, *tensors):
    program = gpu.program = getattr(gpu, "program", None) or Program(gpu)
    try:
        if not program.gave_up or step in ("verify", "free"):
            getattr(program, step)(*tensors)
    except CudaError as error:
        if error.code == Result.ILLEGAL_ADDRESS:
            raise
        program.gave_up = True


def outcome(gpu):
    return gpu.program.errors, gpu.program.gave_up


def at_once(*requests):
    """Each is a worker, and the arguments of `do`."""
    for call in [worker.start.run(do, *arguments) for worker, *arguments in requests]:
        call.result()


class Trials:
    """Each role is a method, which is given the process with the fault and its neighbour."""

    def __init__(self, host, role, kind):
        self.host, self.role, self.kind = host, role, kind
        # Those of one model meet at their first allocation, and others at their first upload.
        self.are_twins = "twin" in role
        self.play = getattr(self, role.partition("_")[0])
        host.start_keeper()

    def wait_offered(self, tensor):
        wait_until(lambda: self.host.pool()["pool_bytes"] >= tensor.size, "the neighbour's offer")

    def catch_up(self, leader, follower, leader_is_sound=True):
        """Leaves the leader stopped halfway. Returns the follower's load, which waits for it."""
        for worker in (leader,) if self.are_twins else (leader, follower):
            worker.run(do, "allocate", X, REST)
        leader.run(do, "load", X)
        if leader_is_sound:
            self.wait_offered(X)
        leader.signal(signal.SIGSTOP)
        leader.wait_stopped()
        load = follower.start.run(do, "load", X, REST)

        def waits():
            return (self.host.row(follower) or {}).get("state") == "waiting"

        wait_until(lambda: load.done() or waits(), "the follower to wait")
        self.has_waited = not load.done()
        return load

    def race(self, leader, follower, **options):
        load = self.catch_up(leader, follower, **options)
        leader.signal(signal.SIGCONT)
        leader.run(do, "load", REST)
        leader.run(do, "commit")
        load.result()

    def leading(self, faulty, sound):
        self.race(faulty, sound, leader_is_sound=False)

    def following(self, faulty, sound):
        self.race(sound, faulty)

    def surviving(self, faulty, sound):
        load = self.catch_up(sound, faulty)
        sound.kill()
        load.result()

    def crossing(self, faulty, sound):
        faulty.run(do, "load", X)
        sound.run(do, "load", Y)
        self.wait_offered(Y)
        at_once((faulty, "load", Y), (sound, "load", X))

    @contextlib.contextmanager
    def pair(self, fault):
        switches = {"LD_PRELOAD": FAULTY_LIBRARY, "FAULT": None}
        switches["CUSIM_FAIL" if self.kind == "driver" else "FAULT"] = fault
        other = "a" if self.are_twins else "b"
        faulty = self.host.worker(None, env=switches, model="a", timeout=TIMEOUT)
        sound = self.host.worker(None, model=other, timeout=TIMEOUT)
        try:
            yield faulty, sound
        finally:
            for worker in (faulty, sound):
                worker.kill()
            self.wait_nothing_is_held()

    def live(self, faulty, sound):
        """Returns whether the process with the fault gave up."""
        at_once((faulty, "begin"), (sound, "begin"))
        self.play(faulty, sound)
        workers = (faulty,) if self.play == self.surviving else (faulty, sound)
        for step in ("commit", "verify", "free"):
            at_once(*((worker, step) for worker in workers))
        if sound in workers:
            assert sound.run(outcome) == ([], False), "the neighbour got an error"
        return faulty.run(outcome)[1]

    def wait_nothing_is_held(self):
        def is_given_back():
            if self.host.used():  # for a while after a death, `evict` is slow
                self.host.cli("evict")
            return self.host.used() == 0

        wait_until(is_given_back, lambda: f"the memory of {self.host.used()} bytes to go", 10)

    def rehearse(self):
        """Returns how often the process makes each call."""
        with self.pair(None) as (faulty, sound):
            self.live(faulty, sound)
            assert faulty.run(outcome) == ([], False)
            assert self.play == self.crossing or self.has_waited
            taker = sound if self.play == self.leading else faulty
            # The last bytes that a stopped leader has uploaded may never arrive.
            assert taker.counters().skipped_bytes > X.size / 2, "the loads did not meet"
            if self.kind == "driver":
                return self.host.driver_statistics(faulty)["calls"]
            return calls_of_kind(parse_counts(faulty.run(library_calls)), self.kind)

    def survive(self, fault):
        """Returns what went wrong, if anything."""
        lasting = "+" in fault
        with self.pair(fault) as (faulty, sound):
            try:
                gave_up = self.live(faulty, sound)
                if not lasting:
                    assert not gave_up, f"twice, {faulty.run(outcome)[0]}"
                    assert not sound.lines("going on without it"), "it held its neighbour up"
                    if not fault.startswith(GIVING_BACK):
                        self.wait_nothing_is_held()
                faulty.exit()
                assert not faulty.lines("internal error") + sound.lines("internal error")
            except Exception as error:
                left_a_hole = lasting and fault.startswith(MAPPING) and HOLE in faulty.stderr
                if left_a_hole and isinstance(error, CudaError):
                    return None
                return f"FAULT={fault}: {error!r}\n{faulty.stderr}{sound.stderr}"


ROLES = [f"{part}_replica" for part in ("leading", "following", "crossing", "surviving")]
TWIN_ROLES = ["following_twin", "surviving_twin"]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", ["driver"])
@pytest.mark.parametrize("role", ROLES)
def test_the_last_call_that_makes_maps_or_passes_on_memory_may_fail(machine, role, kind):
    trials = Trials(machine, role, kind)
    calls = trials.rehearse()
    last = tuple(f"{name}:{calls[name]}:" for name in SAMPLED if name in calls)
    run_cases([case for case in cases_of(calls) if case.startswith(last)], trials.survive)


@pytest.mark.extra
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("kind", ["driver", "system", "malloc"])
@pytest.mark.parametrize("role", ROLES + TWIN_ROLES)
def test_each_call_of_a_load_that_meets_another_may_fail(machine, role, kind, shard):
    trials = Trials(machine, role, kind)
    run_shard(cases_of(trials.rehearse()), shard, trials.survive)
