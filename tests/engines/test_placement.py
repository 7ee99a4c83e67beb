"""Plans, limits and a standby, with real llama-servers."""

import json
import os
import shlex
import signal

import pytest
from harness import COMMAND, MIB, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .paths import GGUF, LLAMA_HF, TRAINED_HF
from .web import request

pytestmark = pytest.mark.timeout(TEST_LIMIT)

BUDGET = 160 * MIB
# By default llama.cpp leaves 1 GiB of what it sees as free unused, which here is its budget.
SMALL_MARGIN = ("--fit-target", 32)


def plan(host, weights, replicas):
    stage = {"name": "chat", "gpu": 0, "weights": str(weights), "memory": BUDGET}
    (host.root / "plan.json").write_text(json.dumps({"stages": [stage | {"replicas": replicas}]}))
    return json.loads(host.cli("plan", "plan.json", "--json").stdout)


def start_with_prefix(host, report, *flags):
    path = {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    prefix = shlex.split(report["stages"][0]["prefix"])
    return host.llama_server(*flags, prefix=prefix, preload=False, env=path)


def test_it_measures_files_that_the_formats_own_libraries_wrote(host):
    for weights, files in ((GGUF, [GGUF]), (LLAMA_HF, LLAMA_HF.glob("*.safetensors"))):
        headers = sum(file.stat().st_size for file in files)
        headers -= plan(host, weights, 1)["stages"][0]["weights_bytes"]
        assert 0 < headers < MIB


@pytest.mark.parametrize("together", [False, True], ids=["in turn", "together"])
def test_three_servers_stay_within_their_plan(host, together, record_property):
    host.configure(memory=(GGUF.stat().st_size + 7 * BUDGET // 2) // (2 * MIB) * (2 * MIB))
    report = plan(host, GGUF, 3)
    (gpu,) = report["gpus"]
    assert gpu["total_without_sharing_bytes"] > 2 * gpu["capacity_bytes"]
    assert report["stages"][0]["more_replicas"] == 0

    servers = []
    for _ in range(3):
        servers.append(start_with_prefix(host, report, *SMALL_MARGIN))
        if not together:
            servers[-1].wait_healthy()
    for server in servers:
        assert server.wait_healthy().all_layers_on_gpu
    for server in servers:
        server.complete(600)
    for server in servers:
        assert host.wait_settled(server)["private_bytes"] <= BUDGET

    peak = host.gpu_statistics()["peak"]
    record_property(
        "figure",
        f"3 llama-servers from a plan, {'together' if together else 'in turn'}:"
        f" predicted {gpu['total_bytes'] >> 20} MiB, peak {peak >> 20} MiB",
    )
    assert gpu["weights_bytes"] < peak <= gpu["total_bytes"]


def test_a_server_whose_cache_is_over_its_budget_does_not_start(host):
    report = plan(host, GGUF, 1)
    server = start_with_prefix(host, report, "--fit", "off", "--ctx-size", 16384)
    assert server.wait(PATIENCE) != 0
    assert "out of memory" in server.stderr
    assert server.lines("limit")
    assert host.gpu_statistics()["peak"] <= report["gpus"][0]["total_bytes"]


def start_standby(host):
    server = host.llama_server(failover="chat")
    wait_until(
        lambda: (host.row(server) or {}).get("state") == "standby" and server.lines("standby"),
        lambda: f"{server} to park: {host.row(server)}",
        PATIENCE,
    )
    return server


def test_a_standby_takes_over_without_uploading_weights(host):
    active = host.llama_server(failover="chat").wait_healthy()
    weights = host.wait_settled(active)["shared_bytes"]
    standby = start_standby(host)

    def attached():
        return host.row(standby)["gpus"][0]["shared_bytes"] >= 0.99 * weights

    wait_until(attached, f"{standby} to attach the weights", PATIENCE)
    assert host.row(standby)["gpus"][0]["private_bytes"] < active.buffer_size("KV") / 4
    status, answer = request(standby.address, "/health")
    assert (status, answer["error"]["message"]) == (503, "Loading model")
    active.complete(16)

    active.signal(signal.SIGKILL)
    assert standby.wait_healthy().all_layers_on_gpu
    standby.complete(16)
    assert standby.lines(r"\bactive\b")
    assert host.wait_settled(standby)["skipped_bytes"] >= 0.99 * weights
    if not host.real_gpu:
        assert host.driver_statistics(standby)["htod_bytes"] <= 0.01 * weights


def test_a_pytorch_standby_without_a_warm_up_parks_before_its_load_returns(host):
    (active,) = host.torch_replicas(1, TRAINED_HF, failover="chat")
    standby = host.torch_worker(TRAINED_HF, failover="chat")
    load = standby.begin("model.load", "to")
    standby.wait_line("parked as a standby", PATIENCE)
    assert not load.done(1)
    active.kill()
    load.result(PATIENCE)
    standby.verify_parameters()
    standby.do("model.forward")


def test_sigterm_stops_a_parked_server(host):
    active = host.llama_server(failover="chat").wait_healthy()
    standby = start_standby(host)
    standby.signal(signal.SIGTERM)
    assert standby.wait() == -signal.SIGTERM
    active.complete(16)
