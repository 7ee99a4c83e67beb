"""Trouble of ours means private memory, one line that names the cause, and a reason in status."""

import re
import sys

import pytest
from harness import MIB, PROGRAMS, CudaError, Weights

WEIGHTS = Weights(64 * MIB)
OPEN_THE_DRIVER = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]

# Cause: (the options of a worker, a word of the line that it gets).
TROUBLES = {
    "no VMM": ({"sim": {"no_vmm": 1}}, "VMM|virtual memory"),
    "no export": ({"sim": {"no_export": 1}}, "export|descriptor"),
    "export refused": ({"sim": {"fail": "cuMemExportToShareableHandle:1+:801"}}, "[Ee]xport"),
    "no addresses": ({"sim": {"fail": "cuMemAddressReserve:1+:2"}}, "[Aa]ddress"),
    "directory is a file": ({"dir": "a-file"}, "a-file"),
    "directory under a file": ({"dir": "a-file/pool"}, "a-file/pool"),
    "no external keeper": ({"keeper": "external"}, "keeper"),
}


def troubled_worker(host, options, **settings):
    (host.root / "a-file").touch()
    directory = host.root / options.get("dir", host.directory)
    return host.worker(**options | {"dir": directory}, **settings)


def serve_privately(worker):
    for seed in (1, 2):
        weights = Weights(WEIGHTS.size, seed)
        address = worker.share(weights)
        worker.launch("store", address, 1, 0)
        assert worker.checksum(address, weights.size) == weights.filled(0, 8, 0).checksum()
    assert worker.counters().shared_bytes == 0


@pytest.mark.parametrize("cause", TROUBLES)
def test_the_program_runs_and_one_line_names_the_cause(host, cause):
    options, word = TROUBLES[cause]
    worker = troubled_worker(host, options)
    serve_privately(worker)
    if "dir" not in options:
        assert re.search(word, host.wait_row(worker, state="private")["trouble"])
    worker.exit()
    (line,) = worker.lines()
    assert re.search(word, line) and line.endswith("; memory stays private")
    assert worker.stdout == ""


@pytest.mark.parametrize("cause", TROUBLES)
def test_strict_fails_the_call_instead(host, cause):
    options, word = TROUBLES[cause]
    worker = troubled_worker(host, options, strict=1)
    with pytest.raises(CudaError):
        worker.allocate(WEIGHTS.size)
    assert worker.lines(word)
    assert worker.allocate(MIB)


def test_strict_changes_nothing_when_all_is_well(host):
    for weights in (WEIGHTS, WEIGHTS, Weights(WEIGHTS.size, seed=2)):
        replica = host.replica(weights, strict=1)
        replica.verify(replica.address, weights)


@pytest.mark.parametrize(
    "command",
    [[PROGRAMS / "runtime-static"], [PROGRAMS / "runtime-shared"], OPEN_THE_DRIVER],
    ids=["static runtime", "shared runtime", "dlopen"],
)
def test_with_no_driver_the_program_runs_as_it_would_without_us(host, command):
    options = {"check": False, "env": {"LD_LIBRARY_PATH": None}}
    if host.run(*OPEN_THE_DRIVER, preload=False, **options).returncode == 0:
        pytest.skip("this machine has a driver")
    bare, ours = (host.run(*command, preload=preload, **options) for preload in (False, True))
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        bare.returncode,
        bare.stdout,
        bare.stderr,
    )
    assert not host.directory.exists()


def test_mode_off_leaves_no_trace(host):
    worker = host.worker(mode="off")
    serve_privately(worker)
    assert worker.stderr == "" and not host.directory.exists() and not host.orphans()


def test_an_unknown_variant_of_a_writing_call_turns_sharing_off(host):
    worker = host.worker(sim={"future_variant": "cuMemcpyHtoD"})
    assert worker.run(look_up_newest, "cuMemcpyHtoD")
    serve_privately(worker)
    (line,) = worker.lines()
    assert "cuMemcpyHtoD" in line and line.endswith("; memory stays private")


def test_an_unknown_variant_that_is_found_late_takes_back_what_was_shared(host):
    neighbour = host.replica(WEIGHTS)
    worker = host.replica(WEIGHTS, sim={"future_variant": "cuLaunchKernel"})
    assert worker.run(look_up_newest, "cuLaunchKernel")
    assert worker.counters().shared_bytes == 0
    for replica in (neighbour, worker):
        replica.verify(replica.address, WEIGHTS)


def look_up_newest(gpu, name):
    return gpu.cuda.lookup(name, gpu.get("cuDriverGetVersion"))


def test_a_replica_that_cannot_import_uploads_its_own_copy(host):
    host.replica(WEIGHTS)
    worker = host.worker(sim={"fail": "cuMemImportFromShareableHandle:1+:999"})
    worker.verify(worker.share(WEIGHTS), WEIGHTS)
    assert worker.counters().skipped_bytes == 0
    assert worker.lines("[Ii]mport")
