"""Several transformers workers compute on one copy exactly what a lone worker does without us.

Each model is served once. Its outputs and its memory have separate tests, so that a
failure of sharing never hides a wrong output.
"""

from types import SimpleNamespace

import pytest
from harness import EXTENT, MIB
from harness.waiting import PATIENCE, TEST_LIMIT

from .host import EngineHost
from .paths import BERT_HF, TRAINED_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

LONG = "Rivers run to the sea, and the sea gives its water back to the clouds. " * 3
MODELS = {
    "smollm2": SimpleNamespace(
        folder=TRAINED_HF,
        workers=2,
        requests=[["The capital of France is"], ["Hello"], [LONG + "Rivers run"]],
        first_word=" Paris",
        # In log-probability. Near 20, bf16 logits lie 0.125 apart.
        tolerance=0.4,
        # The rest is in PyTorch's blocks for small tensors, whose gaps the requests use.
        least_share=0.75,
    ),
    "bert": SimpleNamespace(
        folder=BERT_HF,
        workers=3,
        requests=[
            ["The capital of France is [MASK]."],
            ["A [MASK] barks.", "She opened the [MASK] and walked into the room."],
            [LONG + "Rivers run to the [MASK]."],
        ],
        first_word="paris",
        tolerance=1e-3,
        least_share=0.95,
    ),
}


def answer_all(workers, model):
    """For each worker, its answers. They work at the same time."""
    rounds = []
    for texts in model.requests:
        calls = [worker.begin("answers.answer", texts) for worker in workers]
        rounds.append([call.result(PATIENCE) for call in calls])
    return [list(answers) for answers in zip(*rounds, strict=True)]


def start(host, model, count, **options):
    if not host.real_gpu:
        options["sim"] = {"execute": 1}
    workers = [
        host.torch_worker(model.folder, env={"TORCH_TWINS": None}, **options) for _ in range(count)
    ]
    loads = [worker.begin("answers.load", "cuda") for worker in workers]
    return workers, [call.result(PATIENCE) for call in loads][0]


def peak(host):
    return None if host.real_gpu else host.gpu_statistics()["peak"]


def serve_alone(host, model):
    (worker,), _ = start(host, model, 1, preload=False)
    (answers,) = answer_all([worker], model)
    run = SimpleNamespace(answers=answers, served=host.used(), peak=peak(host))
    worker.do("answers.load", "cpu")
    (run.on_cpu,) = answer_all([worker], model)
    worker.kill()
    return run


def serve_shared(host, model):
    workers, weights = start(host, model, model.workers)
    for worker in workers:
        host.wait_settled(worker)
    run = SimpleNamespace(weights=weights, loaded_share=min(worker.share() for worker in workers))
    host.wait_pool(idle_bytes=0)
    if not host.real_gpu:
        host.reset_peak()
    run.answers = answer_all(workers, model)
    run.share, run.served = min(worker.share() for worker in workers), host.used()
    run.peak, run.trials = peak(host), sum(worker.counters().trials for worker in workers)
    run.saved = int((model.workers - 1) * model.least_share * weights)
    return run


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    model, real_gpu = MODELS[request.param], request.config.getoption("--real-gpu")
    with EngineHost(real_gpu=real_gpu) as host:
        alone = serve_alone(host, model)
    with EngineHost(real_gpu=real_gpu) as host:
        shared = serve_shared(host, model)
        slack = host.card.tolerance
    return SimpleNamespace(name=request.param, model=model, alone=alone, shared=shared, slack=slack)


def test_a_lone_worker_is_close_to_the_cpu(case, record_property):
    assert case.alone.answers[0].words[0] == case.model.first_word
    distance = 0
    for answer, expected in zip(case.alone.answers, case.alone.on_cpu, strict=True):
        assert answer.words == expected.words
        for row, expected_row in zip(answer.candidates, expected.candidates, strict=True):
            distance = max(distance, *(abs(a - b) for a, b in zip(row, expected_row, strict=True)))
    record_property("figure", f"transformers, {case.name}: within {distance:.2g} of the CPU")
    assert distance < case.model.tolerance


def test_each_worker_gives_the_lone_workers_logits_bit_for_bit(case, record_property):
    alone, shared = case.alone, case.shared
    record_property(
        "figure",
        f"transformers, {case.name}: weights {shared.weights / MIB:.0f} MiB; without the preload,"
        f" 1 took {alone.served >> 20} MiB (peak {(alone.peak or 0) >> 20}); with it,"
        f" {case.model.workers} took {shared.served >> 20} MiB (peak {(shared.peak or 0) >> 20}),"
        f" {shared.loaded_share:.1%} and then {shared.share:.1%} held once, {shared.trials} trials",
    )
    assert shared.loaded_share > case.model.least_share, "the outputs would not come from one copy"
    assert shared.answers == case.model.workers * [alone.answers]


def test_one_copy_is_left_after_serving(case):
    assert case.shared.share >= case.model.least_share
    unshared = case.model.workers * case.alone.served
    assert case.shared.served <= unshared - case.shared.saved + case.slack


def test_serving_takes_at_most_one_tensors_extents_more(case):
    if case.shared.peak is None:
        pytest.skip("needs the simulator: the card's peak")
    # The largest tensor of either model lies in two extents.
    unshared = case.model.workers * case.alone.peak
    assert case.shared.peak <= unshared - case.shared.saved + 2 * EXTENT
