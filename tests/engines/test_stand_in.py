"""The engines on the simulator without weightpool: the ground that the other tests stand on."""

import json

import pytest
from harness.waiting import TEST_LIMIT

from .paths import SMALL_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)


def test_llama_server_alone_uploads_its_weights_and_launches_kernels(host):
    host.require_simulator("counts what reaches the driver")
    server = host.llama_server(preload=False).wait_healthy()
    server.complete(64)
    assert server.all_layers_on_gpu
    statistics = host.driver_statistics(server)
    assert statistics["htod_bytes"] >= server.buffer_size("model") * 0.999
    assert statistics["launches"] > 1000
    assert "cusim runtime" not in server.stderr


def test_pytorch_alone_passes_its_weights_to_kernels(host):
    host.require_simulator("reads the log of launches")
    worker = host.torch_worker(SMALL_HF, preload=False, log_launches=True)
    worker.do("model.load", "to")
    worker.do("model.forward")
    worker.verify_parameters()
    (log,) = host.root.glob("launches-*.jsonl")
    launches = [json.loads(line) for line in log.read_text().splitlines()]
    passed = {pointer["address"] for launch in launches for pointer in launch["pointers"]}
    assert worker.do("model.addresses") <= passed
    assert worker.share() == 0
    assert worker.do("model.variable", "HF_DEACTIVATE_ASYNC_LOAD") is None
    assert "cusim runtime" not in worker.stderr
