"""PyPI's ONNX Runtime, unmodified: two sessions in each of two processes."""

import pytest
from harness import EXTENT, MIB, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .host import EngineHost
from .paths import LAYERS_ONNX, MINILM_ONNX

pytestmark = pytest.mark.timeout(TEST_LIMIT)

DOUBLING, EXACT = "kNextPowerOfTwo", "kSameAsRequested"


def serve(host, model, strategy, preload, share=0):
    """Returns the card's peak after each session has answered, what it holds, and the answers."""
    sim = None if host.real_gpu else {"execute": int(model == LAYERS_ONNX) or None}
    workers = [host.onnx_worker(model, preload=preload, sim=sim) for _ in range(2)]
    peaks = []
    for worker in workers:
        for count in (1, 2):
            worker.do("onnx_sessions.open_session", str(model), strategy)
            # Equal models of one process merge at a commit.
            if preload and count == 2:
                worker.commit()
            worker.do("onnx_sessions.answers", 2)
            if preload:
                wait_shared(worker, count * share * model.stat().st_size)
            peaks.append(host.gpu_statistics()["peak"])
    answers = [answer for worker in workers for answer in worker.do("onnx_sessions.answers", 3)]
    return workers, peaks, answers


def wait_shared(worker, size):
    wait_until(
        lambda: worker.counters().shared_bytes >= size,
        lambda: f"{worker} to share {size / MIB:.0f} MiB: {worker.counters()}",
        PATIENCE,
    )


@pytest.mark.parametrize("strategy", [DOUBLING, EXACT])
@pytest.mark.parametrize(
    ("model", "share"),
    [(LAYERS_ONNX, 0.7), pytest.param(MINILM_ONNX, 0.4, marks=pytest.mark.extra)],
    ids=["layers", "MiniLM"],
)
def test_sessions_and_processes_share(host, model, share, strategy, record_property):
    with EngineHost(host.real_gpu) as bare:
        _, bare_peaks, bare_answers = serve(bare, model, strategy, preload=False)
        bare_used = bare.used()
    workers, peaks, answers = serve(host, model, strategy, preload=True, share=share)
    weights = model.stat().st_size
    record_property(
        "figure",
        f"4 ONNX sessions of {weights >> 20} MiB, {strategy}: card {host.used() >> 20} MiB, "
        f"peaks {[p >> 20 for p in peaks]}; without {[p >> 20 for p in bare_peaks]}",
    )
    host.wait_used_at_most(bare_used - 3 * share * weights)
    assert peaks[0] <= bare_peaks[0]
    # Sealing a part of an extent copies that extent.
    assert peaks[1] <= bare_peaks[1] + EXTENT
    assert peaks[-1] < bare_peaks[-1]
    if model == LAYERS_ONNX:
        assert answers == bare_answers
        by_cpu = workers[0].do("onnx_sessions.answer_of_cpu", str(model), 3)
        assert any(by_cpu) and answers[0] == pytest.approx(by_cpu, abs=1e-3)


@pytest.mark.extra
def test_a_session_runs_on_a_card_that_has_no_room_for_a_copy(host):
    host.configure(memory=264 * MIB)  # what it takes without the preload
    worker = host.onnx_worker(LAYERS_ONNX)
    worker.do("onnx_sessions.open_session", str(LAYERS_ONNX), DOUBLING)
    worker.do("onnx_sessions.answers", 2)
    assert host.wait_settled(worker)["host_bytes"] == 0
    assert len(worker.do("onnx_sessions.answers", 3)) == 1
