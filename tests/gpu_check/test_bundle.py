"""The bundle, unpacked far from the checkout, on a machine with next to no programs."""

import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile

import pytest
from harness import BUILD, MIB, ROOT, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

ARCHIVE = BUILD / "gpu-bundle.tar.gz"
# Beside Python. The last three are for the script that starts a program on the simulator.
PROGRAMS = ("bash", "prlimit", "sh", "dirname", "readlink")
# The checkout's own suite runs them all. These use every program and file that the others do.
SOME_SCENARIOS = "test_harness or test_doors or test_pointers"


@pytest.fixture
def bundle(tmp_path):
    subprocess.run(["tar", "--extract", "--file", ARCHIVE, "--directory", tmp_path], check=True)
    (tmp_path / "bin").mkdir()
    for name in PROGRAMS:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    (tmp_path / "bin/python3").symlink_to(sys.executable)
    return tmp_path / "gpu-bundle"


def start(bundle, *command, **variables):
    environment = {"PATH": bundle.parent / "bin", "OUT": bundle.parent / "out"} | variables
    return subprocess.Popen(
        command,
        cwd=bundle,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status):
    try:
        output = process.communicate(timeout=TEST_LIMIT)[0]
    finally:
        process.terminate()
    assert process.returncode == status, output
    return output


def report(bundle):
    path = bundle.parent / "out/gpu-report.md"
    return path.read_text() if path.exists() else ""


def replace_program(bundle, name, script):
    (bundle / "build/tests" / name).write_text(f"#!/bin/sh\n{script}\n")


def test_it_is_small_and_leads_nowhere_else():
    assert ARCHIVE.stat().st_size <= 40 * MIB
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            assert "/" not in member.linkname or member.islnk(), member.name
            if member.isfile() and member.name.startswith("gpu-bundle/build/"):
                content = archive.extractfile(member).read()
                for text in (f"{ROOT}/build", f"{ROOT}/tests", "libjansson.so", "libyaml-0.so"):
                    assert os.fsencode(text) not in content, member.name


@pytest.mark.timeout(TEST_LIMIT)
def test_the_rehearsal_passes(bundle):
    make = [shutil.which("make"), "rehearse-gpu"]
    process = start(bundle, *make, PYTEST_ADDOPTS=f"-k '{SOME_SCENARIOS}'")
    output = finish(process, 0)
    assert "## PARTIAL" in report(bundle) and "Nothing below was measured on a GPU" in output
    for name in ("driver", "driver-graph", "tensor-maps", "own-mappings", "full-card"):
        assert f"engines, {name}: passed: outputs equal bit for bit; of 64 MiB, 100% held" in output
    assert "cuBLASLt, 16-bit matrix by matrix: kernels captured" in report(bundle)
    stages = re.findall(
        r"^\| [a-zA-Z ,-]+ \| (\d+) \| \d+ \| \d+ \| (\d+) \|$", output, re.MULTILINE
    )
    *stages, (allowed, _) = [tuple(map(int, stage)) for stage in stages]
    assert len(stages) == 12 and allowed < 8 * 60
    assert min(itertools.accumulate(share - foreseen for share, foreseen in stages)) > 0, output
    for row in ("and a wake", "a launch without SWAP", "restarting a loader"):
        assert row in report(bundle)
    assert "engines, jax: skipped: it needs jax" in output


@pytest.mark.parametrize(
    ("function", "workload", "fault"),
    [
        ("kernel_join_handles", "driver-graph", "THE PEAK IS TOO HIGH"),
        ("tensor_map_has", "tensor-maps", "TOO LITTLE IS SHARED"),
    ],
)
def test_it_fails_if_the_guard_is_a_step_short(bundle, function, workload, fault):
    crippled = BUILD / f"tests/gpu_check/without-{function}.so"
    shutil.copy(crippled, bundle / "build/lib/libweightpool.so")
    options = ("--rehearse", "--only", "engines", "--workloads", workload)
    finish(start(bundle, "scripts/check-gpu.sh", *options), 1)
    assert "## FAILED" in report(bundle) and fault in report(bundle)
    assert "WRONG OUTPUT" not in report(bundle)


def test_a_check_that_is_stopped_leaves_a_report_of_what_it_has(bundle):
    marker = bundle / "hanging"
    hang = f"echo half an answer; : >{marker}; exec python3 -c 'import signal; signal.pause()'"
    listing = "echo stuck alone; echo later unused-gpu"
    replace_program(bundle, "experiments", f'if [ "$1" = --list ]; then {listing}; else {hang}; fi')
    process = start(bundle, "scripts/check-gpu.sh", "--rehearse", "--only", "experiments")
    wait_until(marker.exists, "the experiment to start", PATIENCE)
    assert "## INCOMPLETE" in report(bundle)
    process.send_signal(signal.SIGTERM)
    finish(process, 1)
    assert "experiments, stuck: cut short" in report(bundle) and "half an answer" in report(bundle)
    assert "- experiments, later" in report(bundle).partition("## Not reached")[2]


def pretend_to_be_a_gpu(bundle, mps="off"):
    about = "name=Mock kind=real cuda=13.0 gpus=1 capability=9 total_bytes=8589934592 used_bytes=0"
    replace_program(bundle, "gpu-info", f"printf '%s\\n' {about} mps={mps}")
    for name in ("experiments", "conformance"):
        replace_program(bundle, name, ":")


def test_scenarios_that_cannot_run_leave_the_check_of_a_gpu_incomplete(bundle):
    pretend_to_be_a_gpu(bundle, mps="on")
    output = finish(start(bundle, "scripts/check-gpu.sh", "--only", "scenarios"), 1)
    assert "## INCOMPLETE" in output and "under MPS" in output


@pytest.mark.parametrize(("trait", "status"), [("incidental", 0), ("relied-on", 1)])
def test_only_a_fact_that_is_relied_on_fails_the_check_of_a_gpu(bundle, trait, status):
    pretend_to_be_a_gpu(bundle)
    replace_program(bundle, "conformance", f'[ "$1" = --list ] && echo belief {trait}')
    finish(start(bundle, "scripts/check-gpu.sh", "--only", "facts"), status)
    repeated = " (once more, alone: failed)" if status else ""
    assert f"**facts, belief: failed{repeated}**" in report(bundle)


def test_the_simulator_does_not_pass_for_a_gpu(bundle):
    replace_program(bundle, "gpu-info", "printf '%s\\n' name=Simulated kind=simulated")
    assert "--rehearse" in finish(start(bundle, "scripts/check-gpu.sh"), 2)
