"""PyTorch writes to weights that it shares. inside/writes.py has the writes themselves."""

import pytest
from harness import MIB

from .paths import SMALL_HF
from .waiting import TEST_LIMIT

pytestmark = pytest.mark.timeout(TEST_LIMIT)

# With each, the memory in MiB that it needs besides the model's, with or without weightpool.
WRITES = {
    "lora_merge": 192,
    "half": 96,
    "delete_and_allocate": 24,
    "cpu_and_back": 64,
    "staged_state_dict": 280,
    "optimiser_step": 280,
    "replayed_graph": 64,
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
    host.require_simulator("fills the card and reads its peak")
    host.configure(memory=768 * MIB)
    worker = host.torch_worker(SMALL_HF)
    share_model(worker)
    ballast = host.worker(preload=False)
    ballast.allocate(ballast.memory_info()[0] - WRITES[write] * MIB)
    others = host.used() - worker.do("model.reserved").now
    host.reset_peak()

    assert worker.do("writes.perform", write).wrong == []
    assert worker.counters().detaches > 0
    needed = others + worker.do("model.reserved").peak
    assert host.gpu_statistics()["peak"] <= needed + host.card.tolerance
