"""`sleep` and `wake`, and what the other commands know of swapping."""

import json
import os
import re
import signal

import pytest
from harness import COMMAND, GIB, PROGRAMS, wait_until
from harness.busy import work_in_steps

from .servers import PART, SIZE, SPARE, WEIGHT_BYTES, Server, card_for, wait_on_host


def test_sleep_and_wake_return_when_the_chosen_processes_are_done(host):
    trace = host.root / "trace"
    chosen = [Server(host, 1, swap="forever", trace=trace), Server(host, 1, swap="forever")]
    other = Server(host, 2, swap="forever")
    uuid = other.worker.device_uuid()
    assert len(host.cli("sleep", "--model", "model-1", "--gpu", uuid).stdout.splitlines()) == 2
    assert host.used() == SIZE
    chosen[0].wait_swapped(SIZE)
    host.wait_row(chosen[0].worker, state="swapped", trouble=None)
    host.cli("status", "--check", "--expect-shared", "90%", "--model", "model-1")
    assert "swapped out: 0.02 GiB" in host.cli("status").stdout
    metrics = host.cli("status", "--prometheus").stdout
    labels = re.search(rf'model="model-1",pid="{chosen[0].worker.pid}",replica="\d+"', metrics)[0]
    assert f'weightpool_process_swapped_bytes{{{labels},gpu="{uuid}"}} {SIZE}\n' in metrics
    assert f'weightpool_process_state{{{labels},state="swapped"}} 1\n' in metrics
    assert f'weightpool_process_state{{{labels},state="ready"}} 0\n' in metrics

    host.cli("wake", "--model", "model-1")
    assert host.used() == 2 * SIZE + PART
    host.cli("wait", "--model", "model-1", "--timeout", "10s")
    host.wait_row(chosen[0].worker, state="ready")
    events = [json.loads(line) for line in trace.read_text().splitlines()]
    for name in ("swap_out", "swap_in"):
        assert sum(event["size"] for event in events if event["event"] == name) == SIZE
    host.cli("report", trace)
    for server in (*chosen, other):
        server.serve()


def test_sleep_gives_up_on_a_stopped_process_and_names_a_busy_one(host):
    server = Server(host, 1)
    server.worker.signal(signal.SIGSTOP)
    server.worker.wait_stopped()
    late = host.cli("sleep", "--timeout", "200ms", check=False)
    assert late.returncode == 1 and "did not answer in time" in late.stderr
    server.worker.signal(signal.SIGCONT)
    server.serve()
    flag = server.worker.spin(server.worker.stream())
    busy = host.cli("sleep", "--timeout", "2s", check=False)
    assert busy.returncode == 1 and "has work for the GPU" in busy.stderr
    sleep = host.start_cli("sleep")
    server.worker.poke(flag, 1)
    assert sleep.wait() == 0
    server.serve()


def test_wake_waits_for_a_turn_and_says_so_if_its_time_runs_out(host):
    card_for(host, 1)
    server = Server(host, 1)
    Server(host, 2, swap="2s").worker.run(work_in_steps, 0.05)
    early = host.cli("wake", "--model", "model-1", "--timeout", "400ms", check=False)
    assert early.returncode == 1 and "waits for its turn" in early.stderr
    assert "is awake" in host.cli("wake", "--model", "model-1").stdout
    server.serve()


def test_waking_more_models_than_fit_calls_only_one_awake(host):
    card_for(host, 1)
    Server(host, 1), Server(host, 2)
    host.cli("sleep")
    waking = host.cli("wake", check=False)
    assert waking.returncode == 1
    assert waking.stdout.count("is awake") == 1 and "in host memory" in waking.stderr


@pytest.mark.parametrize("command", ["sleep", "commit"])
def test_a_row_that_is_half_written_is_no_sign_that_its_process_has_ended(host, command):
    worker = Server(host, 1).worker
    worker.signal(signal.SIGSTOP)
    worker.wait_stopped()
    ledger = host.directory / "ledger"
    before = ledger.read_bytes()
    asker = host.spawn(COMMAND, command, "--timeout", "3s", preload=False)
    wait_until(lambda: ledger.read_bytes() != before, "the order")
    with ledger.open("r+b") as file:
        file.write(bytes(8))
    assert host.row(worker)
    assert asker.wait() == 1
    assert "in time" in asker.stderr


@pytest.mark.parametrize("swapped", [PART, SIZE], ids=["in part", "whole"])
def test_wait_takes_a_swapped_model_as_ready(host, swapped):
    card_for(host, 1)
    server = Server(host, 1)
    host.worker(model="other").allocate(swapped + 2)
    server.wait_swapped(swapped)
    host.cli("wait", "--model", "model-1", "--timeout", "10s")
    server.wait_swapped(swapped)
    assert host.cli("wait", "--model", "other", "--timeout", "0", check=False).returncode == 1
    # What is left in the pool is not the model.
    server.worker.commit()
    server.worker.kill()
    assert host.cli("wait", "--model", "model-1", "--timeout", "0", check=False).returncode == 1


def test_memory_that_is_being_freed_strands_nobody(host):
    server = Server(host, 1)
    host.cli("sleep")
    server.worker.run(free_and_read, server.cache_address, server.addresses[0])
    assert not server.worker.lines("host memory")
    host.wait_used(WEIGHT_BYTES)


def free_and_read(gpu, freed, kept):
    gpu.call("cuMemFreeAsync", freed, gpu.stream())
    gpu.read(kept, 8)


def test_memory_that_is_freed_while_it_is_swapped_leaves_the_host(host):
    server = Server(host, 1)
    host.cli("sleep")
    server.worker.free(server.cache_address)
    wait_on_host(host, WEIGHT_BYTES)
    server.worker.call("cuDevicePrimaryCtxReset_v2", host.device)
    wait_on_host(host, 0)
    server.worker.exit()


def test_nvml_counts_swappable_memory_as_free_for_a_starting_process(host):
    card_for(host, 1)
    Server(host, 1)

    def free(**options):
        return int(host.run(PROGRAMS / "nvml-loaded", "handle", **options).stdout.split()[0])

    assert free(preload=False) == SPARE
    assert free(model="other") == SIZE + SPARE
    assert free(model="model-1") == SIZE + SPARE


def test_a_plan_counts_only_the_largest_of_the_models_that_take_turns(host):
    plan = host.root / "plan.yaml"
    plan.write_text("""
        gpus: [24GiB]
        stages:
          - {name: a, gpu: 0, weights: 10GiB, memory: 2GiB, swap: 30s}
          - {name: b, gpu: 0, weights: 14GiB, memory: 2GiB, replicas: 2, swap: 1500ms}
          - {name: c, gpu: 0, model: c, weights: 3GiB, memory: 1GiB, swap: 30s}
          - {name: d, gpu: 0, model: c, memory: 1GiB}
    """)
    report = json.loads(host.cli("plan", plan, "--json").stdout)
    assert [report["gpus"][0][key] for key in ("total_bytes", "swapped_bytes")] == [
        23 * GIB,
        12 * GIB,
    ]
    assert [stage["prefix_words"][-2] for stage in report["stages"][:2]] == ["30s", "1500ms"]
    plan.write_text("gpus: [24GiB]\nstages: [{name: a, gpu: 0, swap: soon}]")
    assert "swap: 'soon' is not valid" in host.cli("plan", plan, check=False).stderr


def test_a_pool_that_has_swapped_can_be_opened_to_a_group(host):
    Server(host, 1).worker.kill()
    host.keeper().kill()
    assert host.start_keeper("--group", str(os.getgid())).alive
