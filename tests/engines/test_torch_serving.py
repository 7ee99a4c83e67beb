"""Two transformers workers that serve SmolLM2 as servers do: over two GPUs, or from a graph."""

import pytest
from harness import MIB, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .paths import TRAINED_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

# Each has five tokens, since one graph serves both.
TEXTS = ["The capital of France is", "The sun rises in the"]
# The rest is in PyTorch's 2 MiB blocks for small tensors.
LEAST_SHARE = 0.75


def do_all(workers, step, *arguments):
    calls = [worker.begin(step, *arguments) for worker in workers]
    return [call.result(PATIENCE) for call in calls]


def serve(host, workers, device, by_graph):
    """For each text, each worker's answer."""
    do_all(workers, "answers.load", device)
    if len(workers) > 1:
        for worker in workers:
            host.wait_settled(worker)
    return [do_all(workers, "answers.next_word", text, by_graph) for text in TEXTS]


@pytest.mark.parametrize(
    ("gpus", "device", "by_graph"),
    [(2, "auto", False), (1, "cuda", True)],
    ids=["split over two GPUs", "a captured graph"],
)
def test_two_workers_answer_as_a_lone_one_does_from_one_copy(
    host, gpus, device, by_graph, record_property
):
    host.configure(gpus=gpus, execute=1)
    lone, *workers = (
        host.torch_worker(TRAINED_HF, env={"TORCH_TWINS": None}, preload=preload)
        for preload in (False, True, True)
    )
    expected = [answer for (answer,) in serve(host, [lone], device, by_graph)]
    assert expected[0][0] == " Paris" != expected[1][0]
    sizes, alone = lone.do("answers.tensor_sizes"), [host.used(gpu) for gpu in range(gpus)]
    assert len(sizes) == gpus
    lone.kill()
    host.reset_peak()

    assert serve(host, workers, device, by_graph) == [[answer] * 2 for answer in expected]

    def saved():
        return sum(2 * alone[gpu] - host.used(gpu) for gpu in sizes) / sum(map(sum, sizes.values()))

    wait_until(lambda: saved() > LEAST_SHARE, lambda: f"one copy, not {saved():.0%}")
    figures = [host.gpu_statistics(gpu) for gpu in range(gpus)]
    record_property(
        "figure",
        f"SmolLM2, {gpus} GPUs, graph {by_graph}: {saved():.1%} held once; in MiB, one worker "
        f"{[size // MIB for size in alone]}, two {[row['used'] // MIB for row in figures]}, "
        f"peak {[row['peak'] // MIB for row in figures]}",
    )
    largest = max(map(max, sizes.values()))
    for row in figures:
        assert row["peak"] <= row["used"] + largest + host.card.tolerance
