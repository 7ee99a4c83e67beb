"""Parts of PyTorch that would notice a careless preload."""

import pytest
from harness import wait_until
from harness.waiting import TEST_LIMIT

from .paths import SMALL_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)


def test_a_weight_sent_to_another_process_is_seen_and_changed_there(host):
    neighbour, sender = host.torch_replicas(2, SMALL_HF)
    assert sender.do("api.head_share") > 0.9
    result = sender.do("features.send_weight_to_child")
    assert result.child_saw_weight and result.parent_sees_change
    assert result.child_status == 0
    assert sender.do("model.wrong_parameters") == ["lm_head.weight"]
    neighbour.verify_parameters()


def test_data_loader_workers_fork_and_exit(host):
    worker = host.torch_worker(SMALL_HF, mode="write")
    worker.do("model.load", "to")
    for _ in ("while a settle is due", "after it"):
        intact, statuses = worker.do("features.run_data_loader", epochs=2)
        assert intact == 8 * [True]
        assert statuses == 4 * [0]
        host.wait_settled(worker)
    wait_until(lambda: worker.share() > 0.9, "the weights to be shared")
    worker.verify_parameters()
    assert [row["pid"] for row in host.status()["processes"]] == [worker.pid]


@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_a_graph_is_captured_and_replayed_while_a_settle_is_due(host, mode):
    workers = [host.torch_worker(SMALL_HF, mode=mode) for mode in ("write", "auto")]
    for worker in workers:
        assert worker.do("features.load_and_capture", mode, hold=2) == 0

        def replays_and_shares(worker=worker):
            shared = worker.share() > 0.9
            result = worker.do("features.replay")
            assert result.sum_is_right
            assert result.equals_eager or not host.real_gpu
            return shared

        wait_until(replays_and_shares, "a settle between replays")
        worker.verify_parameters()
