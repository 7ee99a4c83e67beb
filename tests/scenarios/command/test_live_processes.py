"""`weightpool run`, `status`, `wait`, `commit` and `evict`, used on live processes."""

import signal
import time

import pytest
from harness import EXTENT, KIB, MIB, PROGRAMS, Weights, assert_stays, wait_until
from harness.weights import spans

WEIGHTS = Weights(2 * EXTENT)
SMALL = Weights(32 * MIB, seed=2)


def test_run_preloads_the_command_and_passes_its_settings_on(host):
    run = ("run", "--dir", host.directory, "--model", "by run", "--linger", "forever", "--")
    process = host.cli(*run, PROGRAMS / "load", "linked", 32, SMALL.seed, dir=None)
    assert int(process.stdout) == SMALL.size
    (model,) = host.wait_pool(idle_bytes=SMALL.size)["models"]
    assert model == {"model": "by run", "ready": True, "bytes": SMALL.size}


def test_status_of_a_directory_that_was_never_used(host):
    status = host.status()
    assert (status["version"], status["directory"]) == (1, str(host.directory))
    assert (status["keeper"]["running"], status["gpus"], status["processes"]) == (False, [], [])
    assert not host.orphans()


def test_status_accounts_for_the_pool_and_each_process(host):
    first, second, third = (host.replica(WEIGHTS, model="chat") for _ in range(3))
    third.allocate(32 * MIB)
    third.commit()
    pool = host.wait_pool(pool_bytes=WEIGHTS.size, idle_bytes=0, saved_bytes=2 * WEIGHTS.size)
    assert (pool["uuid"], pool["extents"]) == (first.device_uuid(), 2)
    assert pool["models"] == [{"model": "chat", "ready": True, "bytes": WEIGHTS.size}]
    for worker, uploaded, private in ((first, WEIGHTS.size, 0), (third, 0, 32 * MIB)):
        expected = {
            "shared_bytes": WEIGHTS.size,
            "private_bytes": private,
            "uploaded_bytes": uploaded,
            "skipped_bytes": WEIGHTS.size - uploaded,
            "mappings": 2,
        }
        wait_until(
            lambda w=worker, e=expected: e.items() <= host.row(w)["gpus"][0].items(),
            lambda w=worker: f"status to catch up: {host.row(w)}",
        )
        row = host.wait_row(worker, model="chat", state="ready", trouble=None)
        assert sum(row["gpus"][0]["unshared"].values()) == private
    second.kill()
    wait_until(lambda: host.row(second) is None, "the dead process to leave status")
    text = host.cli("status").stdout
    assert all(str(word) in text for word in ("chat", first.pid, third.pid, host.directory))


def test_wait_returns_when_the_model_is_ready(host):
    waiting = host.start_cli("wait", "--model", "chat")
    host.replica(SMALL, model="another")
    writer = host.worker(model="chat")
    address = writer.allocate(WEIGHTS.size)
    assert_stays(lambda: waiting.alive)
    assert waiting.alive
    writer.upload(address, WEIGHTS)
    assert waiting.wait() == 0
    assert host.pool()["pool_bytes"] == SMALL.size + WEIGHTS.size


def test_wait_without_a_model_takes_any(host):
    assert host.cli("wait", "--timeout", 1, check=False).returncode == 1
    host.leave_idle(SMALL)
    host.cli("wait", "--timeout", 20)


def upload_slowly(gpu, address):
    for offset, size in spans(0, 63 * MIB, 64 * KIB):
        gpu.upload(address, WEIGHTS, [(offset, size)])
        time.sleep(0.05)


def share_a_part_and_go_on(gpu):
    """A free-memory query settles, so the first allocation is in the pool."""
    gpu.load(SMALL)
    gpu.memory_info()
    upload_slowly(gpu, gpu.allocate(WEIGHTS.size))


@pytest.mark.parametrize("writer_is", ["loading", "dead"])
def test_wait_never_returns_on_part_of_a_model(host, writer_is):
    writer = host.worker(model="chat")
    writer.start.run(share_a_part_and_go_on)
    host.wait_pool(pool_bytes=SMALL.size)
    if writer_is == "dead":
        writer.kill()
    waited = host.cli("wait", "--model", "chat", "--timeout", 2, check=False)
    assert waited.returncode == 1 and "chat" in waited.stderr


def test_wait_does_not_return_between_a_load_and_that_of_a_replica_that_waited_for_it(host):
    replica = host.worker(model="chat", mode="read")
    load = replica.start.load(SMALL)
    host.wait_row(replica, state="waiting")
    replica.signal(signal.SIGSTOP)
    replica.wait_stopped()
    host.wait_row(host.replica(SMALL, model="chat"), state="ready")
    assert f"process {replica.pid} " in host.cli("wait", "--timeout", 0, check=False).stderr
    replica.signal(signal.SIGCONT)
    load.result()
    host.cli("wait", "--timeout", 20)
    assert host.pool()["saved_bytes"] == SMALL.size


def test_a_model_is_no_longer_ready_once_part_of_it_is_evicted(host):
    host.configure(memory=WEIGHTS.size + 16 * MIB)
    host.leave_idle(WEIGHTS, model="chat")
    host.cli("wait", "--model", "chat", "--timeout", 20)
    host.worker(model="another").allocate(32 * MIB)
    assert host.pool()["pool_bytes"] == EXTENT
    assert host.cli("wait", "--model", "chat", "--timeout", 1, check=False).returncode == 1


def test_commit_makes_running_processes_share_rewritten_pages(host):
    loads = []
    for _ in range(2):
        worker = host.worker(mode="write")
        address = worker.load(Weights(WEIGHTS.size, seed=3))
        worker.upload(address, WEIGHTS)
        loads.append((worker, address))
    host.cli("commit")
    assert [worker.counters().shared_bytes for worker, _ in loads] == [WEIGHTS.size] * 2
    host.cli("evict")
    host.wait_one_copy(WEIGHTS, *loads)


def test_evict_drops_only_idle_extents_and_returns_once_they_are_free(host):
    live = host.replica(SMALL, model="live")
    host.leave_idle(WEIGHTS, model="idle")
    host.wait_used(WEIGHTS.size + SMALL.size)
    host.cli("evict")
    assert abs(host.used() - SMALL.size) <= host.card.tolerance
    live.verify(live.address, SMALL)
    assert host.replica(SMALL).counters().uploaded_bytes == 0
    assert host.replica(WEIGHTS).counters().uploaded_bytes == WEIGHTS.size


def test_evict_picks_by_model(host):
    host.leave_idle(WEIGHTS, model="one")
    host.leave_idle(SMALL, model="two")
    host.cli("evict", "--model", "one")
    assert [model["model"] for model in host.pool()["models"] if model["bytes"]] == ["two"]
    host.wait_used(SMALL.size)


@pytest.mark.parametrize("by", ["index", "uuid"])
def test_evict_picks_by_gpu(host, by):
    host.configure(gpus=2)
    uuids = []
    for gpu in (0, 1):
        replica = host.replica(SMALL, device=gpu)
        uuids.append(replica.device_uuid(gpu))
        replica.kill()
        host.wait_pool(uuids[gpu], idle_bytes=SMALL.size)
    host.cli("evict", "--gpu", 1 if by == "index" else uuids[1])
    assert [host.pool(uuid)["pool_bytes"] for uuid in uuids] == [SMALL.size, 0]
    host.wait_used(0, gpu=1)
