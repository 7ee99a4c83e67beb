"""conda-forge's Ollama, unmodified, with llama.cpp's runner and with its own."""

from types import SimpleNamespace

import pytest
from harness import MIB, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .paths import OTHER_SHORT_GGUF, SHORT_GGUF

pytestmark = [
    pytest.mark.timeout(TEST_LIMIT),
    pytest.mark.parametrize("own_runner", [False, True], ids=["llama.cpp runner", "own runner"]),
]

LAYERS = 9  # with the output
WEIGHTS = 358 * MIB
KEPT_FREE = 458 * MIB  # by Ollama, on every card
OWN_BUFFERS = 250 * MIB  # a bound for one runner's cache and compute buffer, as Ollama estimates


def runners(host, count):
    """Waits until that many share all their weights."""

    def sharing():
        rows = [row for row in host.status()["processes"] if row["state"] == "ready"]
        rows = [row for row in rows if row["gpus"][0]["shared_bytes"] >= 0.99 * WEIGHTS]
        return len(rows) == count and [SimpleNamespace(pid=row["pid"]) for row in rows]

    return wait_until(sharing, lambda: f"{count} runners to share: {host.status()}", PATIENCE)


def uploaded(host, runner):
    return host.driver_statistics(runner)["htod_bytes"] / WEIGHTS


@pytest.mark.parametrize("preload", [True, pytest.param(False, marks=pytest.mark.extra)])
def test_every_load_has_all_layers_on_a_card_that_fits_one_copy(host, own_runner, preload):
    host.configure(memory=WEIGHTS + KEPT_FREE + OWN_BUFFERS)
    daemon = host.ollama(own_runner=own_runner, preload=preload, linger="1h")
    daemon.create("first", SHORT_GGUF).create("other", OTHER_SHORT_GGUF)

    def load(name, **options):
        assert daemon.generate(name, **options) == LAYERS
        return uploaded(host, *runners(host, 1)) if preload else 0

    load("first")
    if preload:
        host.cli("wait", "--model", "first", "--timeout", 0)
        report = host.cli("status").stdout
        assert "first:latest" in report and "PyTorch" not in report and "kernels made" not in report
    assert load("first", num_ctx=2048) <= 0.01
    daemon.generate("first", num_ctx=2048, keep_alive="1ms")
    assert daemon.wait_unloads(2)
    assert load("first") <= 0.01

    load("other")
    assert daemon.wait_unloads(3)
    assert [model["name"] for model in daemon.ask("/api/ps")["models"]] == ["other:latest"]
    if preload:
        assert host.status()["processes"][0]["gpus"][0]["host_bytes"] == 0


@pytest.mark.parametrize("gpus", [1, pytest.param(2, marks=pytest.mark.extra)])
def test_with_swapping_an_unload_is_not_waited_for(host, own_runner, gpus):
    """Ollama waits 5 s for its free memory to rise, if the runner's had counted as free before."""
    host.configure(gpus=gpus, memory=WEIGHTS // gpus + KEPT_FREE + OWN_BUFFERS)
    daemon = host.ollama(own_runner=own_runner, swap="2s")
    daemon.create("first", SHORT_GGUF).create("other", OTHER_SHORT_GGUF)
    assert [daemon.generate(name) for name in ("first", "other")] == [LAYERS, LAYERS]
    assert daemon.wait_unloads(1)
    assert f"device=CUDA{gpus - 1}" in daemon.stderr


def test_two_daemons_of_one_model_share_where_ollama_finds_room_for_one(host, own_runner):
    host.configure(memory=WEIGHTS + KEPT_FREE + 360 * MIB)
    daemons = []
    for count in (1, 2):
        daemons.append(host.ollama(own_runner=own_runner, model="chat").create("chat", SHORT_GGUF))
        assert daemons[-1].generate("chat") == LAYERS
        both = runners(host, count)
    assert min(uploaded(host, runner) for runner in both) <= 0.01
    assert host.pool()["saved_bytes"] >= 0.99 * WEIGHTS
    assert host.gpu_statistics()["peak"] <= WEIGHTS + 400 * MIB

    daemons[1].generate("chat", keep_alive="1ms")
    assert daemons[1].wait_unloads(1)


@pytest.mark.extra
def test_two_daemons_share_without_a_name_where_two_copies_would_fit(host, own_runner):
    daemons = [host.ollama(own_runner=own_runner).create("chat", SHORT_GGUF) for _ in range(2)]
    assert [daemon.generate("chat") for daemon in daemons] == [LAYERS, LAYERS]
    assert min(uploaded(host, runner) for runner in runners(host, 2)) <= 0.01
    host.wait_used_at_most(WEIGHTS + 2 * OWN_BUFFERS)
