"""Real engines on two GPUs, with and without a link between them."""

import pytest
from harness import wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .paths import GGUF, SMALL_HF

pytestmark = [
    pytest.mark.timeout(TEST_LIMIT),
    pytest.mark.parametrize("no_peers", [0, 1], ids=["linked", "no link"]),
]


def test_llama_servers_with_one_tensor_split_share_on_both(host, no_peers):
    host.configure(gpus=2, no_peers=no_peers)
    servers = [host.llama_server("--tensor-split", "1,1").wait_healthy() for _ in range(2)]
    for server in servers:
        assert server.all_layers_on_gpu
        server.complete(64)

    def saved():
        return [row["saved_bytes"] / GGUF.stat().st_size for row in host.status()["gpus"]]

    wait_until(lambda: sum(saved()) > 0.95, lambda: f"one copy, not {saved()}", PATIENCE)
    assert len(saved()) == 2 and min(saved()) > 0.4


def test_pytorch_moves_a_shared_weight_to_the_other_gpu_and_back(host, no_peers):
    host.configure(gpus=2, no_peers=no_peers)
    neighbour, worker = host.torch_replicas(2, SMALL_HF)
    assert worker.do("api.head_share") > 0.9
    assert worker.do("features.move_weight_between_gpus") == [True, True]
    neighbour.verify_parameters()
