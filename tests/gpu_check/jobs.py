"""Runs commands within a time limit, and keeps what they printed however they end."""

import contextlib
import enum
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace

from harness.process import children

from . import SKIPPED_STATUS

GRACE = 4  # seconds between asking a job to stop and killing it
POLL = 0.02
REPEAT_SECONDS = 30
# cmocka's, and pytest's unless the test was never meant for this run.
SKIP_MARK = re.compile(
    r"\[  SKIPPED \]|^SKIPPED \[\d+\] \S+ (?!needs the simulator|needs the card to itself)",
    re.MULTILINE,
)
KEEP_GPU_UP = "import ctypes, sys; ctypes.CDLL('libcuda.so.1').cuInit(0); sys.stdin.read()"


class Outcome(enum.Enum):
    PASSED = "passed"
    SKIPPED = "skipped"
    FAILED = "failed"
    CUT_SHORT = "cut short"
    NOT_REACHED = "not reached"


@dataclass
class Job:
    part: str
    name: str
    command: list
    limit: float  # seconds
    decides: bool = True  # the check does not pass unless this job does
    quiet: bool = False  # its output is of no interest if it passes
    variables: dict = field(default_factory=dict)
    skip: str = ""  # a reason not to run it
    # From the output of a failure, the command that repeats the failed steps with nothing beside.
    repeat: Callable | None = None

    outcome: Outcome = Outcome.NOT_REACHED
    seconds: float = 0
    output: str = ""
    note: str = ""

    @property
    def is_good(self):
        return self.outcome in (Outcome.PASSED, Outcome.SKIPPED)


@dataclass
class Stage:
    name: str
    jobs: list
    share: float  # seconds
    width: int = 1  # how many jobs run at once
    keeps_gpu_up: bool = True
    ends_by: float = 0  # seconds after the start of the check

    seconds: float = 0
    computing: float = 0  # processor seconds
    starts: int = 0  # of the driver, which only a rehearsal can count


class Runner:
    def __init__(self, started, scratch, on_finish):
        self.stopping = threading.Event()
        self._started, self._scratch, self._on_finish = started, scratch, on_finish

    def run(self, stage):
        deadline = self._started + stage.ends_by
        if not stage.jobs or self._is_over(deadline):
            return
        start, computed = time.monotonic(), _computed_by_children()
        # Without persistence mode, the GPU would take seconds to start again for every process.
        holder = subprocess.Popen(
            [sys.executable, "-S", "-c", KEEP_GPU_UP if stage.keeps_gpu_up else ""],
            stdin=subprocess.PIPE,
        )
        with ThreadPoolExecutor(stage.width) as pool:
            running = {pool.submit(self._run_job, job, deadline): job for job in stage.jobs}
            for future in as_completed(running):
                future.result()
                self._on_finish(running[future])
        for job in stage.jobs:
            if job.outcome is Outcome.FAILED and job.repeat:
                self._repeat(job, deadline)
        holder.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            holder.communicate(timeout=GRACE)
        end_orphans()
        stage.seconds = time.monotonic() - start
        stage.computing = _computed_by_children() - computed

    def _is_over(self, deadline):
        return self.stopping.is_set() or time.monotonic() >= deadline

    def _repeat(self, job, deadline):
        """Tells a fault from a slow machine. The job stays failed, as a rare fault is one too."""
        again = replace(job, command=job.repeat(job.output), outcome=Outcome.NOT_REACHED, output="")
        self._run_job(again, min(deadline, time.monotonic() + REPEAT_SECONDS))
        job.note = f"once more, alone: {again.outcome.value}"
        job.output += f"\n\n{job.note}\n{again.output}"
        self._on_finish(job)

    def _run_job(self, job, deadline):
        if job.skip:
            job.outcome, job.output = Outcome.SKIPPED, f"not run: {job.skip}"
            return
        if self._is_over(deadline):
            return
        start = time.monotonic()
        log = self._scratch / f"{id(job)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                job.command,
                env=os.environ | job.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        while process.poll() is None and not self._is_over(min(deadline, start + job.limit)):
            time.sleep(POLL)
        status = process.returncode
        if status is None:
            _stop(process)
        job.seconds = time.monotonic() - start
        job.output = log.read_text(errors="replace").rstrip()
        job.outcome = outcome_of(status, job.output)


def _computed_by_children():
    times = os.times()
    return times.children_user + times.children_system


def outcome_of(status, output):
    if status is None:
        return Outcome.CUT_SHORT
    if status == SKIPPED_STATUS or (status == 0 and SKIP_MARK.search(output)):
        return Outcome.SKIPPED
    return Outcome.FAILED if status else Outcome.PASSED


def _stop(process):
    """SIGINT lets a job say how far it got. One that is stuck in the driver is left behind."""
    for number, patience in ((signal.SIGINT, GRACE), (signal.SIGKILL, 1)):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(patience)


def end_orphans():
    """Ends this process's children, among which are the keepers that its jobs left behind."""
    for pid in children():
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, os.WNOHANG)
