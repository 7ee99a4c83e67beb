"""What an operator sees of the card, of host memory and of each process."""

import os
import re
import signal
import socket

import pytest
from harness import EXTENT, MIB, ROOT, Weights, wait_until

from ..swapping.servers import SIZE, WEIGHT_BYTES, Server, card_for, on_host, wait_on_host

WEIGHTS = Weights(EXTENT)


def samples(host, name):
    """{labels: value}"""
    text = host.cli("status", "--prometheus").stdout
    found = re.findall(rf"^weightpool_{name}(?:{{(.*)}})? (\S+)$", text, re.M)
    return {labels: float(value) for labels, value in found}


def wait_pinned(host, size):
    wait_on_host(host, size)
    wait_until(lambda: host.status()["pinned_host_bytes"] == size, lambda: str(host.status()))
    assert samples(host, "pinned_host_bytes") == {"": size}


def test_status_opens_with_a_bar_for_each_card(host):
    host.configure(gpus=2, memory=15 * EXTENT)
    host.start_keeper("--min-free", 0)
    host.leave_idle(Weights(2 * EXTENT, seed=2), model="old", device=1)
    worker = host.replica(WEIGHTS, model="chat", device=1)
    worker.allocate(3 * EXTENT)
    host.worker(1, preload=False).allocate(4 * EXTENT)
    bars = [
        f"GPU 0 [{'.' * 60}] 0.94 GiB",
        f"GPU 1 [{'#' * 4}{'=' * 12}{'~' * 8}{'x' * 16}{'.' * 20}] 0.94 GiB",
    ]

    def lines():
        return host.cli("status").stdout.splitlines()

    wait_until(lambda: lines()[:4:2] == bars, lambda: f"the bars: {lines()}")
    assert lines()[3] == (
        "  # 0.06 GiB shared  = 0.19 GiB private  ~ 0.13 GiB idle"
        "  x 0.25 GiB outside the pool  . 0.31 GiB free"
    )
    pool = host.pool()
    assert (pool["index"], pool["total_bytes"], pool["free_bytes"]) == (1, 15 * EXTENT, 5 * EXTENT)
    assert samples(host, "gpu_free_bytes")[f'index="1",gpu="{pool["uuid"]}"'] == 5 * EXTENT


@pytest.mark.parametrize("how", ["999", "CRASH", "HANG"])
def test_a_sick_nvml_costs_only_its_own_figures(host, how):
    host.replica(WEIGHTS)
    sick = {"sim": {"nvml_fail": f"nvmlDeviceGetMemoryInfo:{how}"}}
    (gpu,) = host.status(**sick)["gpus"]
    assert (gpu["pool_bytes"], gpu["index"], gpu["free_bytes"]) == (EXTENT, None, None)
    if how != "HANG":
        text = host.cli("status", **sick).stdout
        assert "0.06 GiB shared" in text and "GiB free" not in text


def test_swaps_are_counted_and_a_swapped_model_stays_in_the_table(host):
    server = Server(host, 1, swap="forever")
    host.cli("sleep")
    server.wait_swapped(SIZE)
    text = host.cli("status").stdout
    assert re.search(r"^  swapped +0.00 GiB.* model-1\n +16 MiB is in host memory", text, re.M)
    assert "0.00 GiB private" in text
    (model,) = host.pool()["models"]
    assert (model["bytes"], model["ready"], model["swapped_bytes"]) == (0, False, WEIGHT_BYTES)
    assert list(samples(host, "model_swapped_bytes").values()) == [WEIGHT_BYTES]
    server.serve()
    row = host.wait_row(server.worker, state="ready", swap_outs=1, swap_ins=1)
    assert "swapped_bytes" not in host.pool()["models"][0]
    for way in ("out", "in"):
        (seconds,) = samples(host, f"process_swap_{way}_seconds_total").values()
        assert 0 < seconds == row[f"swap_{way}_seconds"] < 30


def test_pinned_memory_counts_once_and_evict_frees_only_the_spares(host):
    replicas = [Server(host, 1, swap="forever") for _ in range(2)]
    other = Server(host, 2, swap="forever")
    host.cli("sleep")
    wait_pinned(host, 3 * SIZE - WEIGHT_BYTES)
    assert "freed" not in host.cli("evict").stdout
    host.cli("wake", "--model", "model-1")
    wait_pinned(host, WEIGHT_BYTES + SIZE)
    for server in replicas:
        host.wait_row(server.worker, spare_bytes=WEIGHT_BYTES)
    assert "`weightpool evict` frees" in host.cli("status").stdout
    assert "freed" not in host.cli("evict", "--model", "model-2").stdout
    assert "freed 16 MiB of spare copies" in host.cli("evict").stdout
    wait_pinned(host, SIZE)
    host.cli("sleep")
    for server in (*replicas, other):
        server.serve()


def test_pinned_memory_still_counts_once_after_its_keeper_has_gone(host):
    keeper = host.start_keeper()
    replicas = [Server(host, 1, swap="forever", keeper="external") for _ in range(2)]
    host.cli("sleep")
    keeper.kill()
    wait_pinned(host, 2 * SIZE - WEIGHT_BYTES)
    host.start_keeper()
    for server in replicas:
        host.wait_row(server.worker, trouble=None)
    wait_pinned(host, 2 * SIZE - WEIGHT_BYTES)


def test_evict_names_a_stopped_process_that_keeps_its_spares(host):
    server = Server(host, 1, swap="forever")
    host.cli("sleep")
    host.cli("wake")
    host.wait_row(server.worker, spare_bytes=WEIGHT_BYTES)
    server.worker.signal(signal.SIGSTOP)
    server.worker.wait_stopped()
    assert f"process {server.worker.pid} (model-1) did not answer" in host.cli("evict").stderr
    assert host.status()["pinned_host_bytes"] == on_host(host) == WEIGHT_BYTES


def test_time_run_from_the_host_grows_while_the_card_is_full(host):
    card_for(host, 1)
    server = Server(host, 1, swap="forever")
    host.cli("sleep")
    assert server.row()["host_run_seconds"] == 0
    host.worker(model="main").allocate(SIZE)
    server.serve()
    wait_until(lambda: server.row()["host_run_seconds"] > 0, "the time to count")
    assert sum(samples(host, "process_host_run_seconds_total").values()) > 0
    wait_pinned(host, on_host(host))


def test_linger_time_shows_only_for_idle_weights_that_will_go(host):
    host.replica(Weights(32 * MIB), model="live", linger="1h")
    host.leave_idle(Weights(32 * MIB, seed=2), model="brief", linger="1h")
    host.leave_idle(Weights(32 * MIB, seed=3), model="lasting", linger="forever")
    left = {row["model"]: row.get("linger_seconds_left") for row in host.pool()["models"]}
    assert 3500 < left.pop("brief") <= 3600 and left == {"live": None, "lasting": None}
    ((labels, seconds),) = samples(host, "model_linger_seconds").items()
    assert "brief" in labels and 3500 < seconds <= 3600
    assert len(re.findall(r"idle weights go in 3\d{3} s", host.cli("status").stdout)) == 1


def test_every_part_tells_its_version(host):
    worker = host.replica(WEIGHTS)
    version, row = host.cli("--version").stdout.split()[1], host.wait_row(worker)
    status = host.status()
    assert status["weightpool_version"] == status["keeper_version"] == version
    assert row["weightpool_version"] == version
    assert row["host"] == os.uname().nodename
    for name in ("build_info", "keeper_info", "process_info"):
        (labels,) = samples(host, name)
        assert labels.endswith(f'version="{version}"')


def set_host_name(gpu, name):
    socket.sethostname(name)


def test_a_host_name_is_the_processs_own_and_stays_text(host):
    name = 'pod"\\\n\x1b[2J%s'
    host.start_keeper()
    worker = host.worker(prefix=host.require_namespaces("--uts"), keeper="external")
    worker.run(set_host_name, name)
    worker.share(WEIGHTS)
    host.wait_row(worker, host=name)
    assert 'host: pod"\\\\x0a\\x1b[2J%s\n' in host.cli("status").stdout
    (labels,) = samples(host, "process_info")
    assert r'host="pod\"\\\\x0a\\x1b[2J%s"' in labels


def field_names(value):
    if isinstance(value, dict):
        return set(value).union(*map(field_names, value.values()))
    return set().union(*map(field_names, value)) if isinstance(value, list) else set()


def test_the_manual_names_every_field_and_metric(host):
    host.wait_row(host.replica(WEIGHTS), state="ready")
    metrics = re.findall(r"# TYPE weightpool_(\w+)", host.cli("status", "--prometheus").stdout)
    manual = re.findall(r"`(\w+)`", (ROOT / "docs/commands.md").read_text())
    assert metrics and {*metrics, *field_names(host.status())} - set(manual) == set()
