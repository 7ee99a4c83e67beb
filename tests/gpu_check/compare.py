"""Runs one workload's replicas without and then with the preload, and compares the two rounds.

It fails if an output differs in any bit, a replica fails, weightpool reports trouble, or the card's
memory after serving or at its peak is out of the workload's bounds. Times are only reported.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from harness import EXTENT, MIB, PAGE, CudaError
from harness.gpu import Gpu
from harness.paths import COMMAND, LIBRARY, SIMULATOR
from harness.process import inherit_orphans
from harness.worker import Worker, WorkerDied

from . import SKIPPED_STATUS
from .jobs import end_orphans
from .turn import Turn
from .workloads import REPLICAS, WORKLOADS, Missing, Options, StepFailed, engine_variables

STEP_SECONDS = 600  # the check's own limit comes first
SETTLE_SECONDS, RESHARE_SECONDS = 15, 5
STATUS_LAG, REST_SECONDS = 0.3, 0.2
SAMPLE_SECONDS = 0.005
# Beside one tensor, the peak may hold this: an extent that is being cut, and on a GPU what the
# driver's own use varies by.
PEAK_MARGIN, SIMULATED_PEAK_MARGIN = 128 * MIB, 24 * MIB
LINES_SHOWN = 12
LOADED, FIRST, SERVED, CHANGED = "loaded", "first requests", "served again", "weights changed"

waits = []  # which a faster machine would not shorten


class Card:
    """The memory in use by all processes, seen from one without the preload."""

    def __init__(self):
        os.environ["CUSIM_SPARSE"] = "1"  # so that filling a simulated card costs the host nothing
        self._gpu = Gpu()
        self._gpu.use(0)
        self.peak = 0
        threading.Thread(target=self._sample, daemon=True).start()

    def used(self):
        free, total = self._gpu.memory_info()
        self.peak = max(self.peak, total - free)
        return total - free

    def _sample(self):
        self._gpu.join_context()
        while True:
            self.used()
            time.sleep(SAMPLE_SECONDS)

    def at_rest(self):
        """What is in use once the driver has stopped freeing the memory of earlier processes."""
        seen = [None]

        def is_unchanged():
            seen.append(self.used())
            return seen[-1] == seen[-2]

        await_true(is_unchanged, REST_SECONDS)
        return seen[-1]

    def fill(self, spare):
        step = 1 << 40
        while step >= PAGE:
            try:
                if self._gpu.memory_info()[0] >= step + spare:
                    self._gpu.allocate(step)
                    continue
            except CudaError:  # not all that counts as free can be had
                pass
            step //= 2


def await_true(condition, pause=0.05, patience=SETTLE_SECONDS):
    """Returns the seconds that it took, or None if it did not come true."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() > start + patience:
            return None
        wait(pause)
    return time.monotonic() - start


def wait(seconds):
    time.sleep(seconds)
    waits.append(seconds)


class Replicas:
    """Processes of one workload. They start at once, and leave the GPU alone until `open`."""

    def __init__(self, arguments, folder, count, preload):
        self.preload, self.folder = preload, folder
        folder.mkdir()
        variables = os.environ | engine_variables(arguments.scratch, arguments.simulated)
        variables |= dict(WORKLOADS[arguments.workload].variables)
        if arguments.simulated and WORKLOADS[arguments.workload].simulator_lacks:
            variables["CUDA_VISIBLE_DEVICES"] = ""
        if preload:
            variables |= {
                "LD_PRELOAD": str(LIBRARY),
                "WEIGHTPOOL_DIR": str(folder / "pool"),
                "WEIGHTPOOL_TRACE": str(folder / "trace.jsonl"),
                "WEIGHTPOOL_LINGER": "0",
            }
        command = [arguments.python, "-m", "harness.serve"]
        if arguments.simulated:
            command.insert(0, SIMULATOR / "run")
            variables["CUSIM_EXECUTE"] = "1"
        self.workers = [Worker(command, variables, folder / f"replica-{n}") for n in range(count)]
        self._preparing = [
            self._begin(
                worker,
                "prepare",
                arguments.workload,
                Options(arguments.scratch, arguments.simulated, number),
            )
            for number, worker in enumerate(self.workers)
        ]

    @staticmethod
    def _begin(worker, *request):
        return worker.send("main", "run", (([], "gpu_check.workloads", "step"), *request), {})

    def await_prepared(self):
        return [call.result(STEP_SECONDS) for call in self._preparing][0][0]

    def ask(self, step, workers=None):
        """Runs a step on all of them together. Returns the answers and the longest time."""
        calls = [self._begin(worker, step) for worker in workers or self.workers]
        answers, times = zip(*(call.result(STEP_SECONDS) for call in calls), strict=True)
        return answers, max(times)

    def rows(self):
        if not self.preload:
            return []
        command = [COMMAND, "status", "--json", "--dir", self.folder / "pool"]
        listing = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
        return json.loads(listing)["processes"] if listing else []

    def await_settled(self, count):
        """Waits until that many have finished their loads in weightpool's eyes, and says when."""
        if not self.preload:
            return ""
        done = ("ready", "private")
        seconds = await_true(lambda: sum(row["state"] in done for row in self.rows()) >= count)
        if seconds is None:
            return f", NOT ready {SETTLE_SECONDS} s later"
        return f", ready {seconds:.2f} s later"

    def settle_seconds(self):
        """The longest that any one process spent in settles, by the trace."""
        spent = {}
        with contextlib.suppress(FileNotFoundError), open(self.folder / "trace.jsonl") as trace:
            for event in (json.loads(line) for line in trace if line.endswith("\n")):
                if event["event"] == "settle":
                    spent[event["pid"]] = spent.get(event["pid"], 0) + event["duration"] / 1e6
        return max(spent.values(), default=0)

    def show_logs(self, everything):
        for number, worker in enumerate(self.workers, 1):
            lines = worker.stderr.splitlines() if everything else worker.lines()
            for line in lines[-LINES_SHOWN * (3 if everything else 1) :]:
                print(f"  replica {number}: {line}")

    def end(self):
        for worker in self.workers:
            worker.kill()


@dataclass
class Round:
    tensors: list = field(default_factory=list)  # their sizes
    peak: int = 0  # until the end of serving
    used: dict = field(default_factory=dict)  # by moment, as are the next two
    outputs: dict = field(default_factory=dict)  # for each time of serving, each replica's
    rows: dict = field(default_factory=dict)


def total(rows, name):
    return sum(gpu[name] for row in rows for gpu in row["gpus"])


def mib(size):
    return f"{size / 2**20:.0f} MiB"


def describe(rows):
    reasons = {}
    for gpu in (gpu for row in rows for gpu in row["gpus"]):
        for reason, size in gpu["unshared"].items():
            reasons[reason] = reasons.get(reason, 0) + size
    counts = (f"{name} {[row[name] for row in rows]}" for name in ("trials", "detaches", "settles"))
    private = ", ".join(f"{mib(size)} {reason}" for reason, size in reasons.items())
    return (
        f"    status: shared MiB {[total([row], 'shared_bytes') >> 20 for row in rows]}, "
        f"{', '.join(counts)}; private in all: {private or 'nothing'}"
    )


def held_once(plain, used):
    """The part of the weights that the replicas hold once, if the card holds that much."""
    return (plain.used[SERVED] - used) / (REPLICAS - 1) / sum(plain.tensors)


def peak_bound(plain, workload, margin):
    saved = (REPLICAS - workload.copies_at_peak) * workload.least_share * sum(plain.tensors)
    # Replicas that hold a copy each may all be cutting an extent out of it.
    cuts = workload.copies_at_peak * EXTENT if workload.copies_at_peak > 1 else 0
    return plain.peak - saved + max(cuts, *plain.tensors) + margin


def run_round(replicas, card, workload, plain=None):
    """Prints each figure as it comes, so that a round that is cut short still tells something."""
    result = Round()
    baseline = card.peak = card.at_rest()

    def record(moment, text):
        result.rows[moment], result.used[moment] = replicas.rows(), card.used() - baseline
        peak = mib(card.peak - baseline)
        print(f"  {moment}: {text}; card {mib(result.used[moment])}, peak so far {peak}")
        if result.rows[moment]:
            print(describe(result.rows[moment]))

    def serve(moment):
        outputs, seconds = replicas.ask("serve")
        result.outputs.setdefault(moment, []).append(outputs)
        return f"{seconds:.3f} s"

    def is_within_bound():
        if held_once(plain, card.used() - baseline) >= workload.least_share:
            return True
        if workload.copies_at_peak > 1:
            serve(SERVED)
        return False

    replicas.ask("open")
    print(f"  with contexts: card {mib(card.used() - baseline)}")
    first, others = replicas.workers[:1], replicas.workers[1:]
    times = []
    for who, workers, count in (("the first", first, 1), ("the others", others, REPLICAS)):
        (result.tensors, *_), seconds = replicas.ask("load", workers)
        times.append(f"{who} in {seconds:.2f} s{replicas.await_settled(count)}")
    record(LOADED, "; ".join(times))
    record(FIRST, serve(FIRST))
    # Sharing may come late. A loss of it comes with the request, so one more follows the wait.
    if plain:
        patience = SETTLE_SECONDS if workload.copies_at_peak > 1 else RESHARE_SECONDS
        await_true(is_within_bound, REST_SECONDS, patience)
    took = serve(SERVED)
    wait(STATUS_LAG if plain else 0)
    record(SERVED, took)
    result.peak = card.peak - baseline
    if workload.changes_weights:
        if plain and workload.fills_card:
            card.fill(spare=min(max(result.tensors) // 2, 32 * MIB))
        replicas.ask("change")
        took = serve(CHANGED)
        wait(STATUS_LAG if plain else 0)
        record(CHANGED, took)
    if plain:
        print(f"  time inside settles, in the busiest replica: {replicas.settle_seconds():.2f} s")
        replicas.show_logs(everything=False)
    replicas.end()
    return result


def output_faults(plain, shared):
    served = (plain.outputs[FIRST], plain.outputs[SERVED])
    if len({output for requests in served for outputs in requests for output in outputs}) > 1:
        yield "the replicas disagree even without the preload, so their outputs show nothing"
    else:
        for moment, (expected, *_) in plain.outputs.items():
            for index, right in enumerate(expected):
                if any(outputs[index] != right for outputs in shared.outputs[moment]):
                    yield f"WRONG OUTPUT from replica {index + 1} at '{moment}'"
    if CHANGED in plain.outputs and len(set(plain.outputs[CHANGED][0])) < REPLICAS:
        yield "the changes to the weights did not give each replica an output of its own"


def faults(plain, shared, workload, margin):
    """Yields what is wrong, as sentences."""
    yield from output_faults(plain, shared)
    rows = dict(shared.rows)
    if workload.fills_card and not total(rows.pop(CHANGED), "host_bytes"):
        yield "host memory did not stand in on the full card"
    for trouble in {row["trouble"] for some in rows.values() for row in some} - {None}:
        yield f"weightpool reports trouble: {trouble}"
    if held_once(plain, shared.used[SERVED]) < workload.least_share:
        yield "TOO LITTLE IS SHARED after serving"
    if shared.peak > peak_bound(plain, workload, margin):
        yield "THE PEAK IS TOO HIGH"


def headline(plain, shared, workload, margin):
    return (
        f"of {mib(sum(plain.tensors))}, {held_once(plain, shared.used[SERVED]):.0%} held once "
        f"after serving (at least {workload.least_share:.0%}); peak {mib(shared.peak)} (at most "
        f"{mib(peak_bound(plain, workload, margin))}, and {mib(plain.peak)} without); "
        f"{sum(row['trials'] for row in shared.rows[SERVED])} trials"
    )


def run_alone(start):
    lone = start("alone", 1, preload=False)
    print(lone.await_prepared())
    for step in ("open", "load", "serve", "change", "serve"):
        print(f"  {step}: {lone.ask(step)[1]:.2f} s")


def compare(start, workload, turn, margin):
    plain, shared = start("plain", REPLICAS, preload=False), start("shared", REPLICAS, preload=True)
    print(plain.await_prepared())
    shared.await_prepared()
    turn.take()
    card, rounds = Card(), []
    for title, replicas in (("without", plain), ("with", shared)):
        print(f"{REPLICAS} replicas {title} the preload")
        rounds.append(run_round(replicas, card, workload, *rounds))
    print(f"waited: {sum(waits):.1f} s")
    wrong = list(faults(*rounds, workload, margin))
    figures = headline(*rounds, workload, margin)
    print(f"result: {'; '.join(wrong) or 'outputs equal bit for bit'}; {figures}")
    return not wrong


def run(arguments, folder, cleanup, turn):
    workload, started = WORKLOADS[arguments.workload], []
    margin = SIMULATED_PEAK_MARGIN if arguments.simulated else PEAK_MARGIN

    def start(name, count, preload):
        started.append(Replicas(arguments, folder / name, count, preload))
        cleanup.callback(started[-1].end)
        return started[-1]

    print(workload.description)
    try:
        if arguments.warm_up:
            run_alone(start)
        elif arguments.simulated and workload.simulator_lacks:
            run_alone(start)
            print(
                f"not run: the simulator lacks {workload.simulator_lacks}; it ran once on the CPU"
            )
            return SKIPPED_STATUS
        elif not compare(start, workload, turn, margin):
            return 1
    except Missing as reason:
        print(f"not run: {reason}")
        return SKIPPED_STATUS
    except (StepFailed, WorkerDied, KeyboardInterrupt) as error:
        print(f"stopped: {str(error) or 'out of time'}")
        for replicas in started:
            print(f"The last lines of the round '{replicas.folder.name}':")
            replicas.show_logs(everything=True)
        return 1
    return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("scratch", type=Path, help="a folder for models and caches")
    parser.add_argument("--python", default=sys.executable, help="the replicas' Python")
    parser.add_argument("--simulated", action="store_true", help="small models, on the simulator")
    parser.add_argument("--warm-up", action="store_true", help="one replica, and no measuring")
    parser.add_argument("--seconds", type=int, default=0, help="for imports, and for the rounds")
    arguments = parser.parse_args()
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    # Held until the replicas have ended. Warm-ups share the machine, and never take their turn.
    turn = Turn(arguments.scratch, arguments.workload, arguments.seconds)
    with contextlib.ExitStack() as cleanup:
        # Not under `scratch`, which may be too long a path for a socket.
        folder = tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True)
        cleanup.enter_context(folder)
        inherit_orphans()
        cleanup.callback(end_orphans)
        return run(arguments, Path(folder.name), cleanup, turn)


if __name__ == "__main__":
    sys.exit(main())
