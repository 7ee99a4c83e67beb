"""`weightpool gpus`. The simulated NVML's switches are in tests/sim/nvml/library.h."""

import json
import subprocess

import pytest
from harness import COMMAND, DEADLINE, GIB, MIB, Weights, wait_until
from harness.paths import SIMULATOR

DRIVER, NVML = "libcuda.so.1", "libnvidia-ml.so.1"
SENSORS = (
    "memory_utilization_percent compute_utilization_percent temperature_celsius "
    "power_draw_watts power_limit_watts power_percent"
).split()
NOT_SUPPORTED, FUNCTION_NOT_FOUND, GPU_IS_LOST, VERSION_MISMATCH = 3, 13, 15, 18


@pytest.fixture
def uuids(host):
    """Three GPUs, in the driver's order."""
    host.configure(gpus=3)
    return [gpu["uuid"] for gpu in host.card.statistics()["gpus"]]


def variables(host, mask=None, without=()):
    """An empty file hides a library, even one that this machine really has."""
    folder = host.root / "-".join(("without", *without))
    folder.mkdir(exist_ok=True)
    for library in without:
        (folder / library).touch()
    return {"CUDA_VISIBLE_DEVICES": mask, "LD_LIBRARY_PATH": f"{folder}:{SIMULATOR}"}


def inventory(host, mask=None, without=(), status=0, **switches):
    env = variables(host, mask, without)
    process = host.cli("gpus", "--json", env=env, sim=switches, check=False)
    assert process.returncode == status, process.stderr
    return json.loads(process.stdout)


def column(report, field):
    return [gpu[field] for gpu in report["gpus"]]


def test_it_gives_every_value_of_every_gpu(host, uuids):
    report = inventory(host)
    assert (report["available"], report["source"], report["problems"]) == (True, "nvml", [])
    assert column(report, "uuid") == uuids
    assert report["gpus"][1] == {
        "index": 1,
        "ordinal": 1,
        "uuid": uuids[1],
        "name": "Simulated GPU",
        "memory_used_bytes": 0,
        "memory_total_bytes": 4 * GIB,
        "memory_utilization_percent": 21,
        "compute_utilization_percent": 5,
        "temperature_celsius": 41,
        "power_draw_watts": 105.25,
        "power_limit_watts": 300,
        "power_percent": 35,
        "shared_bytes": 0,
        "saved_bytes": 0,
    }


def test_the_text_has_the_same_values(host, uuids):
    env = variables(host, mask="2")
    text = host.cli("gpus", env=env, sim={"nvml_fail": f"nvmlDeviceGetTemp:{NOT_SUPPORTED}"}).stdout
    assert text.splitlines() == [
        "GPU 0: Simulated GPU, physical index 2",
        f"  UUID         {uuids[2]}",
        "  memory used  0.00 GiB of 4.00 GiB",
        "  pool         0.00 GiB shared, 0.00 GiB saved",
        "  utilization  compute 10%, memory 22%",
        "  temperature  n/a",
        "  power        135 W of 300 W (45%)",
    ]


def test_it_agrees_with_cuda_on_the_first_gpu(host):
    """This one runs on a real GPU too."""
    worker = host.worker(preload=False)
    gpu = json.loads(host.cli("gpus", "--json").stdout)["gpus"][0]
    assert gpu["uuid"][len("GPU") :] == worker.device_uuid()[len("GPU") :]
    assert gpu["memory_total_bytes"] == pytest.approx(worker.memory_info()[1], rel=0.1)


def test_it_shows_what_the_pool_holds_and_saves(host, uuids):
    weights = Weights(128 * MIB)
    for _ in range(3):
        host.replica(weights, device=1)
    host.wait_used(weights.size, gpu=1)
    report = inventory(host, mask="1,0")
    assert column(report, "shared_bytes") == [weights.size, 0]
    assert column(report, "saved_bytes") == [2 * weights.size, 0]
    assert column(report, "memory_used_bytes") == [host.used(1), host.used(0)]


def test_it_leaves_no_trace_on_the_gpu_or_in_the_directory(host, uuids):
    inventory(host, without=[NVML])
    assert [host.gpu_statistics(gpu)["peak"] for gpu in range(3)] == [0, 0, 0]
    (asker,) = host.card.statistics()["processes"]
    assert not [call for call in asker["calls"] if "Ctx" in call]
    assert not host.directory.exists()


def test_a_pool_that_cannot_be_asked_is_null(host, uuids):
    host.directory.touch()
    process = host.cli("gpus", "--json")
    assert column(json.loads(process.stdout), "shared_bytes") == [None] * 3
    assert "cannot tell what is shared" in process.stderr


MASKS = {
    "2,0": [2, 0],
    "1": [1],
    "{2},{1}": [2, 1],
    "{1:.12},{0:.20}": [1, 0],
    "": [],
    "-1": [],
    "none": [],
    "GPU-": [],
    "GPU-nothing": [],
    "0,2,-1,1": [0, 2],
    "1,7,0": [1],
    "1,,0": [1],
    "2, 1": [2, 1],
    "{0},GPU-nothing,{1}": [0],
    "1,0,1": [],
}


@pytest.mark.parametrize("without", [[], [NVML], [DRIVER]], ids=["both", "driver", "nvml"])
@pytest.mark.parametrize("mask", MASKS)
def test_it_follows_the_mask(host, uuids, mask, without):
    report = inventory(host, mask.format(*uuids), without)
    assert report["available"]
    assert column(report, "uuid") == [uuids[gpu] for gpu in MASKS[mask]]
    assert column(report, "ordinal") == list(range(len(MASKS[mask])))
    if NVML not in without:
        assert column(report, "index") == MASKS[mask]


def test_it_matches_cuda_to_nvml_by_uuid_and_not_by_index(host, uuids):
    report = inventory(host, mask="0,1", nvml_reversed=1)
    assert column(report, "uuid") == uuids[:2]
    assert column(report, "index") == [2, 1]
    assert column(report, "temperature_celsius") == [40, 41]


def test_a_mig_instance_has_its_own_name_and_memory_and_no_sensors(host, uuids):
    (gpu,) = inventory(host, mask="1", nvml_mig=1)["gpus"]
    assert (gpu["uuid"], gpu["index"]) == (uuids[1].replace("GPU", "MIG"), 0)
    assert "MIG" in gpu["name"]
    assert gpu["memory_total_bytes"] == 4 * GIB
    assert [gpu[field] for field in SENSORS] == [None] * len(SENSORS)


def test_a_mask_may_name_a_mig_instance(host, uuids):
    name = uuids[2].replace("GPU", "MIG")
    assert column(inventory(host, name, [DRIVER], nvml_mig=1), "uuid") == [name]


def test_what_a_device_lacks_is_null_and_zero_is_zero(host, uuids):
    lacks = ("nvmlDeviceGetUtil@1", "nvmlDeviceGetTemp@1", "nvmlDeviceGetEnforced@1")
    report = inventory(host, nvml_fail=",".join(f"{call}:{NOT_SUPPORTED}" for call in lacks))
    assert column(report, "compute_utilization_percent") == [0, None, 10]
    assert [report["gpus"][1][field] for field in SENSORS] == [None, None, None, 105.25, None, None]


def test_where_nvml_has_no_memory_figures_the_total_is_the_drivers(host, uuids):
    report = inventory(host, mask="0", nvml_fail=f"nvmlDeviceGetMemoryInfo:{NOT_SUPPORTED}")
    assert column(report, "memory_total_bytes") == [4 * GIB]
    assert column(report, "memory_used_bytes") == [None]


def test_an_old_nvml_gives_its_values_through_the_old_calls(host, uuids):
    new_calls = ("nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetTemperatureV")
    rules = ",".join(f"{call}:{FUNCTION_NOT_FOUND}" for call in new_calls)
    assert inventory(host, nvml_fail=rules) == inventory(host)


@pytest.mark.parametrize("without", [[], [DRIVER]], ids=["both", "nvml"])
def test_a_lost_gpu_costs_only_its_own_values(host, uuids, without):
    rule = f"nvmlDeviceGetHandleByIndex@1:{GPU_IS_LOST}"
    report = inventory(host, "2,1", without, nvml_fail=rule)
    assert column(report, "temperature_celsius") == [42, None]


@pytest.mark.parametrize(
    ("how", "problem"),
    [
        ({"without": [NVML]}, "cannot load NVML"),
        ({"nvml_fail": f"nvmlInit:{VERSION_MISMATCH}"}, "different versions"),
        ({"nvml_fail": "nvmlInit:CRASH"}, "crashed"),
    ],
    ids=["absent", "mismatched", "crashing"],
)
def test_without_nvml_it_falls_back_to_the_driver(host, uuids, how, problem):
    report = inventory(host, mask="2", **how)
    assert (report["available"], report["source"]) == (True, "driver")
    assert problem in report["problems"][0]
    (gpu,) = report["gpus"]
    assert (gpu["uuid"], gpu["name"]) == (uuids[2], "Simulated GPU")
    assert gpu["memory_total_bytes"] == 4 * GIB
    assert {gpu[field] for field in [*SENSORS, "index", "memory_used_bytes"]} == {None}


def test_with_neither_it_says_that_nothing_is_available(host):
    report = inventory(host, without=[DRIVER, NVML])
    assert (report["available"], report["source"], report["gpus"]) == (False, None, [])
    process = host.cli("gpus", env=variables(host, without=[DRIVER, NVML]))
    assert process.stdout == "available: false\n"
    assert DRIVER in process.stderr and NVML in process.stderr


@pytest.mark.slow
def test_a_hung_sensor_costs_only_that_gpus_remaining_values(host, uuids):
    report = inventory(host, status=1, nvml_fail="nvmlDeviceGetTemp@1:HANG")
    assert report["problems"] == ["NVML did not answer within 5 s"]
    assert column(report, "temperature_celsius") == [40, None, 42]
    assert column(report, "memory_utilization_percent") == [20, 21, 22]


def test_a_masked_gpu_that_hangs_is_not_waited_for(host, uuids):
    report = inventory(host, mask="0,2", nvml_fail="nvmlDeviceGetName@1:HANG")
    assert (report["problems"], column(report, "temperature_celsius")) == ([], [40, 42])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hung", "source"),
    [
        ({"nvml_fail": "nvmlInit:HANG"}, "driver"),
        ({"signal": "cuInit:1:STOP"}, "nvml"),
        ({"nvml_fail": "nvmlInit:HANG", "signal": "cuInit:1:STOP"}, None),
    ],
    ids=["nvml", "driver", "both"],
)
def test_a_hung_library_ends_the_query_and_leaves_no_process(host, uuids, hung, source):
    # Through a pipe, which a process that stayed behind would keep open.
    environment = host.environment(preload=False, sim=hung, env={"CUDA_VISIBLE_DEVICES": "1"})
    result = subprocess.run(
        [COMMAND, "gpus", "--json"], env=environment, capture_output=True, timeout=DEADLINE
    )
    report = json.loads(result.stdout)
    assert (result.returncode, report["source"]) == (1, source)
    assert column(report, "uuid") == (uuids[1:2] if source else [])
    assert ["within 5 s" in problem for problem in report["problems"]] == [True] * len(hung)
    wait_until(lambda: not host.orphans(), "the processes that asked to end")


def test_a_wrong_argument_is_a_usage_error(host):
    process = host.cli("gpus", "--jason", check=False)
    assert process.returncode == 2 and "--jason" in process.stderr
