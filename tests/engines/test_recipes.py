"""Each recipe of docs/engines.md, taken from that page. test_vllm.py has vLLM's."""

import signal

import pytest
from harness import wait_until
from harness.process import Process
from harness.waiting import PATIENCE, TEST_LIMIT

from . import recipes
from .host import OLLAMA_VARIABLES, TORCH_VARIABLES
from .llama import LlamaServer
from .ollama import OllamaDaemon
from .paths import (
    LAYERS_ONNX,
    LLAMA_SERVER,
    OLLAMA,
    ONNX_PYTHON,
    SHORT_GGUF,
    SMALL_HF,
    TORCH_PYTHON,
)
from .web import request, wait_answering

pytestmark = pytest.mark.timeout(TEST_LIMIT)

GGUF_BYTES = 358 << 20
HF_BYTES = 231 << 20


@pytest.fixture(autouse=True)
def models(host):
    for name, target in {
        "model.gguf": SHORT_GGUF,
        "model.onnx": LAYERS_ONNX,
        "model": SMALL_HF,
    }.items():
        (host.root / name).symlink_to(target.resolve())


def wait_saved(host, size):
    wait_until(
        lambda: host.pool()["saved_bytes"] >= size,
        lambda: f"a saving of {size / 2**20:.0f} MiB: {host.status()}",
        PATIENCE,
    )


def test_llama_replicas(host):
    commands = recipes.commands(recipes.blocks("llama.cpp")[0])
    for server in [recipes.start(host, LlamaServer, line, LLAMA_SERVER) for line in commands]:
        assert server.wait_healthy().all_layers_on_gpu
        server.complete(8)
    wait_saved(host, 0.99 * GGUF_BYTES)


def test_llama_router(host):
    _, command, presets = recipes.blocks("llama.cpp")
    (host.root / "presets.ini").write_text(presets)
    router = recipes.start(host, LlamaServer, command.strip(), LLAMA_SERVER).wait_healthy()
    for name in ("short", "long"):
        assert request(router.address, "/models/load", {"model": name})[0] == 200
    wait_saved(host, 0.99 * GGUF_BYTES)


def ollama_daemons(host, block):
    for line in recipes.commands(recipes.blocks("Ollama")[block]):
        daemon = recipes.start(host, OllamaDaemon, line, OLLAMA, env=OLLAMA_VARIABLES)
        daemon.store = host.root / ".ollama/models"
        daemon.create("chat", SHORT_GGUF).generate("chat")
        yield daemon


def test_ollama(host):
    (daemon,) = ollama_daemons(host, 0)
    wait_until(lambda: host.pool()["pool_bytes"] >= GGUF_BYTES, "the weights to be pooled")
    daemon.generate("chat", keep_alive="1ms")
    assert daemon.wait_unloads(1)
    assert host.pool()["idle_bytes"] >= GGUF_BYTES


def test_ollama_replicas(host):
    assert len(list(ollama_daemons(host, 1))) == 2
    wait_saved(host, 0.99 * GGUF_BYTES)


@pytest.mark.extra
def test_gunicorn(host):
    command, application, configuration = recipes.blocks("gunicorn")
    (host.root / "app.py").write_text(application)
    (host.root / "gunicorn.conf.py").write_text(configuration)
    (line,) = recipes.commands(command)
    gunicorn = TORCH_PYTHON.with_name("gunicorn")
    master = recipes.start(host, Process, line, gunicorn, env=TORCH_VARIABLES)
    try:
        wait_answering(master, "/")
        wait_saved(host, 3 * 0.95 * HF_BYTES)
        assert master.stderr.count("Booting worker") == 4
    finally:
        master.signal(signal.SIGTERM)
        master.wait(PATIENCE)


@pytest.mark.extra
def test_different_adapters_after_the_move(host):
    (code,) = recipes.blocks("Adapters")
    for rank, worker in {
        256: host.torch_worker(SMALL_HF),
        384: host.torch_worker(SMALL_HF),
    }.items():
        worker.do("recipes.save_adapter", rank)
        worker.do("recipes.run", code)
        worker.do("model.forward", [7])
    wait_saved(host, 0.95 * HF_BYTES)


@pytest.mark.extra
def test_a_pool_after_other_work(host):
    (code,) = recipes.blocks("After other GPU work")
    workers = [host.torch_worker(SMALL_HF) for _ in range(2)]
    workers[1].do("recipes.run", "import torch; x = torch.ones(700, 700).cuda(); y = x @ x")
    for worker in workers:
        worker.do("recipes.run", code)
        worker.do("model.forward", [7])
    wait_saved(host, 0.95 * HF_BYTES)
    workers[1].verify_parameters()


@pytest.mark.extra
def test_onnx_runtime(host):
    command, code = recipes.blocks("ONNX Runtime")
    if not host.real_gpu:  # NVIDIA's cuDNN cannot run on the simulator
        code = code.replace("options = {", 'options = {"enable_cudnn": "0", ')
    (host.root / "serve.py").write_text(code + "import signal; signal.pause()\n")
    for _ in range(2):
        recipes.start(host, Process, command.strip(), ONNX_PYTHON, env=host.onnx_variables())
    wait_saved(host, 0.8 * LAYERS_ONNX.stat().st_size)
