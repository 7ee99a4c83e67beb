"""What counts as shared, and whether the advice fits the case."""

import json
import os
import re

import pytest
from harness import EXTENT, KIB, MIB, Weights, assert_stays, wait_until

from ..writes.engine import free_tensors, load_tensors, make_tensors

WEIGHTS = Weights(EXTENT)
TENSOR = 64 * KIB  # too small for a slab
VERDICT_TIME = 7  # seconds in which a process that is left alone would say that it shares nothing


def check(host, *flags):
    return host.cli("status", "--check", *flags, check=False)


def on_gpu(host, worker):
    return host.wait_row(worker)["gpus"][0]


def wait_reason(host, worker, reason, size):
    def found():
        row = host.row(worker)
        return row and row["gpus"] and row["gpus"][0]["unshared"].get(reason, 0) == size

    wait_until(found, lambda: f"{size} bytes under {reason}: {host.row(worker)}")


def ready_replica(host, weights=WEIGHTS, **options):
    worker = host.replica(weights, **options)
    host.wait_row(worker, state="ready")
    return worker


def share_shifted(gpu):
    """The same bytes as with fewer layers: not all of them, and at other offsets."""
    part = Weights(48 * MIB)
    gpu.upload(gpu.allocate(part.size + 4 * KIB) + 4 * KIB, part)
    gpu.commit()


def shifted_replica(host):
    worker = host.worker(model="chat")
    worker.run(share_shifted)
    host.wait_row(worker, state="ready")
    return worker


def test_a_lone_process_passes_and_has_nothing_in_common_until_a_replica_comes(host):
    first = ready_replica(host, model="chat")
    assert check(host, "--expect-shared", "100%").returncode == 0
    assert (on_gpu(host, first)["shared_bytes"], on_gpu(host, first)["common_bytes"]) == (EXTENT, 0)
    second = ready_replica(host, model="chat")
    for worker in (first, second):
        row = on_gpu(host, worker)
        assert (row["common_bytes"], row["second_copy_bytes"]) == (EXTENT, 0)
    assert "(0.00 GiB was in the pool already" in first.stderr
    assert "(0.06 GiB was in the pool already" in second.stderr
    metrics = host.cli("status", "--prometheus").stdout
    assert len(re.findall(rf"^weightpool_process_common_bytes.* {EXTENT}$", metrics, re.M)) == 2
    assert check(host, "--expect-shared", "100%").returncode == 0


def test_a_command_line_alone_does_not_make_other_data_a_second_copy(host):
    ready_replica(host)
    other = ready_replica(host, Weights(EXTENT, seed=2))
    assert other.lines("same command line.*if they load one model") and other.lines("^shared")
    assert not other.lines("second copy")


def test_another_layout_fails_the_check_and_one_line_gives_the_likely_cause(host):
    first, odd = ready_replica(host, model="chat"), shifted_replica(host)
    (line,) = odd.lines("layout")
    assert "layout differs" in line and "layers" in line
    assert odd.lines("^0.0[45] GiB on GPU 0 is a second copy") and not odd.lines("^shared")
    twin = ready_replica(host, model="chat")
    assert not twin.lines("layout") and not first.lines("layout")
    probe = check(host, "--expect-shared", "90%")
    assert probe.returncode == 1
    assert re.search(f"process {odd.pid} .* process {first.pid}.*layout differs", probe.stderr)
    assert host.cli("status").stdout.count("layout differs") == 1
    assert on_gpu(host, odd)["second_copy_bytes"] == on_gpu(host, odd)["shared_bytes"]
    assert check(host).returncode == 0

    # Now everything has a second user, and the model is still on the card twice.
    other = shifted_replica(host)
    assert on_gpu(host, odd)["common_bytes"] == on_gpu(host, odd)["shared_bytes"]
    assert check(host, "--expect-shared", "90%").returncode == 1
    for worker in (odd, other):
        worker.kill()
    wait_until(lambda: check(host, "--expect-shared", "100%").returncode == 0, "the check to pass")


def test_other_bytes_of_the_same_size_are_not_blamed_on_layers(host):
    ready_replica(host, model="chat")
    tuned = ready_replica(host, Weights(EXTENT, seed=2), model="chat")
    for text in (tuned.stderr, check(host, "--expect-shared", "90%").stderr):
        assert "fine-tune" in text and "layers" not in text


def test_other_models_and_other_gpus_are_no_second_copies(host):
    host.configure(gpus=2)
    ready_replica(host, model="chat")
    rank = ready_replica(host, Weights(EXTENT, seed=2), model="chat", device=1)
    other = ready_replica(host, Weights(EXTENT, seed=3), model="other")
    assert check(host, "--expect-shared", "100%").returncode == 0
    assert not rank.lines("layout") and not other.lines("layout")


def load_small_tensors(gpu, count):
    return [gpu.load(Weights(TENSOR, seed=seed)) for seed in range(count)]


def free_all(gpu, addresses):
    for address in addresses:
        gpu.free(address)


def test_weights_in_small_allocations_count_until_they_are_freed(host):
    worker = host.worker()
    small = worker.run(load_small_tensors, EXTENT // TENSOR)
    worker.share(WEIGHTS)
    wait_reason(host, worker, "small_allocations", EXTENT)
    host.wait_row(worker, state="ready")
    assert on_gpu(host, worker)["uploaded_bytes"] == 2 * EXTENT
    assert worker.lines("shared 0.06 GiB of 0.1[23] GiB.*too small")
    assert re.search("50.0% and not 90%.*too small", check(host, "--expect-shared", "90%").stderr)
    worker.run(free_all, small)
    wait_reason(host, worker, "small_allocations", 0)
    assert check(host, "--expect-shared", "100%").returncode == 0


def test_the_inputs_of_requests_are_no_weights(host):
    worker = ready_replica(host)
    worker.checksum(worker.allocate(KIB), KIB)
    worker.run(load_small_tensors, 128)
    worker.allocate(4 * MIB)  # shows when the ledger has caught up
    wait_reason(host, worker, "not_uploaded", 4 * MIB)
    assert check(host, "--expect-shared", "100%").returncode == 0


def test_without_a_keeper_the_check_names_the_real_reason_first(host):
    small = host.worker(model="small")
    small.run(load_small_tensors, 128)
    wait_reason(host, small, "small_allocations", 8 * MIB)
    assert re.search("shares nothing: 8 MiB .* too small.*no keeper", check(host).stderr)
    odd = host.worker(sim={"no_vmm": 1}, model="odd")
    odd.load(WEIGHTS)
    host.wait_row(odd, state="private")
    assert not host.keeper()
    assert re.search(f"process {odd.pid} .* is in trouble: .*VMM", check(host).stderr)


def test_unused_space_in_a_block_is_not_taken_for_weights(host):
    worker = host.worker()
    block = worker.allocate(3 * EXTENT)
    tensors = [(0, EXTENT), (EXTENT, 8 * MIB)]
    worker.run(load_tensors, Weights(2 * EXTENT), tensors, block)
    worker.run(free_tensors, block, tensors[1:])
    worker.commit()
    host.wait_row(worker, state="ready")
    for text in (worker.stderr, host.cli("status").stdout):
        assert "holds no tensor" in text and "kernels made" not in text and "never" not in text
    assert check(host, "--expect-shared", "100%").returncode == 0


def test_caches_beside_shared_weights_get_no_advice(host):
    worker = ready_replica(host)
    worker.fill(worker.allocate(EXTENT), EXTENT, 0)
    wait_reason(host, worker, "rewritten", EXTENT)
    worker.allocate(EXTENT)
    wait_reason(host, worker, "not_uploaded", EXTENT)
    reasons = re.findall(r"^ +64 MiB .*", host.cli("status").stdout, re.M)
    assert len(reasons) == 2 and not any(";" in reason for reason in reasons)


def test_a_pause_between_allocating_and_uploading_brings_no_verdict(host):
    """As vLLM does: parameters, a table, a kernel, and the weights much later."""
    worker, table = host.worker(), Weights(4 * MIB, seed=2)
    block = worker.allocate(WEIGHTS.size)
    worker.run(make_tensors, block, [(0, WEIGHTS.size)])
    worker.checksum(worker.run(load_tensors, table, [(0, table.size)]), table.size)
    assert_stays(lambda: worker.lines("nothing is shared"), VERDICT_TIME)
    assert not worker.lines("nothing is shared")
    worker.upload(block, WEIGHTS)
    worker.wait_line("^.*shared 0.0[67] GiB")


def make_ollama_store(store, manifests):
    """Returns the path of a blob. `manifests` says for each whether it refers to that blob."""
    blob = store / f"blobs/sha256-{'ab' * 32}"
    blob.parent.mkdir(parents=True)
    blob.touch()
    os.truncate(blob, 16 * MIB)
    for name, refers in manifests.items():
        path = store / "manifests" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        digest = "sha256:" + 32 * ("ab" if refers else "cd")
        path.write_text(json.dumps({"layers": [{"digest": digest}]}))
    return blob


def test_ollamas_models_show_by_each_of_their_names(host):
    manifests = {
        "registry.ollama.ai/library/chat/latest": True,
        "registry.ollama.ai/library/other/latest": False,
        "registry.ollama.ai/team/tuned/8b": True,
        "example.test:5000/team/chat/q4": True,
    }
    blob = make_ollama_store(host.root / "[models]*", manifests)
    worker = ready_replica(host, arguments=["runner", "--model", blob])
    assert host.row(worker)["model"] == "example.test:5000/team/chat:q4, chat:latest, team/tuned:8b"

    def finds(name):
        return host.cli("wait", "--model", name, "--timeout", 0, check=False).returncode == 0

    names = ["chat", "chat:latest", "team/tuned:8b", "example.test:5000/team/chat:q4", blob]
    assert [name for name in names if not finds(name)] == []
    assert not any(map(finds, ["other", "cha", "chat:q4", "team/tuned", "tuned:8b"]))


def test_a_blobs_file_name_still_selects_it(host):
    blob = make_ollama_store(host.root / "models", {"registry.ollama.ai/library/chat/latest": True})
    worker = ready_replica(host, arguments=["--model", blob], swap="1h")
    other = f"sha256-{'cd' * 32}"
    for command in (["wait", "--timeout", 0], ["status", "--check"], ["wake"]):
        host.cli(*command, "--model", blob.name)
        assert host.cli(*command, "--model", other, check=False).returncode
    worker.exit()
    wait_until(lambda: host.pool()["idle_bytes"], "the weights to be idle")
    host.cli("evict", "--model", other, check=False)
    assert host.pool()["idle_bytes"]
    host.cli("evict", "--model", blob.name)
    host.wait_pool(pool_bytes=0)


@pytest.mark.parametrize("manifests", [{}, {"a/b/c/d": False, "a/b/c/e/f": True, "x/y": True}])
def test_a_blob_that_no_manifest_names_keeps_its_own_name(host, manifests):
    blob = make_ollama_store(host.root / "models", manifests)
    assert host.row(ready_replica(host, arguments=["--model", blob]))["model"] == blob.name
