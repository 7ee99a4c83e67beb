"""What a program or a person used of the first release is still there."""

import re
import subprocess

import pytest
from harness import EXTENT, ROOT, Weights

from .releases import FIRST, SOURCE, TODAY

WEIGHTS = Weights(EXTENT)


def leaves(value, path=()):
    """The paths to all plain values of a JSON document, with those values."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in leaves(item, (*path, key)).items()}


def assert_kept(host, *arguments, varying=()):
    old, new = (leaves(release.json(host, *arguments)) for release in (FIRST, TODAY))
    assert old and old.keys() <= new.keys()
    steady = [path for path in old if not any(word in str(path[-1]) for word in varying)]
    assert {path: new[path] for path in steady} == {path: old[path] for path in steady}


def test_every_command_has_its_flags(host):
    commands = re.findall(r"^  ([a-z]+)  ", FIRST.cli(host, "--help").stdout, re.MULTILINE)
    assert len(commands) >= 10
    for command in commands:
        old, new = (
            set(re.findall(r"--[a-z-]+", release.cli(host, command, "--help").stdout))
            for release in (FIRST, TODAY)
        )
        assert old <= new, command


def test_every_setting_is_still_in_the_manual():
    old, new = (
        set(re.findall(r"WEIGHTPOOL_[A-Z_]+", (root / "docs/settings.md").read_text()))
        for root in (SOURCE, ROOT)
    )
    assert old and old <= new


def test_the_library_has_every_function():
    old, new = (
        set(subprocess.check_output(["nm", "-Dj", "--defined-only", r.library], timeout=30).split())
        for r in (FIRST, TODAY)
    )
    assert b"weightpool_commit" in old and old <= new


def test_status_has_its_fields_and_metrics(host):
    worker = FIRST.replica(host, WEIGHTS)
    host.wait_row(worker, state="ready")
    assert_kept(host, "status", varying=("seconds",))
    assert_kept(host, "gpus")
    old, new = (
        set(
            re.findall(
                r"^\w+(?:\{.*\})?", r.cli(host, "status", "--prometheus").stdout, re.MULTILINE
            )
        )
        for r in (FIRST, TODAY)
    )
    assert old and old <= new


def test_a_trace_of_the_first_release_gives_the_same_report(host):
    trace = host.root / "trace.jsonl"
    FIRST.replica(host, WEIGHTS, trace=trace).exit()
    assert_kept(host, "report", trace)


@pytest.mark.parametrize("name", ["replicas.json", "pipeline.yaml"])
def test_a_plan_of_the_first_release_gives_the_same_placement(host, name):
    assert_kept(host, "plan", ROOT / "tests/released/plans" / name)


@pytest.mark.parametrize(
    "arguments",
    [
        ["nonsense"],
        ["status", "--check"],
        ["wait", "--timeout", "0.1s"],
        ["evict", "--nonsense"],
        ["report", "absent"],
        ["run", "--", "absent-program"],
        ["run", "--", "/dev/null"],
    ],
    ids=" ".join,
)
def test_failures_have_their_exit_status(host, arguments):
    old, new = (r.cli(host, *arguments, check=False).returncode for r in (FIRST, TODAY))
    assert new == old != 0
