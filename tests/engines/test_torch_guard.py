"""What the guard costs a PyTorch server: a trial for a new kernel, and nothing after that."""

import time

import pytest
from harness import PAGE, wait_until
from harness.waiting import TEST_LIMIT

from .paths import SMALL_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

# A settle that must not happen offers no event to wait for. It would come after a quiet second.
PAST_QUIET_TIME = 1.5


def test_a_new_reading_kernel_costs_one_trial_for_the_whole_pool(host):
    first, second = host.torch_replicas(2, SMALL_HF)
    before = first.counters()
    first.do("serving.read_with_new_kernel")
    assert first.counters().trials == before.trials + 1
    least = before.shared_bytes - PAGE  # its result may land in a block of small weights
    wait_until(
        lambda: first.counters().shared_bytes >= least,
        lambda: f"the weights to be shared again: {first.counters()}",
    )

    first.do("serving.read_with_new_kernel")
    second.do("serving.read_with_new_kernel")
    assert first.counters().trials == before.trials + 1
    assert second.counters().trials == 0
    reserved = sum(worker.do("model.reserved").now for worker in (first, second))
    host.wait_used_at_most(reserved - least)
    first.verify_parameters()


def test_what_a_foreach_operation_finds_on_the_stack_costs_no_weights(host):
    _, worker = host.torch_replicas(2, SMALL_HF)
    worker.do("model.forward_and_copy_inputs")
    wait_until(lambda: worker.share() > 0.95, lambda: f"its weights: {host.row(worker)}")


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_requests_in_the_steady_state_cause_no_detach_or_settle(host, cache):
    neighbour, worker = host.torch_replicas(2, SMALL_HF)

    def serve(seeds):
        for seed in seeds:
            worker.do("serving.answer", cache, seed)
            time.sleep(PAST_QUIET_TIME)
        return worker.counters()

    warm = serve([1, 2, 3])
    steady = serve([4, 5, 5, 1])  # an input that is sent again must not pass for weights either
    assert (steady.settles, steady.detaches) == (warm.settles, warm.detaches)
    assert worker.share() > 0.9
    worker.verify_parameters()
    neighbour.verify_parameters()
