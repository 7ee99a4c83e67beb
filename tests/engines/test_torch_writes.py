"""PyTorch writes to weights that it shares. inside/writes.py has the writes themselves."""

import pytest
from harness import MIB
from harness.waiting import TEST_LIMIT

from .paths import SMALL_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

# With each, the MiB that PyTorch allocates for it without weightpool.
WRITES = {
    "lora_merge": 120,
    "half": 64,
    "delete_and_allocate": 0,
    "cpu_and_back": 32,
    "staged_state_dict": 236,
    "optimiser_step": 236,
    "replayed_graph": 32,
}
WRITABLE = "rw"


def share_model(worker):
    worker.do("model.load", "to")
    worker.do("model.forward")
    worker.commit()
    assert worker.share() > 0.9


@pytest.mark.parametrize("write", WRITES)
def test_a_write_changes_that_process_alone(host, write):
    neighbour, writer = host.torch_worker(SMALL_HF), host.torch_worker(SMALL_HF, log_launches=True)
    share_model(neighbour)
    share_model(writer)
    logits, before = neighbour.do("model.forward"), neighbour.counters()

    result = writer.do("writes.perform", write)
    assert result.wrong == []
    if not host.real_gpu:
        assert result.weight_writes, "no kernel wrote to where the weights are"
        assert [w for w in result.writes if w.access != WRITABLE] == []

    neighbour.verify_parameters()
    assert neighbour.counters().shared_bytes == before.shared_bytes
    if host.real_gpu:
        assert neighbour.do("model.forward") == logits


@pytest.mark.parametrize("write", WRITES)
def test_a_lone_process_on_a_nearly_full_card_needs_no_extra_memory(host, write):
    """The card has room for the write's own tensors, and not a page more."""
    host.configure(memory=768 * MIB)
    worker = host.torch_worker(SMALL_HF)
    share_model(worker)
    ballast = host.worker(preload=False)
    ballast.allocate(ballast.memory_info()[0] - WRITES[write] * MIB)
    before = worker.do("model.reserved")

    assert worker.do("writes.perform", write).wrong == []
    assert worker.counters().detaches > 0
    after = worker.do("model.reserved")
    assert after.retries == 0
    assert after.peak - before.now == WRITES[write] * MIB
