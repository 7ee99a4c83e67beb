"""PyTorch workers share equal bytes, whatever allocations those lie in and whenever they come."""

import pytest
from harness import MIB
from harness.waiting import PATIENCE, TEST_LIMIT

from .paths import BERT_HF, SMALL_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

STREAM_ORDERED = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
TEXT = ["The capital of France is [MASK]."]


def computing_workers(host, model, count, env=None):
    sim = None if host.real_gpu else {"execute": 1}
    variables = {"TORCH_TWINS": None, **(env or {})}
    return [host.torch_worker(model, env=variables, sim=sim) for _ in range(count)]


def test_two_heads_on_one_backbone_share_it(host, record_property):
    workers = computing_workers(host, BERT_HF, 2)
    for worker, head in zip(workers, ("MaskedLM", "SequenceClassification"), strict=True):
        backbone = worker.do("heads.load", head)
        worker.commit()
    outputs = [worker.begin("heads.run_backbone") for worker in workers]
    assert len({output.result(PATIENCE) for output in outputs}) == 1
    assert len({worker.do("heads.largest_block") for worker in workers}) == 2
    saved = host.pool()["saved_bytes"]
    record_property("figure", f"two heads on BERT: {saved / backbone:.1%} of the backbone saved")
    assert saved >= 0.9 * backbone
    reserved = sum(worker.do("model.reserved").now for worker in workers)
    host.wait_used_at_most(reserved - 0.9 * backbone)


def test_bert_in_stream_ordered_memory_is_held_once(host, record_property):
    first, second = computing_workers(host, BERT_HF, 2, STREAM_ORDERED)
    size = first.do("answers.load", "cuda")
    assert size <= first.do("model.allocated") <= 1.01 * size
    host.wait_settled(first)
    answer, alone = first.do("answers.answer", TEXT), host.used()
    second.do("answers.load", "cuda")
    assert answer.words == ["paris"] and second.do("answers.answer", TEXT).bits == answer.bits
    host.wait_settled(second)
    share, added = second.share(), host.used() - alone
    record_property(
        "figure",
        f"BERT under cudaMallocAsync: {share:.1%} of {size / MIB:.0f} MiB held once;"
        f" the card holds {alone / MIB:.0f} MiB for one worker, and {added / MIB:.0f} more for two",
    )
    assert share >= 0.95 and host.pool()["saved_bytes"] >= 0.95 * size
    assert second.counters().uploaded_bytes <= size / 100


@pytest.mark.extra
def test_a_model_that_follows_requests_is_held_once_in_stream_ordered_memory(host):
    workers = [host.torch_worker(SMALL_HF, env=STREAM_ORDERED) for _ in range(2)]
    for worker in workers:
        worker.do("heads.serve_without_a_model")
        worker.commit()
    for worker in workers:
        size = worker.do("model.load", "to")
        worker.commit()
        worker.verify_parameters()
        assert worker.share() >= 0.95
    assert worker.counters().uploaded_bytes <= size / 100
