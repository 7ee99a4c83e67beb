"""`weightpool report` on an engine's trace, against what two replicas then save."""

import json

import pytest
from harness import MIB, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .paths import LLAMA_HF, SMALL_HF, TRAINED_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

TOLERANCE = 0.02


def compare(host, name, start, record_property):
    """`start` starts the engine with these settings, and has it do some work."""
    trace = host.root / "trace.jsonl"
    traced = start(mode="trace", trace=trace)
    alone = host.used()
    traced.kill()
    (row,) = json.loads(host.cli("report", "--json", "--replicas", 2, trace).stdout)["processes"]
    predicted = row["saved_bytes"]
    assert predicted > 100 * MIB

    for _ in range(2):
        host.wait_settled(start())

    def savings():
        """By the keeper's count and, where a context has no weight, by the card's."""
        return [host.pool()["saved_bytes"], *([] if host.real_gpu else [2 * alone - host.used()])]

    wait_until(
        lambda: all(abs(saved - predicted) <= TOLERANCE * saved for saved in savings()),
        lambda: f"{savings()} bytes saved to be near the predicted {row}",
        PATIENCE,
    )
    figure = f"{predicted / MIB:.0f} MiB predicted, {savings()[-1] / MIB:.0f} MiB measured"
    record_property("figure", f"saving of a second {name}: {figure}")


@pytest.mark.parametrize("flags", [[], ["--no-mmap"]], ids=["mmap", "no mmap"])
def test_the_prediction_for_llama_server(host, flags, record_property):
    def start(**settings):
        server = host.llama_server(*flags, **settings).wait_healthy()
        server.complete(64)
        return server

    compare(host, " ".join(["llama-server", *flags]), start, record_property)


@pytest.mark.parametrize(
    ("model", "allocator"),
    [
        pytest.param(LLAMA_HF, None, id="llama"),
        pytest.param(TRAINED_HF, None, id="trained"),
        pytest.param(SMALL_HF, "expandable_segments:True", id="mapped", marks=pytest.mark.extra),
    ],
)
def test_the_prediction_for_pytorch(host, model, allocator, record_property):
    def start(**settings):
        worker = host.torch_worker(model, env={"PYTORCH_ALLOC_CONF": allocator}, **settings)
        worker.do("model.load", "to")
        worker.do("model.forward")
        return worker

    name = f"PyTorch worker with {model.name} and {allocator or 'the default allocator'}"
    compare(host, name, start, record_property)
