"""With kernels computing, weights that PyTorch made on the GPU end up shared, and stay right."""

import time

import pytest
from harness import MIB
from harness.waiting import PATIENCE, TEST_LIMIT

from .paths import SMALL_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

# Requests count once in each second, and it takes three and then a settle.
PAUSE, MOST_REQUESTS = 1.1, 12


def do_all(workers, step, *arguments):
    calls = [worker.begin(step, *arguments) for worker in workers]
    return [call.result(PATIENCE) for call in calls]


@pytest.mark.parametrize(
    ("how", "allocator"),
    [
        ("cast", None),
        ("quantising", None),
        pytest.param("merging", None, marks=pytest.mark.extra),
        pytest.param("cast", "expandable_segments:True", marks=pytest.mark.extra),
    ],
)
def test_weights_that_kernels_made_are_held_once_after_a_few_requests(
    host, how, allocator, record_property
):
    variables = {"TORCH_TWINS": None, "PYTORCH_ALLOC_CONF": allocator}
    options = {"env": variables, "sim": None if host.real_gpu else {"execute": 1}}
    neighbour, worker = workers = [host.torch_worker(SMALL_HF, **options) for _ in range(2)]
    do_all(workers, "made.load", how)
    do_all(workers, "made.make_buffers")
    expected = do_all(workers, "made.answer")
    requests = 1
    while min(each.share() for each in workers) < 0.9:
        assert requests < MOST_REQUESTS, [host.row(each) for each in workers]
        time.sleep(PAUSE)
        assert do_all(workers, "made.answer") == expected
        requests += 1

    weights = worker.do("model.placement").total
    reserved = sum(each.now for each in do_all(workers, "model.reserved"))
    host.wait_used_at_most(reserved - int(0.9 * weights))
    assert do_all(workers, "made.answer") == expected
    assert min(each.share() for each in workers) >= 0.9
    assert do_all(workers, "made.shared_in_buffers") == [0, 0]
    record_property(
        "figure",
        f"by {how}, {allocator or 'default allocator'}: "
        f"{worker.share():.1%} of {weights // MIB} MiB shared after {requests} requests; "
        f"two workers use {host.used() // MIB} MiB, and {reserved // MIB} without sharing",
    )

    shared, is_right = worker.do("made.negate_head")
    assert shared and is_right
    assert worker.do("made.answer") != expected[1]
    assert neighbour.do("made.answer") == expected[0]
