"""Runs one workload's replicas without and then with the preload, and compares the two rounds.

It fails if an output differs in any bit, a replica fails, or weightpool reports trouble or shares
nothing. How much is shared, and how fast, is only reported.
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

from harness.gpu import Gpu
from harness.paths import COMMAND, LIBRARY, SIMULATOR
from harness.process import inherit_orphans
from harness.worker import Worker, WorkerDied

from . import SKIPPED_STATUS
from .jobs import end_orphans
from .turn import Turn
from .workloads import WORKLOADS, Missing, Options, StepFailed, engine_variables

REPLICAS = 3
STEP_SECONDS = 600  # the check's own limit comes first
SETTLE_SECONDS = 15
# `status` lags by 0.25 s, and the guard judges a trial a second after it.
LAG, QUIET = 0.5, 2
SAMPLE_SECONDS = 0.005
LINES_SHOWN = 12
LOADED, FIRST, SERVED, CHANGED = "loaded", "first requests", "served again", "weights changed"


class Card:
    """The memory in use by all processes, seen from one without the preload."""

    def __init__(self):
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


def await_rest(look, before=None):
    """Returns what `look` gives once it stays so. A change since `before` takes longer to trust."""
    seen, since = look(), time.monotonic()
    deadline = since + SETTLE_SECONDS
    while time.monotonic() < since + (LAG if before in (None, seen) else QUIET):
        if time.monotonic() > deadline:
            print(f"  the figures were still changing after {SETTLE_SECONDS} s")
            break
        time.sleep(0.1)
        if (now := look()) != seen:
            seen, since, before = now, time.monotonic(), before and seen
    return seen


class Replicas:
    """Processes of one workload. They start at once, and leave the GPU alone until `open`."""

    def __init__(self, arguments, folder, count, preload):
        self.preload, self.folder = preload, folder
        folder.mkdir()
        variables = os.environ | engine_variables(arguments.scratch, arguments.simulated)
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
        start = time.monotonic()
        while time.monotonic() < start + SETTLE_SECONDS:
            rows = [row for row in self.rows() if row["state"] in ("ready", "private")]
            if sum(row["settles"] > 0 for row in rows) >= count:
                return f", settled {time.monotonic() - start:.2f} s later"
            time.sleep(0.05)
        return f", NOT settled {SETTLE_SECONDS} s later"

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
    weights: int = 0
    peak: int = 0
    used: dict = field(default_factory=dict)  # by moment, as are the next two
    outputs: dict = field(default_factory=dict)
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


def run_round(replicas, card, changes_weights):
    """Prints each figure as it comes, so that a round that is cut short still tells something."""
    result = Round()
    baseline = card.peak = await_rest(card.used)

    def look():
        return replicas.rows(), card.used()

    def record(moment, text, before):
        rows, used = await_rest(look, before if replicas.preload else None)
        result.rows[moment], result.used[moment] = rows, used - baseline
        result.peak = card.peak - baseline
        print(f"  {moment}: {text}; card {mib(used - baseline)}, peak so far {mib(result.peak)}")
        if rows:
            print(describe(rows))

    replicas.ask("open")
    print(f"  with contexts: card {mib(card.used() - baseline)}")
    first, others = replicas.workers[:1], replicas.workers[1:]
    times = []
    for who, workers, count in (("the first", first, 1), ("the others", others, REPLICAS)):
        (result.weights, *_), seconds = replicas.ask("load", workers)
        times.append(f"{who} in {seconds:.2f} s{replicas.await_settled(count)}")
    record(LOADED, "; ".join(times), None)
    for moment in (FIRST, SERVED, CHANGED)[: 2 + changes_weights]:
        before = look()
        if moment == CHANGED:
            replicas.ask("change")
        result.outputs[moment], seconds = replicas.ask("serve")
        record(moment, f"{seconds:.3f} s", before)
    if replicas.preload:
        print(f"  time inside settles, in the busiest replica: {replicas.settle_seconds():.2f} s")
        replicas.show_logs(everything=False)
    replicas.end()
    return result


def faults(plain, shared, must_share):
    """Yields what is wrong, as sentences."""
    if len({*plain.outputs[FIRST], *plain.outputs[SERVED]}) > 1:
        yield "the replicas disagree even without the preload, so their outputs show nothing"
    else:
        for moment, expected in plain.outputs.items():
            for index, output in enumerate(shared.outputs[moment]):
                if output != expected[index]:
                    yield f"WRONG OUTPUT from replica {index + 1} at '{moment}'"
    if CHANGED in plain.outputs and len(set(plain.outputs[CHANGED])) < REPLICAS:
        yield "the changes to the weights did not give each replica an output of its own"
    troubles = {row["trouble"] for rows in shared.rows.values() for row in rows}
    for trouble in troubles - {None}:
        yield f"weightpool reports trouble: {trouble}"
    if must_share and not any(total(rows, "shared_bytes") for rows in shared.rows.values()):
        yield "nothing was shared"


def headline(plain, shared):
    def held_once(moment):
        saved = plain.used[moment] - shared.used[moment]
        return f"{saved / (REPLICAS - 1) / plain.weights:.0%}"

    last_rows = list(shared.rows.values())[-1]
    changed = f", {held_once(CHANGED)} after the change" if CHANGED in plain.used else ""
    return (
        f"of {mib(plain.weights)}, {held_once(LOADED)} held once after the load, "
        f"{held_once(SERVED)} after serving{changed}; peak {mib(shared.peak)} against "
        f"{mib(plain.peak)}; {sum(row['trials'] for row in last_rows)} trials"
    )


def run_alone(start):
    lone = start("alone", 1, preload=False)
    print(lone.await_prepared())
    for step in ("open", "load", "serve", "change", "serve"):
        print(f"  {step}: {lone.ask(step)[1]:.2f} s")


def compare(start, workload, turn):
    plain, shared = start("plain", REPLICAS, preload=False), start("shared", REPLICAS, preload=True)
    print(plain.await_prepared())
    shared.await_prepared()
    turn.take()
    card, rounds = Card(), []
    for title, replicas in (("without", plain), ("with", shared)):
        print(f"{REPLICAS} replicas {title} the preload")
        rounds.append(run_round(replicas, card, workload.changes_weights))
    wrong = list(faults(*rounds, workload.must_share))
    print(f"result: {'; '.join(wrong) or 'outputs equal bit for bit'}; {headline(*rounds)}")
    return not wrong


def run(arguments, folder, cleanup, turn):
    workload, started = WORKLOADS[arguments.workload], []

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
        elif not compare(start, workload, turn):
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
