"""Checks weightpool, and what it assumes of the driver, on the first real GPU.

Exit status: 0 if the check passed, or the part of it that was asked for. 1 if it failed or is
incomplete, and 2 if it could not start.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.paths import BUILD, ROOT, SIMULATOR
from harness.process import inherit_orphans

from . import plan, report
from .jobs import Outcome, Runner
from .workloads import WORKLOADS

IDENTIFY_SECONDS = 40
# The check must not take its behaviour from the shell that starts it.
FOREIGN_VARIABLES = ("WEIGHTPOOL_", "CUSIM_", "LD_PRELOAD", "PYTORCH_ALLOC", "PYTORCH_CUDA_ALLOC")
MANY_JOBS = ("facts", "experiments")  # too many for a line of progress each


class CannotStart(Exception):
    pass


def parse_arguments():
    parser = argparse.ArgumentParser(prog="check-gpu.sh", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="use the simulator")
    parser.add_argument("--python", help="the Python that has the engines' packages")
    parser.add_argument("--only", nargs="+", choices=plan.PARTS, default=plan.PARTS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", type=int, default=plan.SECONDS, help="the time limit")
    arguments = parser.parse_args()
    if arguments.seconds <= 0:
        parser.error("--seconds must be positive")
    if arguments.python:
        found = shutil.which(arguments.python)
        if not found:
            parser.error(f"--python: there is no program {arguments.python}")
        arguments.python = os.path.abspath(found)  # a resolved link would leave its environment
    elif not arguments.rehearse:
        arguments.python = sys.executable
    return arguments


def prepare_environment(scratch, rehearse):
    for name in list(os.environ):
        if name.startswith(FOREIGN_VARIABLES):
            del os.environ[name]
    os.environ |= {
        "BUILD": str(BUILD),
        "PYTHONUNBUFFERED": "1",
        "TRITON_CACHE_DIR": str(scratch / "triton"),
    }
    if rehearse:
        (scratch / "host").mkdir()
        search_path = filter(None, [str(SIMULATOR), os.environ.get("LD_LIBRARY_PATH")])
        os.environ |= {
            "LD_LIBRARY_PATH": ":".join(search_path),
            "CUSIM_DIR": str(scratch / "host"),
            "CUSIM_MEMORY": str(7 << 30),
            "CUSIM_RDMA": "1",
        }


def identify(rehearse):
    program = BUILD / "tests/gpu-info"
    if not program.exists():
        raise CannotStart(f"nothing is built in {BUILD}. Run 'make setup check-gpu-programs'")
    answer = subprocess.run([program], capture_output=True, text=True, timeout=IDENTIFY_SECONDS)
    if answer.returncode:
        raise CannotStart(
            f"found no usable GPU ({answer.stderr.strip()}). --rehearse uses the simulator"
        )
    about = dict(line.split("=", 1) for line in answer.stdout.splitlines())
    if not rehearse and about["kind"] != "real":
        raise CannotStart("the library path leads to the simulator. --rehearse is for that")
    return about


def driver_starts(rehearse):
    if not rehearse:
        return 0
    statistics = subprocess.check_output([SIMULATOR / "cusim-stat"], timeout=IDENTIFY_SECONDS)
    return len(json.loads(statistics)["processes"])


def report_paths():
    folders = [BUILD, *(Path(out).resolve() for out in [os.environ.get("OUT")] if out)]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    return [folder / "gpu-report.md" for folder in folders]


def check(arguments, scratch):
    started = time.monotonic()
    paths = report_paths()
    os.chdir(ROOT)
    prepare_environment(scratch, arguments.rehearse)
    about = identify(arguments.rehearse)
    print(f"check-gpu: using {about['name']} ({about['kind']})", flush=True)
    machine = plan.Machine(
        about, scratch, arguments.rehearse, arguments.python, arguments.workloads
    )
    stages = plan.stages(machine, arguments.only, arguments.seconds)
    jobs = [job for stage in stages for job in stage.jobs]
    is_whole = {*plan.PARTS, *WORKLOADS} <= {*arguments.only, *arguments.workloads}
    heading = report.heading(machine)

    def verdict():
        return report.verdict(jobs, arguments.rehearse, is_whole)

    def first_page():
        return [
            *heading,
            "",
            *report.summary(jobs, verdict()),
            "",
            *report.timing(stages, arguments.rehearse),
        ]

    def on_finish(job):
        report.write(paths, first_page(), jobs)
        if job.outcome is not Outcome.NOT_REACHED and not (job.is_good and job.part in MANY_JOBS):
            elapsed = time.monotonic() - started
            print(f"{elapsed:4.0f} s  {job.part}, {job.name}: {job.outcome.value}", flush=True)

    report.write(paths, first_page(), jobs)
    runner = Runner(started, scratch, on_finish)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: runner.stopping.set())
    inherit_orphans()
    for stage in stages:
        earlier = driver_starts(arguments.rehearse)
        runner.run(stage)
        stage.starts = driver_starts(arguments.rehearse) - earlier
    report.write(paths, first_page(), jobs)
    print("", *first_page(), "", sep="\n")
    print(f"check-gpu: the report is {paths[-1]}")
    return verdict() in ("PASSED", "PARTIAL")


def main():
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as folder:
            return 0 if check(arguments, Path(folder)) else 1
    except (CannotStart, OSError, subprocess.SubprocessError) as error:
        print(f"check-gpu: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
