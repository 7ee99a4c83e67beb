"""The stages of the check, most telling first. Time that one leaves over goes to the next.

A job that measures the card's memory or a time is in a stage of width 1, or waits for its turn.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness.paths import BUILD, COMMAND, ROOT, SIMULATOR

from .jobs import Job, Stage
from .workloads import WORKLOADS

SECONDS = 480
PARTS = ("basics", "engines", "facts", "experiments", "speeds", "scenarios", "more-scenarios")
MEMORY_PER_JOB = 3 << 30
WIDEST = 12
FAILED_TEST = re.compile(r"^(?:FAILED|ERROR) (tests/\S+?::\w+)", re.MULTILINE)

# These assume nothing that only the simulator promises.
SCENARIOS = (
    "test_harness.py",
    "one_copy/test_sharing.py",
    "writes/test_guard.py",
    "writes/test_detach.py",
    "invisible/test_doors.py",
    "memory/test_free_memory.py",
    "keeper/test_keeper.py",
)
# Those of them that are run again with the card to themselves, to see its memory.
MEASURED_SCENARIOS = (
    "measured_from_outside",
    "share_without_being_asked",
    "start_together",
    "detaches_only_the_extent",
    "never_stops_launching",
    "resetting_the_context",
)
# These were written for the simulator, so a failure on a GPU is reported and decides nothing.
MORE_SCENARIOS = (
    "invisible/test_pointers.py",
    "invisible/test_capture.py",
    "writes/test_guard_graphs.py",
    "writes/test_launching_calls.py",
    "invisible/test_ipc.py",
    "invisible/test_ordered.py",
    "swapping/test_commands.py",
)


@dataclass
class Machine:
    about: dict  # what gpu-info printed
    scratch: Path
    rehearsal: bool
    engine_python: str | None

    @property
    def width(self):
        room = int(self.about["total_bytes"]) - int(self.about["used_bytes"])
        return max(1, min(WIDEST, 2 * len(os.sched_getaffinity(0)), room // MEMORY_PER_JOB))

    @property
    def is_large(self):
        """Whether all engines' replicas can start at once. They still take turns: see turn.py."""
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return memory >= 96 << 30 and len(os.sched_getaffinity(0)) >= 8


def _listed(program):
    """The name and the traits of each thing that the program can run."""
    listing = subprocess.check_output([program, "--list"], text=True, timeout=30)
    return [(name, traits) for name, *traits in map(str.split, listing.splitlines())]


def _basics(machine):
    doctor = [COMMAND, "doctor", "--dir", machine.scratch / "doctor"]
    demo = [sys.executable, ROOT / "scripts/demo.py", "--build", BUILD]
    return [
        Job("basics", "demo", demo + ["--simulate"] * machine.rehearsal, 40),
        Job("basics", "doctor", doctor, 20),
    ]


def _engines(machine, warm_up, limit=SECONDS):
    jobs = []
    for name, workload in WORKLOADS.items():
        command = [sys.executable, "-m", "gpu_check.compare", name, machine.scratch]
        command += ["--python", machine.engine_python or sys.executable]
        command += ["--simulated"] * machine.rehearsal + ["--warm-up"] * warm_up
        job = Job("engines", name, [*command, f"--seconds={limit}"], SECONDS)
        if workload.packages and not machine.engine_python:
            job.skip = f"it needs {', '.join(workload.packages)}, and --python was not given"
        if warm_up:
            job.name, job.limit, job.decides, job.quiet = f"{name} (warm-up)", 120, False, True
        if not warm_up or (workload.packages and not job.skip):
            jobs.append(job)
    return jobs


def _facts(machine, alone):
    program = BUILD / "tests/conformance"

    def job(name, traits):
        command, decides = [program, name], machine.rehearsal or "relied-on" in traits
        repeat = (lambda _: command) if decides and not alone else None
        return Job("facts", name, command, 35, decides, quiet=True, repeat=repeat)

    return [job(name, traits) for name, traits in _listed(program) if alone == ("alone" in traits)]


def _experiments(machine, *needs):
    program = BUILD / "tests/experiments"
    return [
        Job("experiments", name, [program, name], 65, decides=machine.rehearsal)
        for name, traits in _listed(program)
        if tuple(traits) == needs
    ]


def _weight_slots(machine):
    command = [machine.engine_python, "-m", "gpu_check.weight_slots"]
    if machine.rehearsal:
        command = [SIMULATOR / "run", *command, "--simulated"]
    job = Job("experiments", "weight-slots", command, 100, decides=machine.rehearsal)
    if not machine.engine_python:
        job.skip = "it needs torch, and --python was not given"
    return job


def _speeds(machine):
    """The digest kernel's speed, the time and the stalls of a settle, and those of a swap."""
    command = [sys.executable, "-m", "bench", "--rounds=1"]
    variables = {"PYTHONPATH": f"{ROOT / 'tests'}:{ROOT / 'build/python'}"}

    def job(parts, mib, decides=True):
        options = [f"--only={part}" for part in parts]
        options += ["--simulate", "--mib=128"] if machine.rehearsal else [f"--mib={mib}"]
        name = " and ".join(parts)
        return Job("speeds", name, command + options, 50, decides, variables=variables)

    # The last may run llama-server, for which a slow machine has no time left.
    return [
        job(["digests", "stalls"], 2048),
        job(["swapping"], 2048),
        job(["switching"], 1024, decides=machine.rehearsal),
    ]


def _why_no_scenarios(machine):
    if machine.about["mps"] == "on":
        return "some fault on purpose, which under MPS stops other processes"
    try:
        os.close(os.pidfd_open(os.getpid()))
    except (AttributeError, OSError):
        return "they need pidfd_open, which this kernel or this Python lacks"
    return ""


def _scenarios(machine, part, files, only=()):
    """Runs them side by side, or `only` those named, in turn and with the card's memory checked."""
    pytest = [sys.executable, "-m", "pytest", "-p", "timeout", "-p", "xdist", "--real-gpu"]
    pytest += ["--verbose", "--tb=short", "-m", "not slow"]
    if not machine.rehearsal:
        pytest.append("--timeout=45")  # or one test that waits in vain takes the others' time
    paths = [ROOT / "tests/scenarios" / file for file in files]
    job = Job(part, "side by side", pytest + paths, SECONDS, decides=part == "scenarios")
    if only:
        job.name = "with memory measured"
        job.command += ["-k", " or ".join(only)]
    else:
        job.command += ["--shared-gpu", f"-n{min(machine.width, 8)}", "--dist=worksteal"]
    if job.decides and not only:
        job.repeat = lambda output: pytest + (FAILED_TEST.findall(output) or paths)
    # The machine's own plug-ins may not suit our pytest.
    job.variables = {"PYTHONPATH": ROOT / "build/python", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    job.skip = _why_no_scenarios(machine)
    return [job]


def stages(machine, parts, seconds):
    # The warm-ups make the models and fill the compilers' caches, which takes no quiet card.
    unmeasured = [*_engines(machine, warm_up=True), _weight_slots(machine)]
    unmeasured += _facts(machine, alone=False) + _experiments(machine)
    engines = _engines(machine, warm_up=False, limit=max(seconds, SECONDS) // 8)
    plan = [
        Stage(_basics(machine), ends_by=60),
        Stage(unmeasured, ends_by=170, width=machine.width),
        Stage(engines, ends_by=350, width=len(engines) if machine.is_large else 1),
        Stage(_speeds(machine), ends_by=390),
        Stage(_facts(machine, alone=True) + _experiments(machine, "alone"), ends_by=400),
        Stage(_experiments(machine, "unused-gpu"), ends_by=420, keeps_gpu_up=False),
        Stage(_scenarios(machine, "scenarios", SCENARIOS), ends_by=465),
        Stage(_scenarios(machine, "scenarios", SCENARIOS, only=MEASURED_SCENARIOS), ends_by=465),
        Stage(_scenarios(machine, "more-scenarios", MORE_SCENARIOS), ends_by=465),
    ]
    for stage in plan:
        stage.jobs = [job for job in stage.jobs if job.part in parts]
        stage.ends_by *= seconds / SECONDS
        for job in stage.jobs:
            job.limit *= max(1, seconds / SECONDS)
    return plan
