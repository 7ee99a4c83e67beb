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
FIND_LIBRARIES = """import glob, sys
print(*(found for folder in sys.path for found in glob.glob(folder + "/nvidia/*/lib")), sep=":")"""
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
    workloads: list

    @property
    def width(self):
        if self.rehearsal:
            return min(WIDEST, 2 * len(os.sched_getaffinity(0)))
        room = int(self.about["total_bytes"]) - int(self.about["used_bytes"])
        return max(1, min(WIDEST, 2 * len(os.sched_getaffinity(0)), room // MEMORY_PER_JOB))

    @property
    def testers(self):
        return min(self.width, 8)

    @property
    def library_path(self):
        """With the folders of the engines' own CUDA libraries, which wheels keep off the path."""
        python = self.engine_python or sys.executable
        asked = subprocess.run([python, "-c", FIND_LIBRARIES], capture_output=True, text=True)
        return ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), asked.stdout.strip()]))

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


def _engines(machine, with_packages, warm_up=False, limit=SECONDS):
    jobs = []
    for name, workload in WORKLOADS.items():
        if bool(workload.packages) != with_packages or name not in machine.workloads:
            continue
        command = [sys.executable, "-m", "gpu_check.compare", name, machine.scratch]
        command += ["--python", machine.engine_python or sys.executable]
        command += ["--simulated"] * machine.rehearsal + ["--warm-up"] * warm_up
        job = Job("engines", name, [*command, f"--seconds={limit}"], SECONDS)
        if workload.packages and not machine.engine_python:
            job.skip = f"it needs {', '.join(workload.packages)}, and --python was not given"
        if name == "tensor-maps" and not machine.rehearsal and int(machine.about["capability"]) < 9:
            job.skip, job.decides = "this GPU has no tensor maps", False
        if warm_up:
            job.name, job.limit, job.decides, job.quiet = f"{name} (warm-up)", 120, False, True
        if not (warm_up and job.skip):
            jobs.append(job)
    return jobs


def _facts(machine, alone):
    program = BUILD / "tests/conformance"

    def job(name, traits):
        command, decides = [program, name], machine.rehearsal or "relied-on" in traits
        decides &= "two-gpus" not in traits or int(machine.about["gpus"]) > 1
        repeat = (lambda _: command) if decides and not alone else None
        return Job("facts", name, command, 35, decides, quiet=True, repeat=repeat)

    return [job(name, traits) for name, traits in _listed(program) if alone == ("alone" in traits)]


def _experiments(machine, *needs):
    program = BUILD / "tests/experiments"
    names = [name for name, traits in _listed(program) if tuple(traits) == needs]
    jobs = [Job("experiments", name, [program, name], 65, machine.rehearsal) for name in names]
    for job in jobs:
        if job.name == "library-launches" and machine.rehearsal:
            job.command.insert(0, SIMULATOR / "run")
            job.variables = {"CUSIM_RUNTIME": "13"}
        elif job.name == "library-launches":
            job.variables = {"LD_LIBRARY_PATH": machine.library_path}
    return jobs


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
        job.command += ["--shared-gpu", f"-n{machine.testers}", "--dist=worksteal"]
    if job.decides and not only:
        job.repeat = lambda output: pytest + (FAILED_TEST.findall(output) or paths)
    # The machine's own plug-ins may not suit our pytest.
    job.variables = {"PYTHONPATH": ROOT / "build/python", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if machine.about["mps"] == "on":
        job.skip = "some fault on purpose, which under MPS stops other processes"
    return [job]


def stages(machine, parts, seconds):
    """Each stage is sure of its own seconds, whatever those before it do."""
    limit, wide = max(seconds, SECONDS) // 8, machine.width
    engines = _engines(machine, with_packages=True, limit=limit)
    # The warm-ups make the models and fill the compilers' caches, which takes no quiet card.
    unmeasured = [*_engines(machine, with_packages=True, warm_up=True), _weight_slots(machine)]
    measured_scenarios = _scenarios(machine, "scenarios", SCENARIOS, only=MEASURED_SCENARIOS)
    plan = [
        Stage("basics", _basics(machine), 20),
        Stage("facts", _facts(machine, alone=False), 15, wide),
        Stage("facts about memory", _facts(machine, alone=True), 15),
        Stage("workloads of the driver", _engines(machine, with_packages=False, limit=limit), 45),
        Stage("experiments that measure", _experiments(machine, "alone"), 45),
        Stage("other experiments, warm-ups", unmeasured + _experiments(machine), 60, wide),
        Stage("workloads of engines", engines, 130, len(engines) if machine.is_large else 1),
        Stage("scenarios", _scenarios(machine, "scenarios", SCENARIOS), 40, machine.testers),
        Stage("scenarios that measure", measured_scenarios, 25),
        Stage("speeds", _speeds(machine), 35),
        Stage("an unused GPU", _experiments(machine, "unused-gpu"), 20, keeps_gpu_up=False),
        Stage(
            "more scenarios",
            _scenarios(machine, "more-scenarios", MORE_SCENARIOS),
            15,
            machine.testers,
        ),
    ]
    ends_by = 0
    for stage in plan:
        stage.jobs = [job for job in stage.jobs if job.part in parts]
        stage.share *= seconds / SECONDS
        stage.ends_by = ends_by = ends_by + stage.share
        for job in stage.jobs:
            job.limit *= max(1, seconds / SECONDS)
    return plan
