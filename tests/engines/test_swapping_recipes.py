"""Each recipe of docs/swapping.md, taken from that page, on a card that fits one model."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import MIB, PAGE, wait_until
from harness.process import Process
from harness.waiting import PATIENCE, TEST_LIMIT

from . import recipes
from .host import TORCH_VARIABLES
from .llama import LlamaServer, made_up_prompt
from .llama_runs import machine
from .paths import LLAMA_SERVER, MODELS, OTHER_SHORT_GGUF, SHORT_GGUF, SMALL_HF, TORCH_PYTHON
from .web import request

pytestmark = pytest.mark.timeout(TEST_LIMIT)

# llama.cpp leaves 1 GiB free unless it is told otherwise.
SMALL = {"LLAMA_ARG_FIT_TARGET": 0, "LLAMA_ARG_CTX_SIZE": 1024}
EXECUTE = {"CUSIM_EXECUTE": 1}
# What two servers have beside their large allocations.
STAYS = 24 * MIB
# NVIDIA's cuDNN cannot run on the simulator.
ON_THE_SIMULATOR = "import torch; torch.backends.cudnn.enabled = False\n"


def has_swapped(host):
    return any(gpu["swapped_bytes"] for row in host.status()["processes"] for gpu in row["gpus"])


@pytest.mark.parametrize(("gpus", "mib"), [(1, 560), pytest.param(2, 340, marks=pytest.mark.extra)])
def test_the_router_serves_models_that_it_starts_at_once_with_all_their_layers(host, gpus, mib):
    host.configure(gpus=gpus, memory=mib * MIB)
    (host.root / "models").mkdir()
    for name, model in {"a": SHORT_GGUF, "b": OTHER_SHORT_GGUF}.items():
        (host.root / f"models/{name}.gguf").symlink_to(model.resolve())
    (command,) = recipes.commands(recipes.blocks("llama.cpp's router", "swapping")[0])
    router = recipes.start(host, LlamaServer, command, LLAMA_SERVER, env=SMALL).wait_healthy()

    def ask(name):
        body = {"model": name, "prompt": made_up_prompt(4), "n_predict": 1}
        return request(router.address, "/completion", body)[0]

    with ThreadPoolExecutor() as clients:
        assert list(clients.map(ask, "ab")) == [200, 200]
    assert [ask(name) for name in "ab"] == [200, 200]
    output = router.stdout + router.stderr
    assert output.count("offloaded 9/9 layers") == 2 and "host memory" not in output
    assert has_swapped(host)


def draw(worker, seed):
    body = json.dumps({"seed": seed, "num_inference_steps": 2})

    def image():
        assert worker.alive, worker.stderr
        connection = http.client.HTTPConnection("127.0.0.1", worker.address, timeout=PATIENCE)
        try:
            connection.request("POST", "/", body)
            return connection.getresponse().read()
        except ConnectionRefusedError:
            return None
        finally:
            connection.close()

    return wait_until(image, "an image", PATIENCE)


def chat(server, seed):
    return server.wait_healthy().answer(made_up_prompt(3 + seed), 1, candidates=3)


def test_a_chat_model_and_an_image_model_take_turns_and_answer_as_they_do_alone(host):
    commands, script = recipes.blocks("A chat model and an image model", "swapping")
    pipeline = host.root / "pipeline"
    variables = SMALL | EXECUTE | TORCH_VARIABLES
    engines = [(LlamaServer, LLAMA_SERVER, chat), (Process, TORCH_PYTHON, draw)]

    def start(on, number, **settings):
        kind, program, _ = engines[number]
        command = recipes.commands(commands)[number]
        return recipes.start(on, kind, command, program, env=variables | settings)

    def prepare(on):
        (on.root / "model.gguf").symlink_to((MODELS / "small-q8_0.gguf").resolve())
        (on.root / "images.py").write_text(ON_THE_SIMULATOR * (not on.real_gpu) + script)

    alone, largest = [], 0
    with machine(host.real_gpu) as bare:
        prepare(bare)
        maker = bare.torch_worker(SMALL_HF, preload=False)
        maker.do("turns.save_pipeline", pipeline)
        maker.kill()
        (bare.root / "pipeline").symlink_to(pipeline)
        for number, (*_, ask) in enumerate(engines):
            server = start(bare, number, WEIGHTPOOL_MODE="off")
            alone.append([ask(server, seed) for seed in (1, 2)])
            largest = max(largest, bare.used())
            server.kill()
            bare.wait_used(0)
    assert all(first != second for first, second in alone)

    if not host.real_gpu:
        host.configure(memory=(largest + STAYS) // PAGE * PAGE)
    prepare(host)
    servers = [start(host, number) for number in range(2)]
    for turn, seed in enumerate((1, 2)):
        for server, (*_, ask), expected in zip(servers, engines, alone, strict=True):
            assert ask(server, seed) == expected[turn]
            assert host.real_gpu or not turn or has_swapped(host)
    assert servers[0].all_layers_on_gpu
    assert not any(server.lines("host memory") for server in servers)
