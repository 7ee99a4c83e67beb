"""PyTorch with expandable segments, under which it maps its memory itself."""

import pytest
from harness import MIB
from harness.waiting import TEST_LIMIT

from .paths import LLAMA_HF, SMALL_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
# The weights are 754 MiB.
CARD = 1200 * MIB


def test_three_workers_hold_one_copy_on_a_card_that_has_no_room_for_two(host, record_property):
    if not host.real_gpu:
        host.configure(memory=CARD)
    workers = host.torch_replicas(3, LLAMA_HF, env=EXPANDABLE, host_memory=0)
    shares = {"loaded": min(worker.share() for worker in workers)}
    assert sorted(worker.counters().uploaded_bytes for worker in workers)[1] <= 8 * MIB
    for worker in workers:
        worker.do("model.forward")
        assert worker.do("features.empty_cache") > 0
        worker.do("model.forward")
    shares["after requests and empty_cache"] = min(worker.share() for worker in workers)
    sent = workers[1].do("features.send_result_to_child")
    assert sent.child_saw_weight and sent.parent_sees_change and sent.child_status == 0
    for worker in workers:
        worker.verify_parameters()
    shares["after sending a tensor"] = min(worker.share() for worker in workers)
    figure = ", ".join(f"{share:.1%} {when}" for when, share in shares.items())
    if not host.real_gpu:
        figure += f"; {host.used() >> 20} MiB used, peak {host.gpu_statistics()['peak'] >> 20}"
    record_property("figure", f"3 workers, expandable segments: {figure}")
    assert min(shares.values()) >= 0.95


@pytest.mark.extra
@pytest.mark.parametrize("how", ["to", "device_map"])
def test_computing_kernels_give_a_lone_workers_logits_and_a_sent_weight_changes_once(host, how):
    options = {"env": EXPANDABLE | {"TORCH_TWINS": None}}
    if not host.real_gpu:
        options["sim"] = {"execute": 1}
    bare = host.torch_worker(SMALL_HF, preload=False, **options)
    bare.do("model.load", how)
    expected = bare.do("model.forward", (1, 7))
    bare.kill()
    neighbour, sender = workers = host.torch_replicas(2, SMALL_HF, how, **options)
    for worker in workers:
        assert worker.do("model.forward", (1, 7)) == expected
        worker.do("features.empty_cache")
        assert worker.share() > 0.9
    sent = sender.do("features.send_weight_to_child")
    assert sent.child_saw_weight and sent.parent_sees_change
    assert sender.do("model.wrong_parameters") == ["lm_head.weight"]
    assert neighbour.do("model.forward", (1, 7)) == expected
