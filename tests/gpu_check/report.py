"""The report: a verdict, a table, what went wrong, and then all that the jobs printed."""

import platform
import re
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path

from harness.paths import ROOT

from .jobs import Outcome
from .plan import PARTS

REHEARSAL_NOTE = "**Simulated: this is a rehearsal. Nothing below was measured on a GPU.**"
START_SECONDS = 0.5  # assumed, for cuInit and a context on a GPU that is kept up
WAITED = re.compile(r"^waited: (\S+) s", re.MULTILINE)
# What compare.py and a job that skips itself print, for those who read only the first screen.
HEADLINE = re.compile(
    r"^ *(?:result:|not run:|SKIPPED \[\d+\] \S+(?! needs the )) (.*)", re.MULTILINE
)


def verdict(jobs, rehearsal, is_whole):
    outcomes = {job.outcome for job in jobs if job.decides}
    if Outcome.FAILED in outcomes:
        return "FAILED"
    # A rehearsal always lacks something, and says so.
    if outcomes - {Outcome.PASSED, *[Outcome.SKIPPED] * rehearsal}:
        return "INCOMPLETE"
    return "PASSED" if is_whole and outcomes and not rehearsal else "PARTIAL"


def _foreseen(stage):
    """A GPU computes faster than the simulator, but waits as long, and starts more slowly."""
    reported = sum(float(seconds) for job in stage.jobs for seconds in WAITED.findall(job.output))
    waits = max(reported, stage.seconds - stage.computing)
    return waits, waits + stage.starts * START_SECONDS / stage.width


def timing(stages, rehearsal):
    titles = ["Sure of", "Took", *["Waits", "With the driver's starts"] * rehearsal]
    rows = [
        (stage.name, stage.share, stage.seconds, *_foreseen(stage))[: 1 + len(titles)]
        for stage in stages
        if stage.seconds
    ]
    rows.append(("in all", *map(sum, list(zip(*rows, strict=True))[1:])))
    lines = [f"| Stage, in seconds | {' | '.join(titles)} |", "|---|" + "--:|" * len(titles)]
    return lines + [f"| {name} | {' | '.join(f'{s:.0f}' for s in row)} |" for name, *row in rows]


def _read(path, pattern):
    try:
        return re.search(pattern, Path(path).read_text())[0]
    except (OSError, TypeError):
        return "unknown"


def _commit():
    """A bundle has it in a file."""
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        return _read(ROOT / "COMMIT", ".+")
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "unknown"


def heading(machine):
    about = machine.about
    driver = _read("/proc/driver/nvidia/version", r"\b\d{3}\.[\d.]+")
    return [
        f"# weightpool on {about['name']} (CUDA {about['cuda']})",
        "",
        *([REHEARSAL_NOTE, ""] if machine.rehearsal else [f"Driver {driver}."]),
        f"{time.strftime('%F %R', time.gmtime())} UTC, {platform.platform()}, "
        f"Python {platform.python_version()}, commit {_commit()}, "
        f"MPS {about['mps']}, {int(about['used_bytes']) >> 20} MiB of "
        f"{int(about['total_bytes']) >> 20} in use at the start (one context of ours included).",
    ]


def _title(job):
    return f"{job.part}, {job.name}: {job.outcome.value}" + (f" ({job.note})" if job.note else "")


def summary(jobs, outcome):
    lines = [f"## {outcome}", "", "| Part | Jobs | Seconds, summed |", "|---|---|--:|"]
    for part in PARTS:
        if own := [job for job in jobs if job.part == part]:
            counts = Counter(job.outcome for job in own)
            tally = ", ".join(f"{counts[kind]} {kind.value}" for kind in Outcome if counts[kind])
            lines.append(f"| {part} | {tally} | {sum(job.seconds for job in own):.0f} |")
    lines.append("")
    for job in jobs:
        headlines = HEADLINE.findall(job.output)
        if job.outcome in (Outcome.FAILED, Outcome.CUT_SHORT):
            lines.append(f"- **{_title(job)}**" + ("" if job.decides else " (decides nothing)"))
        elif headlines and (job.outcome is Outcome.SKIPPED or job.part == "engines"):
            if job.decides or not job.quiet:
                lines.append(f"- {_title(job)}: {headlines[-1]}")
    return lines


def _details(jobs):
    lines = []
    for job in sorted(jobs, key=lambda job: (job.is_good, PARTS.index(job.part))):
        is_dull = (job.outcome is Outcome.SKIPPED and "\n" not in job.output) or (
            job.quiet and job.is_good
        )
        if job.output and not is_dull:
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", job.output))])
            lines += ["", f"## {_title(job)} ({job.seconds:.0f} s)", "", fence, job.output, fence]
    if waiting := [
        f"- {job.part}, {job.name}" for job in jobs if job.outcome is Outcome.NOT_REACHED
    ]:
        lines += ["", "## Not reached", "", *waiting]
    return lines


def write(paths, head, jobs):
    text = "\n".join([*head, *_details(jobs), ""])
    for path in paths:
        partial = path.with_suffix(".partial")
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
