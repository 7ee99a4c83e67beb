"""`import weightpool`, with PyTorch. tests/deploy/test_pip.py installs it."""

import pytest
from harness import ROOT, wait_until
from harness.waiting import TEST_LIMIT

from .paths import SMALL_HF, TORCH_PYTHON

pytestmark = pytest.mark.timeout(TEST_LIMIT)

PACKAGE = {"PYTHONPATH": f"{ROOT}/tests:{ROOT}/scripts/python"}
OTHER_WORK = "import torch; x = torch.ones(700, 700).cuda(); y = x @ x"


def test_a_model_in_its_own_pool_is_shared_whatever_came_before(host):
    first, late = (host.torch_worker(SMALL_HF, env=PACKAGE) for _ in range(2))
    late.do("recipes.run", OTHER_WORK)
    size = late.do("model.load", "to")
    shifted = late.do("package.layout")
    late.do("model.unload")
    before = late.do("model.reserved").now

    for worker in (first, late):
        shared = worker.do("package.load_in_own_pool")
        worker.do("model.forward", [7])
        worker.verify_parameters()
    assert first.do("package.layout") == late.do("package.layout") != shifted
    wait_until(lambda: host.pool()["saved_bytes"] >= 0.95 * size, lambda: str(host.status()))

    committed, counted = first.do("package.exclude_a_column_of_the_head")
    assert size / 2 < committed == counted < shared
    assert first.do("api.head_share") == 0
    first.verify_parameters()

    # Nothing holds on to the pool.
    late.do("model.unload")
    assert late.do("model.reserved").now < before + 0.1 * size


def test_weights_that_kernels_made_are_shared_once_marked(host):
    worker = host.torch_worker(SMALL_HF, env=PACKAGE, find="uploads")
    worker.do("model.load", "to")
    worker.do("api.convert_on_device")
    worker.commit()
    assert worker.share() < 0.1
    assert worker.do("package.mark_the_model") > 0
    assert worker.share() > 0.9
    assert worker.do("api.conversion_is_intact")
    assert worker.do("package.share_of_marked_wrappers") > 0.5


@pytest.mark.extra
@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_own_pool_under_another_allocator(host, allocator):
    worker = host.torch_worker(SMALL_HF, env=PACKAGE | {"PYTORCH_CUDA_ALLOC_CONF": allocator})
    worker.do("recipes.run", OTHER_WORK)
    assert worker.do("package.load_in_own_pool") > 0
    worker.verify_parameters()


def test_it_imports_no_pytorch_and_does_nothing_without_the_preload(host):
    program = """if True:
        import sys, weightpool
        with weightpool.own_pool():
            weightpool.mark_weights([]), weightpool.exclude()
        print(weightpool.commit(), any(weightpool.counters()), "torch" in sys.modules)
        weightpool.exclude("model")"""
    process = host.run(TORCH_PYTHON, "-c", program, env=PACKAGE, preload=False, check=False)
    assert process.stdout == "0 False False\n"
    assert "TypeError: expected a tensor or a module, not str" in process.stderr
