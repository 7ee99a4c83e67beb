"""A replica joins a PyTorch worker that has served for a while, and is busy."""

import pytest
from harness import EXTENT, MIB, PAGE, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .busy import serving
from .paths import LLAMA_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

OWN_BUFFERS = 128 * MIB  # a bound for one worker's activations and workspaces


def answer(worker):
    worker.do("model.forward", [7])
    worker.do("serving.read_with_new_kernel")


def test_it_needs_no_room_for_a_copy_and_kernels_that_have_run_need_no_trial(host):
    weights = (LLAMA_HF / "model.safetensors").stat().st_size
    memory = (weights + 2 * OWN_BUFFERS + EXTENT) // PAGE * PAGE
    assert memory < 1.5 * weights
    host.configure(memory=memory)
    owner, replica = (host.torch_worker(LLAMA_HF) for _ in range(2))
    imported = replica.begin("timing.import_model")
    owner.do("model.load", "to")
    answer(owner)
    host.wait_settled(owner)
    imported.result(PATIENCE)
    assert owner.share() == 0, "it is alone, so its weights are writable"

    with serving(lambda: answer(owner)) as steps:
        wait_until(lambda: len(steps) >= 3, "the owner to serve", PATIENCE)
        replica.do("model.load", "to")
        answer(replica)

    for worker in (owner, replica):
        assert worker.share() >= 0.98, worker.do("model.placement")
        assert (worker.counters().trials, worker.counters().detaches) == (0, 0)
    assert host.driver_statistics(replica)["htod_bytes"] <= 0.01 * weights
    assert host.card.statistics()["host_backed"]["peak"] == 0
    replica.verify_parameters()
