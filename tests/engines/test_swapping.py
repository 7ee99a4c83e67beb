"""More models than fit take turns, and answer as they do alone."""

import pytest
from harness import MIB, PAGE, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .llama import made_up_prompt
from .llama_runs import machine
from .paths import MODELS, OTHER_SHORT_GGUF, SHORT_GGUF, SMALL_HF
from .web import request

pytestmark = pytest.mark.timeout(TEST_LIMIT)

GGUFS = [MODELS / f"small-{kind}.gguf" for kind in ("q8_0", "qwen2", "layernorm")]
FLAGS = ("--fit-target", 0, "--ctx-size", 4096)
EXECUTE = {"CUSIM_EXECUTE": 1}
# What a server has beside its large allocations: small ones, and llama.cpp's scratch pool.
STAYS = 10 * MIB
FIRST, SECOND = made_up_prompt(5), made_up_prompt(6)


def ask(server, prompt):
    """The new tokens, their likeliest rivals, and how many of the prompt's came from the cache."""
    options = {"temperature": 0, "ignore_eos": True, "return_tokens": True, "n_probs": 3}
    status, answer = request(
        server.address, "/completion", {"prompt": prompt, "n_predict": 1} | options
    )
    assert status == 200, answer
    return answer["tokens"], answer["completion_probabilities"], answer["timings"]["cache_n"]


def swapped_bytes(host, process):
    return host.row(process)["gpus"][0]["swapped_bytes"]


def test_three_llama_servers_take_turns_and_keep_their_prompt_cache(host):
    alone, largest = [], 0
    with machine(host.real_gpu) as bare:
        for model in GGUFS:
            server = bare.llama_server(*FLAGS, model=model, preload=False, env=EXECUTE)
            alone.append([ask(server.wait_healthy(), prompt) for prompt in (FIRST, SECOND)])
            largest = max(largest, bare.used())
            server.kill()
            bare.wait_used(0)
    assert all(second[-1] == len(FIRST) for _, second in alone)

    if not host.real_gpu:
        host.configure(memory=(largest + len(GGUFS) * STAYS) // PAGE * PAGE)
    servers = []
    for model in GGUFS:
        servers.append(host.llama_server(*FLAGS, model=model, swap="200ms", env=EXECUTE))
        assert servers[-1].wait_healthy().all_layers_on_gpu
        host.wait_settled(servers[-1])
    for turn, prompt in enumerate((FIRST, SECOND)):
        for server, expected in zip(servers, alone, strict=True):
            if host.real_gpu:  # which has room for all three
                host.cli("sleep")
            wait_until(lambda s=server: swapped_bytes(host, s), f"{server} to be swapped out")
            assert ask(server, prompt) == expected[turn]
    assert not any(server.lines("runs from host memory") for server in servers)


@pytest.mark.extra
def test_a_llama_server_that_does_not_swap_gets_room_for_a_longer_prompt(host):
    host.configure(memory=606 * MIB)
    flags = ("--ctx-size", 2048, "--fit-target", 128)
    side = host.llama_server(*flags, model=SHORT_GGUF, swap="2s").wait_healthy()
    main = host.llama_server(*flags, model=OTHER_SHORT_GGUF).wait_healthy()
    side.complete(2)
    assert main.all_layers_on_gpu and main.complete(500, 1) and side.complete(2)


def test_two_pytorch_workers_take_turns_and_replay_their_graphs(host):
    weights = (SMALL_HF / "model.safetensors").stat().st_size
    if not host.real_gpu:
        host.configure(memory=weights * 7 // 4 // PAGE * PAGE)
    workers = []
    for number in range(2):
        workers.append(host.torch_worker(SMALL_HF, swap="200ms", env={"WEIGHTPOOL_MODEL": number}))
    for number, worker in enumerate(workers):
        worker.do("turns.load_and_capture", number)
        host.wait_settled(worker)
    for worker in workers * 2:
        if host.real_gpu:
            host.cli("sleep")
        wait_until(lambda w=worker: swapped_bytes(host, w), f"{worker} to be swapped out", PATIENCE)
        assert worker.do("turns.replay")
    assert not any(worker.lines("runs from host memory") for worker in workers)
