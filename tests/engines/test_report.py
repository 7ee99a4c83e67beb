"""`weightpool report` on an engine's trace, against what two replicas then save."""

import json

import pytest
from harness import MIB, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .paths import LAYERS_ONNX, LLAMA_HF, SMALL_HF, TRAINED_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

TOLERANCE, WITH_SLABS = 0.02, 0.05
STREAM_ORDERED = "backend:cudaMallocAsync"


def compare(host, name, start, record_property, slabs=False):
    """`start` starts the engine with these settings, and has it do some work."""
    trace = host.root / "trace.jsonl"
    traced = start(mode="trace", trace=trace)
    alone = host.used()
    traced.kill()
    (row,) = json.loads(host.cli("report", "--json", "--replicas", 2, trace).stdout)["processes"]
    predicted = row["saved_bytes"]
    assert predicted > 100 * MIB
    text = host.cli("report", trace).stdout
    assert "if these are weights" not in text and "went on" not in text, text

    for _ in range(2):
        host.wait_settled(start())

    def savings():
        """By the keeper's count and, where a context has no weight, by the card's."""
        return [host.pool()["saved_bytes"], *([] if host.real_gpu else [2 * alone - host.used()])]

    def is_near():
        if not slabs:
            return all(abs(saved - predicted) <= TOLERANCE * saved for saved in savings())
        # It counts small allocations by their bytes, and PyTorch's small tensors not at all.
        least, most = (1 - TOLERANCE) * predicted, (1 + WITH_SLABS) * predicted
        return least <= min(savings()) and savings()[0] <= most

    wait_until(
        is_near,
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
        pytest.param(TRAINED_HF, STREAM_ORDERED, id="small", marks=pytest.mark.extra),
    ],
)
def test_the_prediction_for_pytorch(host, model, allocator, record_property):
    def start(**settings):
        worker = host.torch_worker(model, env={"PYTORCH_ALLOC_CONF": allocator}, **settings)
        worker.do("model.load", "to")
        worker.do("model.forward")
        return worker

    name = f"PyTorch worker with {model.name} and {allocator or 'the default allocator'}"
    compare(host, name, start, record_property, slabs=model == TRAINED_HF)


@pytest.mark.extra
def test_the_prediction_for_a_later_load(host, record_property):
    def start(**settings):
        env = {"PYTORCH_ALLOC_CONF": STREAM_ORDERED}
        worker = host.torch_worker(SMALL_HF, env=env, **settings)
        worker.do("heads.serve_without_a_model")
        worker.commit()
        worker.do("model.load", "to")
        return worker

    compare(host, "PyTorch worker that loads after requests", start, record_property, slabs=True)


@pytest.mark.extra
@pytest.mark.parametrize("strategy", ["kNextPowerOfTwo", "kSameAsRequested"])
def test_the_prediction_for_onnx_runtime(host, strategy, record_property):
    def start(**settings):
        worker = host.onnx_worker(LAYERS_ONNX, **settings)
        worker.do("onnx_sessions.open_session", str(LAYERS_ONNX), strategy)
        return worker

    slabs = strategy == "kSameAsRequested"
    compare(host, f"ONNX Runtime with {strategy}", start, record_property, slabs)


@pytest.mark.extra
def test_weights_that_kernels_made_are_predicted_from_a_trace_of_sharing(host, record_property):
    trace = host.root / "trace.jsonl"
    sim = None if host.real_gpu else {"execute": 1}
    workers = [
        host.torch_worker(SMALL_HF, env={"TORCH_TWINS": None}, sim=sim, **settings)
        for settings in ({"trace": trace}, {})
    ]
    for worker in workers:
        worker.do("made.load", "cast")

    def are_found():
        for worker in workers:
            worker.do("made.answer")
        return min(worker.share() for worker in workers) >= 0.9

    wait_until(are_found, "requests to show the weights", PATIENCE)

    def figures_if_near():
        (row,) = json.loads(host.cli("report", "--json", trace).stdout)["processes"]
        predicted, saved = row["saved_bytes"], host.pool()["saved_bytes"]
        return abs(saved - predicted) <= TOLERANCE * saved and (predicted, saved)

    predicted, saved = wait_until(figures_if_near, "the prediction to be near the saving")
    figure = f"{predicted / MIB:.0f} MiB predicted, {saved / MIB:.0f} MiB measured"
    record_property("figure", f"saving of a second worker that casts on the GPU: {figure}")
    assert json.loads(trace.read_text().splitlines()[0])["pytorch"]
