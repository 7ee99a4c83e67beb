"""What a program or a person used of an earlier release is still there."""

import json
import re
import subprocess

import pytest
from harness import EXTENT, ROOT, Weights, wait_until

from .releases import TODAY

WEIGHTS = Weights(EXTENT)


def leaves(value, path=()):
    """The paths to all plain values of a JSON document, with those values."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in leaves(item, (*path, key)).items()}


def assert_kept(host, earlier, *arguments, varying=()):
    old, new = (leaves(release.json(host, *arguments)) for release in (earlier, TODAY))
    assert old and old.keys() <= new.keys()
    steady = [path for path in old if not any(word in str(path[-1]) for word in varying)]
    assert {path: new[path] for path in steady} == {path: old[path] for path in steady}


def test_every_command_has_its_flags(host, earlier):
    commands = re.findall(r"^  ([a-z]+)  ", earlier.cli(host, "--help").stdout, re.MULTILINE)
    assert len(commands) >= 10
    for command in commands:
        old, new = (
            set(re.findall(r"--[a-z-]+", release.cli(host, command, "--help").stdout))
            for release in (earlier, TODAY)
        )
        assert old <= new, command


def test_every_setting_is_still_in_the_manual(earlier):
    old, new = (
        set(re.findall(r"WEIGHTPOOL_[A-Z_]+", (root / "docs/settings.md").read_text()))
        for root in (earlier.source, ROOT)
    )
    assert old and old <= new


def test_the_library_has_every_function(earlier):
    old, new = (
        set(subprocess.check_output(["nm", "-Dj", "--defined-only", r.library], timeout=30).split())
        for r in (earlier, TODAY)
    )
    assert b"weightpool_commit" in old and old <= new


def what_status_shows(host, release):
    """The names in its JSON and its metrics, for a pool of its own with two replicas."""
    own = {"dir": host.root / release.source.name}
    workers = [release.replica(host, WEIGHTS, **own) for _ in range(2)]

    def ready():
        status = json.loads(release.cli(host, "status", "--json", **own).stdout)
        return [row["state"] for row in status["processes"]] == ["ready"] * 2 and status

    fields = set(leaves(wait_until(ready, "both rows")))
    fields |= set(leaves(json.loads(release.cli(host, "gpus", "--json", **own).stdout)))
    samples = re.findall(
        r"^(\w+)(\{.*\})?", release.cli(host, "status", "--prometheus", **own).stdout, re.MULTILINE
    )
    for worker in workers:
        worker.kill()
    return fields | {(name, *re.findall(r'(\w+)="', labels)) for name, labels in samples}


def test_status_has_its_fields_and_metrics(host, earlier):
    old, new = (what_status_shows(host, release) for release in (earlier, TODAY))
    assert old and not old - new


def test_a_trace_of_an_earlier_release_gives_the_same_report(host, earlier):
    trace = host.root / "trace.jsonl"
    earlier.replica(host, WEIGHTS, trace=trace).exit()
    assert_kept(host, earlier, "report", trace)


@pytest.mark.parametrize("name", ["replicas.json", "pipeline.yaml"])
def test_a_plan_of_an_earlier_release_gives_the_same_placement(host, earlier, name):
    assert_kept(host, earlier, "plan", ROOT / "tests/released/plans" / name)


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
def test_failures_have_their_exit_status(host, earlier, arguments):
    old, new = (r.cli(host, *arguments, check=False).returncode for r in (earlier, TODAY))
    assert new == old != 0
