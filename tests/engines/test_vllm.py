"""Two replicas of PyPI's vLLM, unmodified, from the manual's recipe. `make test-vllm` runs this."""

import signal

import pytest
from harness import MIB, PAGE, wait_until
from harness.process import Process
from harness.waiting import PATIENCE

from . import recipes
from .host import CUDA_13, TORCH_VARIABLES
from .paths import LLAMA_HF, SMALL_HF, TRAINED_HF, VLLM, VLLM_HOME, VLLM_TWINS
from .web import request, wait_answering

START = 900  # seconds. The first start compiles Triton's kernels.
pytestmark = pytest.mark.timeout(2 * START + 5 * PATIENCE)

# Without kernels that compute, torch.compile has nothing to measure.
FOR_TESTS = f"--enforce-eager --max-model-len 512 --max-num-seqs 4 --tokenizer '{TRAINED_HF}'"
VARIABLES = {
    "HOME": VLLM_HOME,
    "PYTHONDONTWRITEBYTECODE": None,
    "DO_NOT_TRACK": 1,
    "VLLM_NO_USAGE_STATS": 1,
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_SERVER_DEV_MODE": 1,  # for /sleep
    "VLLM_USE_FLASHINFER_SAMPLER": 0,
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # which spares importing everything again
}


@pytest.fixture
def replicas(host):
    servers = []

    def start(model, flags="", in_turn=False, without=""):
        (host.root / "model").symlink_to(model.resolve())
        twins = {} if host.real_gpu else {"LD_PRELOAD": VLLM_TWINS}
        variables = TORCH_VARIABLES | CUDA_13 | VARIABLES | twins
        for line in recipes.commands(recipes.blocks("vLLM")[0]):
            more = f"{FOR_TESTS} {flags}"
            assert without in line
            line = line.replace(without, "")
            servers.append(recipes.start(host, Process, line, VLLM, more, variables))
            if in_turn:
                wait_answering(servers[-1], "/health", START)
        return [wait_answering(server, "/health", START) for server in servers]

    yield start
    for server in servers:
        server.signal(signal.SIGTERM)  # it ends its engine's process
    for server in servers:
        server.wait(PATIENCE)


def serve(servers):
    for server in servers:
        for length in (1, 7, 200):
            body = {"prompt": list(range(3, 3 + length)), "max_tokens": 3, "temperature": 0}
            status, answer = request(server.address, "/v1/completions", body | {"ignore_eos": True})
            assert status == 200 and answer["usage"]["completion_tokens"] == 3, answer


def wait_saved(host, size, meanwhile=lambda: None):
    def saved():
        meanwhile()
        return host.pool()["saved_bytes"] >= size

    wait_until(saved, lambda: f"a saving of {size >> 20} MiB: {host.status()}", PATIENCE)


def figure(host, case):
    return (
        f"2 vLLM replicas, {case}: {host.pool()['saved_bytes'] >> 20} MiB held once, "
        f"card {host.used() >> 20} MiB, peak {host.gpu_statistics()['peak'] >> 20}"
    )


def test_what_is_shared_after_loading_stays_shared_after_requests(host, replicas, record_property):
    servers = replicas(TRAINED_HF)
    wait_saved(host, 200 * MIB)
    host.cli("commit", timeout=PATIENCE)
    loaded = host.pool()["saved_bytes"]
    serve(servers)
    host.cli("commit", timeout=PATIENCE)
    record_property("figure", figure(host, "SmolLM2") + f"; {loaded >> 20} before requests")
    assert host.pool()["saved_bytes"] >= loaded
    assert not any(server.lines("nothing is shared") for server in servers)


def test_a_replica_that_starts_later_skips_its_uploads(host, replicas, record_property):
    serve(replicas(LLAMA_HF, in_turn=True))
    wait_saved(host, 730 * MIB)
    rows = [gpu for row in host.status()["processes"] for gpu in row["gpus"]]
    later = max(rows, key=lambda row: row["skipped_bytes"])
    skipped, sent = later["skipped_bytes"], later["uploaded_bytes"]
    record_property("figure", figure(host, "in turn") + f"; {sent / MIB:.1f} uploaded")
    # The pool counts whole pages, and one with a gap beside its tensors is shared too.
    assert 0 <= host.pool()["pool_bytes"] - skipped < PAGE
    assert sent <= later["unshared"]["partly_uploaded"]
    assert sent <= 0.01 * skipped


def test_replicas_with_the_default_kv_cache_share_and_stay_on_the_card(
    host, replicas, record_property
):
    serve(replicas(SMALL_HF, in_turn=True, without="--kv-cache-memory-bytes 256M"))
    wait_saved(host, 220 * MIB)
    record_property("figure", figure(host, "default KV cache"))
    assert host.card.statistics()["host_backed"]["peak"] == 0
    # Each replica may take 0.3 of the card.
    assert host.gpu_statistics()["peak"] <= 0.6 * host.status()["gpus"][0]["total_bytes"]


def test_a_replica_shares_again_after_it_has_slept(host, replicas, record_property):
    servers = replicas(SMALL_HF, "--enable-sleep-mode")
    serve(servers)
    wait_saved(host, 220 * MIB)
    assert request(servers[0].address, "/sleep?level=1", {})[0] == 200
    wait_until(lambda: host.pool()["saved_bytes"] < 20 * MIB, "the sleeper to let go")
    serve(servers[1:])
    assert request(servers[0].address, "/wake_up", {})[0] == 200
    serve(servers)
    wait_saved(host, 220 * MIB)
    record_property("figure", figure(host, "sleep mode"))


def test_fp8_weights_that_kernels_made_are_held_once(host, replicas, record_property):
    servers = replicas(SMALL_HF, "--quantization fp8")
    # 63 MiB are embeddings. 84 MiB were quantised, and only requests show them to be weights.
    wait_saved(host, 130 * MIB, meanwhile=lambda: serve(servers))
    serve(servers)
    record_property("figure", figure(host, "FP8"))
    assert host.pool()["saved_bytes"] >= 130 * MIB
