"""The optional API and `weightpool commit`, from PyTorch."""

import errno

import pytest
from harness import wait_until
from harness.waiting import TEST_LIMIT

from .paths import SMALL_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)


def test_commit_counts_what_is_shared_and_leaves_out_an_excluded_tensor(host):
    worker = host.torch_worker(SMALL_HF)
    size = worker.do("model.load", "to")
    shared = worker.commit()
    assert 0.9 * size <= shared == worker.counters().shared_bytes
    assert worker.do("api.head_share") > 0.9

    assert worker.do("api.exclude_head") == 0
    assert size / 2 < worker.commit() < shared
    assert worker.do("api.head_share") == 0
    worker.verify_parameters()


def test_weights_that_kernels_made_are_shared_once_marked(host):
    workers = [host.torch_worker(SMALL_HF, linger=0) for _ in range(2)]
    for worker in workers:
        worker.do("model.load", "to")
        worker.do("api.convert_on_device")
        assert worker.do("api.mark_parameters") <= {0, -errno.ENOENT}
        shared = worker.commit()
        assert worker.share() > 0.9
    for worker in workers:
        assert worker.do("api.conversion_is_intact")
    reserved = sum(worker.do("model.reserved").now for worker in workers)
    host.wait_used_at_most(reserved - shared)


def test_the_commit_command_shares_weights_that_were_loaded_twice(host):
    (worker,) = host.torch_replicas(1, SMALL_HF)
    worker.do("model.reload_state", via_zeros=True)
    assert worker.share() < 0.1
    host.cli("commit")
    wait_until(lambda: worker.share() > 0.9, "the weights to be shared again")
    worker.verify_parameters()
