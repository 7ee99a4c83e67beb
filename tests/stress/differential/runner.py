"""Runs a program with the preload, then without, and compares what the two runs read.

The second run has no outsider on its card, and leaves out the steps that the first was refused for
lack of memory beside one, or lost to a kill. Any other failure of a call is an error.
"""

import re
import time
from collections import Counter

from harness import MIB, QUIET, CudaError, Result, wait_until
from harness.busy import work_in_steps
from harness.host import Host

from .lane import REFUSED, perform
from .program import Step

LOST = "lost to a kill"
LOOK_PERIOD = 1
COUNTED = ("shared_bytes", "skipped_bytes", "detaches", "trials")


def take_all_but(gpu, room):
    taken = []
    while (free := gpu.memory_info()[0]) >= room + 2 * MIB:
        try:
            taken.append(gpu.allocate((free - room) // (2 * MIB) * 2 * MIB))
        except CudaError as error:  # a settle took some first
            assert error.code == Result.OUT_OF_MEMORY
    return taken


class Run:
    """`results` maps (a step's number, a part of that step) to what it returned."""

    def __init__(self, host, leader=None):
        self.host, self.leader = host, leader
        self.results, self.counts = {}, Counter()
        self.workers, self.lanes, self.pending = {}, set(), []
        self.neighbour, self.ballast, self.crowded = None, [], False
        self.devices = (0, 0)  # of each process's two lanes
        self.number, self.busy, self.swap_after, self.commands = 0, False, None, []

    def worker(self, process):
        if process not in self.workers:
            mode = "write" if process == 2 else "auto"
            self.workers[process] = self.host.worker(
                self.devices[0], preload=not self.leader, mode=mode, swap=self.swap_after
            )
            if self.busy:
                self.workers[process].run(work_in_steps, 0.02)
        return self.workers[process]

    def start(self, step, part=None):
        key = (self.number, part)
        fate = self.leader.results[key] if self.leader else None
        if fate == LOST:
            self.results[key] = LOST
            return
        thread = self.worker(step.process).on(f"lane {step.lane}")
        if (step.process, step.lane) not in self.lanes:
            thread.use(self.devices[step.lane])
            self.lanes.add((step.process, step.lane))
        call = thread.start.run(perform, step.action, step.arguments, self.crowded, fate == REFUSED)
        self.pending.append((key, step, call))

    def collect(self, entries):
        for entry in entries:
            key, step, call = entry
            try:
                self.results[key] = call.result()
            except Exception as error:
                raise AssertionError(f"step {key[0]}, {step}: {error!r}") from error
            self.pending.remove(entry)

    def ask(self, lane, action, *arguments):
        part = (*lane, action)
        self.start(Step(*lane, action, arguments), part)
        self.join()
        return self.results[self.number, part]

    def count(self, process):
        if not self.leader:
            counters = self.workers[process].counters()
            self.counts.update({name: getattr(counters, name) for name in COUNTED})

    def execute(self, steps):
        for self.number, step in enumerate(steps):  # noqa: B020
            if step.lane is None:
                getattr(self, step.action)(*step.arguments)
            else:
                self.start(step)
        self.number = len(steps)
        self.relax()
        for command in self.commands:
            command.wait()
            self.counts["sleeps"] += len(re.findall(r"swapped out [1-9]", command.stdout))
        for lane in sorted(self.lanes):
            self.ask(lane, "read_all")
        for process in self.workers:
            self.count(process)
        if not self.leader:
            self.check_nothing_leaks()

    def check_nothing_leaks(self):
        for process, lane in self.lanes:
            self.workers[process].on(f"lane {lane}").run(perform, "free_all", (), False, False)
        for process, lane in self.lanes:
            self.workers[process].on(f"lane {lane}").memory_info()
        self.evict()
        for device in self.devices:
            self.host.wait_used(0, device)
        wait_until(
            lambda: not self.host.card.statistics()["host_backed"]["used"], "no host memory in use"
        )

    # Steps without a lane

    def place_lanes(self, *devices):
        """The first step of a program that does not run on GPU 0 alone."""
        self.host.configure(gpus=max(devices) + 1)
        self.devices = devices

    def fit_card(self, size):
        """Begins a program that fills the card, with a busy thread in each process."""
        self.host.configure(memory=size)
        self.busy = True

    def execute_ptx(self):
        self.host.configure(execute=1)

    def allow_swapping(self):
        self.swap_after = 0

    def swap(self, command, at_rest):
        if at_rest:
            self.join()
        if not self.leader:
            self.commands.append(self.host.start_cli(command, "--timeout", "1500ms"))
            if at_rest:
                self.commands[-1].wait()

    def join(self):
        self.collect(list(self.pending))

    def lend(self, owner, borrower, work):
        self.join()
        loan = self.ask(owner, "export", work.target)
        self.results[self.number, (*owner, "export")] = REFUSED if loan == REFUSED else None
        if loan not in (None, REFUSED):
            seen, defined = self.ask(borrower, "borrow", work, *loan)
            self.results[self.number, (*borrower, "borrow")] = seen
            self.ask(owner, "take_back", work.target, defined)
            self.counts["loans"] += 1

    def kill(self, process, progress):
        """Strikes when the process has done that fraction of the steps that it was given."""
        own = [entry for entry in self.pending if entry[1].process == process]
        done = len(own) if self.leader else int(progress * len(own))
        self.collect(own[:done])
        for entry in own[done:]:
            self.results[entry[0]] = LOST
            self.pending.remove(entry)
        self.lanes = {lane for lane in self.lanes if lane[0] != process}
        if process in self.workers:
            self.workers.pop(process).kill()
            self.counts["kills"] += 1

    def kill_keeper(self):
        if not self.leader:
            for keeper in self.host.orphans():
                keeper.kill()
                self.counts["keeper_kills"] += 1

    def evict(self):
        if not self.leader:
            self.host.cli("evict", check=False)

    def rest(self):
        """Gives the product's timers their turn."""
        self.join()
        if not self.leader:
            time.sleep(QUIET)

    def serve(self):
        """A request to each lane, and the rest of a period of looking for weights."""
        self.join()
        before = self.shared_bytes()
        for lane in sorted(self.lanes):
            self.ask(lane, "read_tensors")
        if not self.leader:
            time.sleep(LOOK_PERIOD)
            self.counts["shared_by_serving"] += max(0, self.shared_bytes() - before)

    def shared_bytes(self):
        workers = [] if self.leader else self.workers.values()
        return sum(worker.counters().shared_bytes for worker in workers)

    def squeeze(self, room):
        self.relax()
        if not self.leader:
            self.neighbour = self.neighbour or self.host.worker(preload=False, sim={"sparse": 1})
            for device in set(self.devices):
                self.neighbour.use(device)
                self.ballast += self.neighbour.run(take_all_but, room)
            self.crowded = True

    def relax(self):
        self.join()
        while self.ballast:
            self.neighbour.free(self.ballast.pop())
        self.crowded = False


def _run(steps, page, leader=None):
    with Host(real_gpu=False, checked=True) as host:
        host.configure(granularity=page)
        run = Run(host, leader)
        try:
            run.execute(steps)
            assert not host.internal_errors()
        except Exception as error:
            said = "".join(f"\n{title}:\n{text}" for title, text in host.transcripts())
            which = "without" if leader else "with"
            raise AssertionError(f"{which} the preload, {error}{said}") from error
    return run


def _difference(got, expected):
    if isinstance(got, dict) and got.keys() == expected.keys():
        name = next(name for name in got if got[name] != expected[name])
        return f"buffer {name}, {_difference(got[name], expected[name])}"
    if isinstance(got, list):
        wrong = [(offset, size) for offset, size, _ in sorted(set(got) - set(expected))]
        return f"wrong bytes within these (offset, size): {wrong[:6]}"
    return f"{got} instead of {expected}"


def compare(steps, page):
    """Raises AssertionError if the preload makes a difference. Returns counts of what it did."""
    subject = _run(steps, page)
    reference = _run(steps, page, leader=subject)
    for (number, part), got in sorted(subject.results.items(), key=lambda item: item[0][0]):
        expected = reference.results[number, part]
        if got != expected:
            step = steps[number] if number < len(steps) else "the end"
            raise AssertionError(
                f"step {number}, {step} {part or ''}: {_difference(got, expected)}"
            )
    subject.counts["refusals"] = sum(result == REFUSED for result in subject.results.values())
    return subject.counts
