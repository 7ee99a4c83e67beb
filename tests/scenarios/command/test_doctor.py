"""`weightpool doctor` tells the failures apart, and gives each its remedy."""

import re
import signal

import pytest
from harness import Weights
from harness.weights import EXTENT


def failure(host, *arguments, **options):
    """The one failure that it finds, with its remedy."""
    process = host.cli("doctor", *arguments, check=False, **options)
    assert process.returncode == 1
    (found,) = re.findall(r"^FAIL .*\n +remedy: .+", process.stdout, re.MULTILINE)
    return found


def test_a_sound_machine_passes_and_is_left_as_it_was(host):
    text = host.cli("doctor").stdout
    assert re.search(r"driver: CUDA \d+\.\d", text)
    assert re.search(r"GPU 0: .+, compute capability [1-9]\d*\.\d, [1-9][\d.]+ GiB, GPU-", text)
    assert "GPU 0: memory was created" in text and str(host.directory) in text
    assert not host.directory.exists() and not host.orphans()
    host.wait_used(0)


def test_it_really_shares_between_two_processes_on_every_gpu(host):
    host.configure(gpus=2)
    host.cli("doctor")
    calls = [row["calls"] for row in host.card.statistics()["processes"]]
    roles = [
        ("cuMemExportToShareableHandle" in made, "cuMemImportFromShareableHandle" in made)
        for made in calls
        if "cuMemMap" in made
    ]
    assert roles == [(True, False), (False, True)] * 2


def test_it_names_the_keeper_and_disturbs_no_server(host):
    weights = Weights(EXTENT)
    replica = host.replica(weights)
    assert f"keeper: running, pid {host.keeper().pid}" in host.cli("doctor").stdout
    replica.verify(replica.address, weights)


def test_no_driver(host):
    host.require_simulator("hides the driver")
    if host.run("sh", "-c", "ldconfig -p | grep libcuda.so.1", check=False, preload=False).stdout:
        pytest.skip("this machine has a driver of its own")
    assert "no driver" in failure(host, env={"LD_LIBRARY_PATH": None})


def test_no_devices(host):
    assert re.search(
        "no devices(?s:.*)CUDA_VISIBLE", failure(host, env={"CUDA_VISIBLE_DEVICES": ""})
    )


@pytest.mark.parametrize(
    ("switches", "said"),
    [
        ({"fail": "cuInit:1:803"}, "failed to initialise: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ({"signal": "cuInit:1:KILL"}, "failed to initialise: .* died"),
        ({"no_vmm": 1}, "virtual memory management"),
        ({"no_export": 1}, "export"),
        ({"fail": "cuDevicePrimaryCtxRetain:1:46"}, "cannot make a context.*\n.*compute mode"),
        ({"fail": "cuMemCreate:1:2"}, "cannot create.*OUT_OF_MEMORY\n.*weightpool evict"),
        ({"fail": "cuMemExportToShareableHandle:1:304"}, "cannot export.*OPERATING_SYSTEM"),
        ({"fail": "cuMemImportFromShareableHandle:1:999"}, "cannot import.*\n.*persistence"),
        ({"signal": "cuMemImportFromShareableHandle:1:KILL"}, "cannot import.*died"),
        ({"fail": "cuMemGetAccess:1:1"}, "read-only"),
    ],
    ids=str,
)
def test_each_step_that_fails_is_named(host, switches, said):
    assert re.search(said, failure(host, sim=switches))


def test_a_driver_that_hangs_costs_a_bounded_wait(host):
    said = failure(host, "--timeout", 1, sim={"signal": "cuInit:1:STOP"})
    assert "did not answer within 1 s" in said and not host.orphans()


def test_a_driver_without_the_guard_is_only_a_warning(host):
    text = host.cli("doctor", sim={"driver_version": 12020}).stdout
    assert "CUDA 12.2" in text and re.search("^warn .*guard", text, re.MULTILINE)
    assert text.endswith("\nNothing is shared here, except under WEIGHTPOOL_GUARD=off.\n")


def test_trouble_with_the_directory_or_the_keeper(host):
    assert "cannot create" in failure(host, dir=host.root / "no/such/place")
    assert "weightpool keep" in failure(host, keeper="external")
    host.start_keeper().signal(signal.SIGSTOP)
    assert "did not answer" in failure(host)
    (host.root / "link").symlink_to(host.directory)
    assert "symbolic link" in failure(host, dir=host.root / "link")


def test_a_missing_parent_of_the_directory_is_named(host):
    assert "make its parent" in failure(host, dir=host.root / "no/such")
