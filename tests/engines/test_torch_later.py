"""Weights that reach their place late, or in many small tensors, are held once without a commit."""

import time

import pytest
from harness import MIB
from harness.waiting import TEST_LIMIT

from . import recipes
from .paths import SMALL_HF, TRAINED_HF
from .test_torch_found import MOST_REQUESTS, PAUSE, do_all

pytestmark = pytest.mark.timeout(TEST_LIMIT)


def computing(host, count, twins=False, **options):
    sim = None if host.real_gpu else {"execute": 1}
    variables = {} if twins else {"TORCH_TWINS": None}
    return [host.torch_worker(SMALL_HF, env=variables, sim=sim, **options) for _ in range(count)]


@pytest.mark.parametrize(
    "how",
    [
        "state_from_the_cpu",
        pytest.param("state_from_the_gpu", marks=pytest.mark.extra),
        "cast_with_biases",
        pytest.param("nf4", marks=pytest.mark.extra),
    ],
)
def test_late_weights_are_held_once_after_a_few_requests(host, how):
    workers = computing(host, 2, twins=how == "nf4")
    for call in [w.begin("later.load", how, seed) for seed, w in enumerate(workers, 1)]:
        call.result(TEST_LIMIT)
    # With fewer rows, bitsandbytes takes a kernel whose name says that it reads.
    rows = 64 if how == "nf4" else 2
    expected = do_all(workers, "later.answer", rows)
    for _ in range(MOST_REQUESTS):
        time.sleep(PAUSE)
        assert do_all(workers, "later.answer", rows) == expected
        if min(worker.share() for worker in workers) >= 0.9:
            break
    assert min(worker.share() for worker in workers) >= 0.9, host.status()
    reserved = sum(each.now for each in do_all(workers, "model.reserved"))
    host.wait_used_at_most(reserved - int(0.9 * workers[0].do("model.placement").total))


@pytest.mark.parametrize(
    ("load", "request_"),
    [
        (("model.load", "to"), ("model.forward", [7])),
        (("later.load_pipeline",), ("later.denoise",)),
    ],
    ids=["SmolLM2", "diffusers"],
)
def test_small_tensors_are_held_once_and_can_still_be_written(
    host, load, request_, record_property
):
    workers = [host.torch_worker(TRAINED_HF) for _ in range(2)]
    do_all(workers, *load)
    for worker in workers:
        host.wait_settled(worker)
    for _ in range(2):
        do_all(workers, *request_)
        time.sleep(PAUSE)
    share, total = min(worker.share() for worker in workers), workers[0].do("model.placement").total
    record_property("figure", f"{share:.1%} of {total // MIB} MiB is held once")
    assert share >= 0.93, workers[0].do("model.placement")
    assert workers[0].do("later.scale_a_small_tensor")


@pytest.mark.extra
def test_four_fine_tuning_jobs_hold_their_base_once(host):
    (code,) = recipes.blocks("Fine-tuning on one base")

    def train(worker, seed):
        worker.do("later.base_and_batches", seed)
        worker.do("recipes.run", code)
        return worker.do("later.saved_adapter")

    (bare,) = computing(host, 1, preload=False)
    expected = [train(bare, seed) for seed in range(4)]
    assert len({str(adapter) for adapter in expected}) == 4
    bare.kill()
    jobs = computing(host, 4)
    assert [train(job, seed) for seed, job in enumerate(jobs)] == expected
    base = 4 * 16 * MIB
    host.wait_pool(pool_bytes=base, saved_bytes=3 * base)
